"""A request before it is rendered, and how a step's strategies build it."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from promptflow_icl.core.scope import current, held_out
from promptflow_icl.errors import DefinitionError
from promptflow_icl.plain import digest, plain
from promptflow_icl.template.render import show
from promptflow_icl.types import Example, Message, Tool

if TYPE_CHECKING:
    from promptflow_icl.core.step import Step

# One parameter's name, several, or none.
Names: TypeAlias = str | Sequence[str] | None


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
    # What the model may call, and the calls and results so far.
    tools: tuple[Tool, ...] = ()
    turns: tuple[Message, ...] = ()
    # The pool of the strategy that is editing: its own examples, or those loaded from a file.
    examples: tuple[Example, ...] = field(default=(), repr=False)
    # The example that is being evaluated or bootstrapped.
    held_out: Example | None = None
    # The values that the searches around this call filter by.
    where: Mapping[str, Any] = field(default_factory=dict)

    def allows(self, demo: Example) -> bool:
        """False for the example under evaluation, and for one that belongs to another filter."""
        if self.where or "where" in demo.metadata:
            own = {name: demo.inputs[name] for name in self.where if name in demo.inputs}
            for name, value in {**demo.metadata.get("where", {}), **own}.items():
                if name not in self.where or plain(self.where[name]) != plain(value):
                    return False
        return not (self.held_out and self._is_held_out(demo, self.held_out))

    def _is_held_out(self, demo: Example, example: Example) -> bool:
        if "origin" in demo.metadata and demo.metadata["origin"] == digest(example.inputs):
            return True
        shown, (asked, held) = _texts(demo.inputs), self._asked_and_held_out
        if shown and (shown.items() <= asked.items() or shown.items() <= held.items()):
            return True
        # A program may hand its inputs on under other names, and with others beside them.
        return bool(held) and set(held.values()) <= set(shown.values())

    @functools.cached_property
    def _asked_and_held_out(self) -> tuple[dict[str, str], dict[str, str]]:
        return _texts(self.inputs), _texts(self.held_out.inputs if self.held_out else {})


def build_draft(step: Step[..., Any], inputs: Mapping[str, Any]) -> Draft:
    """The request after every edit. Its `demos` are then all that the prompt shows, in order."""
    form, scope = step.predictor.form, current()
    hidden = step.filter_names

    def visible(values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in values.items() if name not in hidden}

    draft = Draft(
        visible(inputs), form.instructions, form.demos, held_out=held_out(inputs), where=scope.where
    )
    for strategy in step.editors:
        draft = strategy.edit(replace(draft, examples=getattr(strategy, "examples", None) or ()))
        if not isinstance(draft, Draft):
            raise DefinitionError(f"The edit of {strategy.name} must return a Draft.")
    demos = _in_prompt_order(step, draft, hidden)
    return replace(
        draft,
        inputs=visible({**step.declared.defaults, **draft.inputs}),
        instructions="\n".join(filter(None, [draft.instructions, scope.instruction])),
        demos=tuple(replace(d, inputs=visible(d.inputs)) if hidden else d for d in demos),
    )


def _in_prompt_order(step: Step[..., Any], draft: Draft, hidden: list[str]) -> list[Example]:
    """Fixed demonstrations go before neighbours, so that a server's prefix cache covers them."""
    traced = step.states[""].traced if "" in step.states else ()
    fixed, near = draft.demos, draft.neighbours
    for example in traced:  # With its rationale and passages, it replaces its plain example.
        fixed, near = (
            tuple(demo for demo in demos if not _same_case(demo, example.inputs))
            for demos in (fixed, near)
        )
    required = step.declared.types.keys() - step.declared.defaults.keys() - set(hidden)

    def is_whole(demo: Example) -> bool:
        return required <= demo.inputs.keys() and bool(demo.rationale or not draft.reason)

    # Whole examples go last: they show the model exactly what it is about to write.
    return sorted(filter(draft.allows, [*fixed, *traced, *near]), key=is_whole)


def _same_case(demo: Example, inputs: Mapping[str, Any]) -> bool:
    """Whether these inputs include all of the demonstration's, retrieved passages aside."""
    shown = _texts(demo.inputs)
    return bool(shown) and shown.items() <= _texts(inputs).items()


def _texts(inputs: Mapping[str, Any]) -> dict[str, str]:
    return {n: _normalised(show(value)) for n, value in inputs.items() if not _is_passages(value)}


@functools.lru_cache(maxsize=256)  # Every call of an evaluation looks at the same demonstrations.
def _normalised(text: str) -> str:
    return " ".join(text.casefold().split())


def _is_passages(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(hasattr(item, "text") for item in value)


def text_of(inputs: Mapping[str, Any], on: Names = None) -> str:
    """The text that kNN and search go by: the arguments named in `on`, or all that are text."""
    if on is not None:
        names = [name for name in as_names(on) if name in inputs]
    else:
        names = [name for name, value in inputs.items() if type(value) is str]
        names = [name for name in names if name != "context"] or names
    if not names:
        raise DefinitionError(
            f"There is no text to search by among the arguments {list(inputs)}. "
            "Pass one, or name the ones to use with on=."
        )
    return "\n".join(show(inputs[name]) for name in names)


def as_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
