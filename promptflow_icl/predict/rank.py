"""Scores the possible answers by likelihood, instead of generating one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, get_args, get_origin

from promptflow_icl.core.call import Call
from promptflow_icl.core.likelihood import (
    MANY_LABELS,
    Method,
    Normalisation,
    channel_input,
    check_options,
)
from promptflow_icl.core.strategy import BaseStrategy
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.template.scalars import options_of
from promptflow_icl.template.signature import Signature
from promptflow_icl.template.structures import unwrap


@dataclass(frozen=True)
class rank(BaseStrategy):
    """Give the likeliest value of a Literal, Enum or bool, or of the input named by `choices`.

    `direct` scores each answer after the input, `channel` the input after each answer, and
    `calibrated` divides the first by what an empty input gets. `run.probabilities` has them all.
    `vote` is the share of the say that the labels of `knn_demos` get; at 1, no model is called.
    """

    method: Method = "direct"
    _: KW_ONLY
    choices: str | None = None
    normalize: Normalisation | None = None
    vote: float = 0.0

    innermost: ClassVar[bool] = True
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {
        "method": get_args(Method),
        "vote": (0, 0.5),
    }

    def __post_init__(self) -> None:
        check_options(self.method, self.normalize or "none")
        if not 0 <= self.vote <= 1:
            raise DefinitionError(f"rank's vote is a share from 0 to 1, not {self.vote}.")

    def conflicts(self) -> Iterable[str]:
        return "chain_of_thought", "self_consistency", "best_of"

    def check(self, signature: Signature) -> None:
        self._choices_input(signature)
        if self.method == "channel":
            channel_input(signature)

    def around(self, call: Call) -> Any:
        given = self._choices_input(call.step.declared)
        neighbours = [demo.output for demo in reversed(call.draft.neighbours)]
        if self.vote and not neighbours:
            raise DefinitionError(
                "rank(vote=...) needs knn_demos on the same step, with k above 0."
            )
        values = _listed(call, given) if given else _labels(call.step.declared, neighbours)
        voters = [label for label in neighbours if label in values]
        vote, odds = self.vote if voters else 0, [1.0] * len(values)
        if (vote < 1 and len(values) > 1) or call.is_preview:
            # The candidates are what is scored, so a list of them in the prompt is only a cost.
            normalize = self.normalize or ("token" if given else "none")
            scores = call.score(values, method=self.method, normalize=normalize, hide=given)
            odds = [math.exp(score - max(scores)) for score in scores]
        shares = {
            value: (1 - vote) * own / sum(odds) + vote * voters.count(value) / (len(voters) or 1)
            for value, own in zip(values, odds, strict=True)
        }
        # A tie goes to the nearest neighbour's label.
        order = sorted(dict.fromkeys([*voters, *values]), key=lambda value: -shares[value])
        call.trace.probabilities = {value: shares[value] for value in order}
        return order[0]

    def _choices_input(self, signature: Signature) -> str | None:
        """The parameter that lists the candidates; None where the result's type does."""
        kind = unwrap(signature.output)[0]
        if self.choices is None and options_of(kind):
            return None
        lists = [
            name
            for name, own in signature.types.items()
            if get_origin(own) in (list, Sequence)
            and get_args(own) == (kind,)
            and self.choices in (None, name)
        ]
        if len(lists) != 1:
            raise DefinitionError(
                f"rank needs candidates for {signature.name}{signature}: a Literal, Enum or bool "
                "result, or one parameter that is a list of the result's type, named by choices=."
            )
        return lists[0]


def _listed(call: Call, name: str) -> list[Any]:
    if not call.draft.inputs[name]:
        raise DataError(f"'{name}' is empty, so there is nothing to rank.")
    return list(dict.fromkeys(call.draft.inputs[name]))


def _labels(signature: Signature, neighbours: list[Any]) -> list[Any]:
    """Of many labels, the neighbours' make a shortlist."""
    kind, nullable = unwrap(signature.output)
    values = [value for value, _ in options_of(kind)] + ([None] if nullable else [])
    if neighbours and len(values) > MANY_LABELS:
        return [value for value in values if value in neighbours]
    return values
