"""What stands beneath a step's strategies: a model, or Python code."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from promptflow_icl.template.form import Form
from promptflow_icl.types import LM

if TYPE_CHECKING:
    from promptflow_icl.core.step import Step
    from promptflow_icl.core.strategy import AnyStrategy


@dataclass(frozen=True, eq=False)
class Predictor:
    """The body of an `@icl.step`: the fields of its prompt, and how to sample."""

    form: Form
    # A spec may hold a password.
    lm: LM | str | None = field(default=None, repr=False)
    max_tokens: int | None = None
    temperature: float = 0.0
    stop: tuple[str, ...] = ()
    retries: int = 1
    # The strategies that `optimize`, or a file that it saved, may put on the step.
    addable: tuple[AnyStrategy, ...] = field(default=(), repr=False)


@dataclass(frozen=True, eq=False)
class Program:
    """The body of an `@icl.program`."""

    function: Callable[..., Any]
    # Its inner steps, if they were declared.
    steps: tuple[Step[..., Any], ...] | None = None
    # Otherwise those that its runs have called, by name.
    called: dict[str, Sequence[Step[..., Any]]] = field(default_factory=dict, repr=False)

    @property
    def inner_steps(self) -> list[Step[..., Any]]:
        if self.steps is not None:
            return list(self.steps)
        return [step for namesakes in list(self.called.values()) for step in namesakes]

    def remember(self, called: Mapping[Step[..., Any], None]) -> None:
        """A later run's steps replace their namesakes, as when a notebook defines one again."""
        by_name: dict[str, list[Step[..., Any]]] = {}
        for step in list(called):
            by_name.setdefault(step.name, []).append(step)
        self.called.update(by_name)
