"""The sample that a reward scores highest (rejection sampling)."""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from promptflow_icl.checks import check_count
from promptflow_icl.core.awaiting import resolved
from promptflow_icl.core.call import MAX_SAMPLES, Call, Sample
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import BaseStrategy
from promptflow_icl.core.threads import each
from promptflow_icl.errors import DefinitionError
from promptflow_icl.template.signature import taken_by


@dataclass(frozen=True)
class best_of(BaseStrategy):
    """Draw n samples, and give the one with the highest `reward(value)`; of equals, the first.

    The reward also gets any of the step's arguments that it names. It may be a step.
    """

    n: int
    reward: Callable[..., float | Awaitable[float]]
    _: KW_ONLY
    temperature: float | None = None

    def __post_init__(self) -> None:
        check_count("n", self.n, most=MAX_SAMPLES)
        if not callable(self.reward):
            raise DefinitionError(f"reward must be a function of the value, not {self.reward!r}.")

    def inner_steps(self) -> Sequence[Step[..., Any]]:
        return [self.reward] if isinstance(self.reward, Step) else []

    def around(self, call: Call) -> Any:
        arguments = taken_by(self.reward, call.inputs, after=1)

        def reward_of(sample: Sample) -> float:
            score = float(resolved(self.reward(sample.value, **arguments)))
            return -math.inf if math.isnan(score) else score

        samples = call.sample(self.n, self.temperature)
        scores = each(reward_of, samples)
        # A judge's calls cost tokens, but they are not the answer, nor demonstrations of it.
        for trace in call.trace.children:
            trace.discarded = True
        return call.choose(samples[scores.index(max(scores))])
