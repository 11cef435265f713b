"""A request before it is rendered: what request edits work on."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from promptflow_icl.errors import DefinitionError
from promptflow_icl.plain import digest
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
    beams: int = 1
    # Given the call under way, finds the value in some other way than by generating it.
    decide: Callable[[Any], Any] | None = None
    # The pool of the edit that is being applied: its own examples, or those loaded from a file.
    examples: tuple[Example, ...] = ()
    held_out: Example | None = None

    def allows(self, demo: Example) -> bool:
        """False for the very example that is being evaluated or bootstrapped."""
        if self.held_out is None:
            return True
        if "origin" in demo.metadata and demo.metadata["origin"] == digest(self.held_out.inputs):
            return False
        shown, (asked, held) = _texts(demo.inputs), self._cases
        if shown and (shown.items() <= asked.items() or shown.items() <= held.items()):
            return False
        # A program may hand its inputs on under other names, and with others beside them.
        return not (held and set(held.values()) <= set(shown.values()))

    @functools.cached_property
    def _cases(self) -> tuple[dict[str, str], dict[str, str]]:
        return _texts(self.inputs), _texts(self.held_out.inputs if self.held_out else {})


@dataclass(frozen=True)
class Edit:
    name: str
    change: Callable[[Draft], Draft]
    examples: tuple[Example, ...] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    excludes: tuple[str, ...] = ()


def same_case(demo: Example, inputs: Mapping[str, Any]) -> bool:
    """Whether these inputs include all of the demonstration's, retrieved passages aside."""
    shown = _texts(demo.inputs)
    return bool(shown) and shown.items() <= _texts(inputs).items()


def _texts(inputs: Mapping[str, Any]) -> dict[str, str]:
    return {name: _gist(show(value)) for name, value in inputs.items() if not _is_passages(value)}


@functools.lru_cache(maxsize=256)  # Every call of an evaluation looks at the same demonstrations.
def _gist(text: str) -> str:
    return " ".join(text.casefold().split())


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
