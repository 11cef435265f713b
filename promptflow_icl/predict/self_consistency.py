"""The most frequent of several sampled answers (Wang et al. 2022)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from promptflow_icl.checks import check_count
from promptflow_icl.core.call import MAX_SAMPLES, Call, Sample
from promptflow_icl.core.strategy import BaseStrategy
from promptflow_icl.errors import DefinitionError, ParseError
from promptflow_icl.predict.tally import as_key, tally

_CONFIDENCE = 0.95


@dataclass(frozen=True)
class self_consistency(BaseStrategy):
    """Vote among n samples, drawn at the step's own temperature or else at 0.7.

    With `adaptive`, sampling stops once the leader is clear (Aggarwal et al. 2023). With n=1
    there is nothing to vote on, and the step runs as it is.
    """

    n: int = 8
    _: KW_ONLY
    temperature: float | None = None
    adaptive: bool = False

    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {"n": (1, 5, 10)}

    def __post_init__(self) -> None:
        check_count("n", self.n, most=MAX_SAMPLES)
        if self.temperature is not None and not self.temperature > 0:
            raise DefinitionError(
                "self_consistency needs a temperature above 0, or all votes agree."
            )

    def around(self, call: Call) -> Any:
        if self.n == 1:
            value = call.proceed()
            call.trace.votes = {as_key(value): 1}
            return value
        groups: list[list[Sample]] = []
        samples: list[Sample] = []
        left = self.n
        while count := (more_needed(list(map(len, groups)), left) if self.adaptive else left):
            left -= count
            try:
                samples += call.sample(count, self.temperature)
            except ParseError:
                if not (samples or left):
                    raise
            groups = tally(samples, call.step.declared.output)
        call.trace.votes = {as_key(group[0].value): len(group) for group in groups}
        return call.choose(groups[0][0])


def more_needed(counts: list[int], left: int) -> int:
    """The fewest further samples that could settle a vote; 0 if it is settled."""
    first, second, *_ = [*sorted(counts, reverse=True), 0, 0]
    if first - second > left:
        return 0
    return next((more for more in range(left) if _is_clear(first + more, second)), left)


def _is_clear(first: int, second: int) -> bool:
    """Whether a Beta posterior puts the leader ahead, by the integral's binomial form."""
    trials = first + second + 1
    return bool(sum(math.comb(trials, i) for i in range(first + 1)) / 2**trials >= _CONFIDENCE)
