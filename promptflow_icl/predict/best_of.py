"""The sample that a reward scores highest (rejection sampling)."""

import math
from collections.abc import Callable
from typing import Any

from promptflow_icl.checks import check_count
from promptflow_icl.core.call import MAX_SAMPLES, Call, Sample
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import Strategy, wrapping
from promptflow_icl.core.threads import each
from promptflow_icl.errors import DefinitionError
from promptflow_icl.template.signature import taken_by


def best_of(n: int, reward: Callable[..., float], *, temperature: float | None = None) -> Strategy:
    """Draw n samples, and give the one with the highest `reward(value)`; of equals, the first.

    The reward also gets any of the step's arguments that it names. It may be a step.
    """
    check_count("n", n, most=MAX_SAMPLES)
    if not callable(reward):
        raise DefinitionError(f"reward must be a function of the value, not {reward!r}.")

    def around(call: Call) -> Any:
        arguments = taken_by(reward, call.inputs, after=1)

        def worth(sample: Sample) -> float:
            score = float(reward(sample.value, **arguments))
            return -math.inf if math.isnan(score) else score

        samples = call.sample(n, temperature)
        scores = each(worth, samples)
        # A judge's calls cost tokens, but they are not the answer, nor demonstrations of it.
        for trace in call.trace.children:
            trace.discarded = True
        return call.choose(samples[scores.index(max(scores))])

    steps = [reward] if isinstance(reward, Step) else []
    return wrapping("best_of", around, steps=steps, n=n, temperature=temperature, reward=reward)
