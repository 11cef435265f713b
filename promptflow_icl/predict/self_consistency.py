"""The most frequent of several sampled answers (Wang et al. 2022)."""

import math
import unicodedata
from collections import Counter, defaultdict
from typing import Any

from pydantic import BaseModel

from promptflow_icl.checks import check_count
from promptflow_icl.core.call import MAX_SAMPLES, Call, Sample
from promptflow_icl.core.strategy import Strategy, wrapping
from promptflow_icl.core.tunable import tunable
from promptflow_icl.errors import DefinitionError, ParseError
from promptflow_icl.template.render import show

_CONFIDENCE = 0.95


@tunable(n=(1, 5, 10))
def self_consistency(
    n: int = 8, *, temperature: float | None = None, adaptive: bool = False
) -> Strategy:
    """Vote among n samples, drawn at the step's own temperature or else at 0.7.

    With `adaptive`, sampling stops once the leader is clear (Aggarwal et al. 2023). With n=1
    there is nothing to vote on, and the step runs as it is.
    """
    check_count("n", n, most=MAX_SAMPLES)
    if temperature is not None and not temperature > 0:
        raise DefinitionError("self_consistency needs a temperature above 0, or all votes agree.")

    def vote(call: Call) -> Any:
        if n == 1:
            value = call.proceed()
            call.trace.votes = {_key(value): 1}
            return value
        groups: list[list[Sample]] = []
        samples: list[Sample] = []
        drawn = 0
        while count := (more_needed(list(map(len, groups)), n - drawn) if adaptive else n - drawn):
            drawn += count
            try:
                samples += call.sample(count, temperature)
            except ParseError:
                if not samples and drawn == n:
                    raise
            groups = _tally(samples)
        call.trace.votes = {_key(_speaker(group).value): len(group) for group in groups}
        return call.choose(_speaker(groups[0]))

    return wrapping("self_consistency", vote, n=n, temperature=temperature, adaptive=adaptive)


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


def _tally(samples: list[Sample]) -> list[list[Sample]]:
    """Groups of equal answers, largest first. A tie goes to the one that was drawn first.

    Records with free text seldom agree whole, so among those the commonest fields decide.
    """
    groups: dict[Any, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[_normal(sample.value)].append(sample)
    fields = Counter(field for sample in samples for field in _fields(sample.value))

    def support(group: list[Sample]) -> tuple[int, int]:
        return len(group), sum(fields[field] for field in _fields(group[0].value))

    return sorted(groups.values(), key=support, reverse=True)


def _fields(value: Any) -> list[tuple[str, Any]]:
    return [(name, _normal(own)) for name, own in value] if isinstance(value, BaseModel) else []


def _speaker(group: list[Sample]) -> Sample:
    """The sample with the group's most common spelling; of equals, the plainest."""
    counts = Counter(show(sample.value) for sample in group)
    best = min(counts, key=lambda text: (-counts[text], len(text), text))
    return next(sample for sample in group if show(sample.value) == best)


def _normal(value: Any) -> Any:
    """Ignores case, spacing, bold and a final stop, but not signs, points or symbols."""
    if isinstance(value, BaseModel):
        value = [item for _, item in value]
    if isinstance(value, list | tuple):
        return tuple(map(_normal, value))
    if type(value) is not str:
        return _key(value)
    text = " ".join(unicodedata.normalize("NFC", value).casefold().split())
    text = text.rstrip(".。") or text
    if text.startswith("**") and text.endswith("**"):
        text = text[2:-2] or text
    return text.strip('"“”').rstrip(".。") or text


def _key(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        return show(value)
    return value
