"""A request before it is rendered: what request edits work on."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from promptflow_icl.core.trace import plain
from promptflow_icl.errors import DefinitionError
from promptflow_icl.template.render import show
from promptflow_icl.types import Example

On: TypeAlias = str | Sequence[str] | None


@dataclass(frozen=True)
class Draft:
    """Change it with `dataclasses.replace`."""

    # The arguments that the caller passed, and any that a search filled in.
    inputs: Mapping[str, Any]
    instructions: str
    # Demonstrations that every call shows, and those picked for this call, nearest last.
    demos: tuple[Example, ...] = ()
    neighbours: tuple[Example, ...] = ()
    # Whether the model writes a rationale before its answer.
    reason: bool = False
    # The pool of the edit that is being applied: its own examples, or those loaded from a file.
    examples: tuple[Example, ...] = ()
    held_out: Example | None = None

    def allows(self, demo: Example) -> bool:
        """False for the very example that is being evaluated or bootstrapped."""
        if self.held_out is None:
            return True
        if "origin" in demo.metadata and demo.metadata["origin"] == digest(self.held_out.inputs):
            return False
        return not (same_case(demo, self.inputs) or same_case(demo, self.held_out.inputs))


@dataclass(frozen=True)
class Edit:
    name: str
    change: Callable[[Draft], Draft]
    examples: tuple[Example, ...] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


def same_case(demo: Example, inputs: Mapping[str, Any]) -> bool:
    """Whether the two agree on all the inputs that both have, retrieved passages aside."""
    shared = [n for n, v in demo.inputs.items() if n in inputs and not _is_passages(v)]
    return bool(shared) and all(_fold(demo.inputs[n]) == _fold(inputs[n]) for n in shared)


def _fold(value: Any) -> str:
    return " ".join(show(value).casefold().split())


def _is_passages(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(hasattr(item, "text") for item in value)


def text_of(inputs: Mapping[str, Any], on: On = None) -> str:
    """The text that kNN and search go by: the arguments named in `on`, or all that are text."""
    if on is not None:
        names = [name for name in names_in(on) if name in inputs]
    else:
        names = [name for name, value in inputs.items() if type(value) is str]
        names = [name for name in names if name != "context"] or names
    if not names:
        raise DefinitionError(
            f"There is no text to search by among the arguments {list(inputs)}. "
            "Pass one, or name the ones to use with on=."
        )
    return "\n".join(show(inputs[name]) for name in names)


def names_in(on: On) -> list[str]:
    return [on] if isinstance(on, str) else list(on or ())


def digest(value: Any) -> str:
    """A short name for some data, the same in every process."""
    return hashlib.sha256(json.dumps(plain(value), sort_keys=True).encode()).hexdigest()[:16]
