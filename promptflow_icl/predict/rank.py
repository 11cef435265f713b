"""Scores the possible answers by likelihood, instead of generating one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar, get_args, get_origin

from promptflow_icl.core.asking import Asking
from promptflow_icl.core.step import Step
from promptflow_icl.core.strategy import Strategy, editing
from promptflow_icl.core.threads import each
from promptflow_icl.core.tunable import tunable
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.template.form import Field, Form
from promptflow_icl.template.render import show
from promptflow_icl.template.scalars import options_of
from promptflow_icl.template.signature import Signature
from promptflow_icl.template.structures import unwrap
from promptflow_icl.types import Example

P = ParamSpec("P")
R = TypeVar("R")
Method: TypeAlias = Literal["direct", "channel", "calibrated"]
Normalisation: TypeAlias = Literal["none", "token", "unconditional"]
LogProbs: TypeAlias = list[tuple[float, ...]]

_MANY_LABELS = 10
_CONTENT_FREE = "N/A"


@tunable(addable=True, method=get_args(Method), vote=(0, 0.5))
def rank(
    method: Method = "direct",
    *,
    choices: str | None = None,
    normalize: Normalisation | None = None,
    vote: float = 0.0,
) -> Strategy:
    """Give the likeliest value of a Literal, Enum or bool, or of the input named by `choices`.

    `direct` scores each answer after the input, `channel` the input after each answer, and
    `calibrated` divides the first by what an empty input gets. `run.probabilities` has them all.
    `vote` is the share of the say that the labels of `knn_demos` get; at 1, no model is called.
    """
    for name, value, kind in (("method", method, Method), ("normalize", normalize, Normalisation)):
        if value not in (*get_args(kind), None):
            raise DefinitionError(f"rank's {name} is one of {get_args(kind)}, not {value!r}.")
    if not 0 <= vote <= 1:
        raise DefinitionError(f"rank's vote is a share from 0 to 1, not {vote}.")
    if method == "channel" and normalize == "unconditional":
        raise DefinitionError("Channel scoring has no unconditional form: it scores the input.")

    def decorate(step: Step[P, R], /) -> Step[P, R]:
        def decide(asking: Asking) -> Any:
            return _decide(asking, method, given, normalize or ("token" if given else "none"), vote)

        edit = editing(
            "rank",
            lambda draft: replace(draft, decide=decide),
            excludes=("chain_of_thought", "self_consistency", "best_of", "rank#2"),
            method=method,
            choices=choices,
            normalize=normalize,
            vote=vote,
        )
        ranked = edit(step)
        given = _choices_input(step.declared, choices)
        if method == "channel":
            _scored_input(step.declared)
        return ranked

    return decorate


def _choices_input(signature: Signature, named: str | None) -> str | None:
    """The parameter that lists the candidates; None where the result's type does."""
    kind = unwrap(signature.output)[0]
    if named is None and options_of(kind):
        return None
    lists = [
        name
        for name, own in signature.types.items()
        if get_origin(own) in (list, Sequence)
        and get_args(own) == (kind,)
        and named in (None, name)
    ]
    if len(lists) != 1:
        raise DefinitionError(
            f"rank needs candidates for {signature.name}{signature}: a Literal, Enum or bool "
            "result, or one parameter that is a list of the result's type, named by choices=."
        )
    return lists[0]


def _scored_input(signature: Signature) -> str:
    texts = [name for name, kind in signature.types.items() if kind is str]
    if not texts:
        raise DefinitionError(f"Channel scoring needs a str parameter, and {signature} has none.")
    return [name for name in texts if name not in signature.defaults or texts == [name]][-1]


def _decide(
    asking: Asking, method: Method, given: str | None, normalize: Normalisation, vote: float
) -> Any:
    values = _candidates(asking, asking.inputs, given)
    near = [demo.output for demo in reversed(asking.draft.neighbours) if demo.output in values]
    if vote and not asking.draft.neighbours:
        raise DefinitionError("rank(vote=...) needs knn_demos on the same step, with k above 0.")
    vote = vote if near else 0
    odds = [1.0] * len(values)
    if (vote < 1 and len(values) > 1) or asking.scope.previewing:
        scores = _scores(asking, method, given, normalize, values)
        odds = [math.exp(score - max(scores)) for score in scores]
    shares = {
        value: (1 - vote) * own / sum(odds) + vote * near.count(value) / (len(near) or 1)
        for value, own in zip(values, odds, strict=True)
    }
    # A tie goes to the nearest neighbour's label.
    order = sorted(dict.fromkeys([*near, *values]), key=lambda value: -shares[value])
    asking.trace.probabilities = {value: shares[value] for value in order}
    return order[0]


def _scores(
    asking: Asking, method: Method, given: str | None, normalize: Normalisation, values: list[Any]
) -> list[float]:
    form, inputs = asking.form, asking.inputs
    texts = [form.outputs[0].codec.write(value) for value in values]
    # The candidates are what is scored, so a long list of them in the prompt is only a cost.
    shown = [field for field in form.inputs if field.name != given]
    output = form.outputs[0]
    if len(output.codec.choices or ()) > _MANY_LABELS:
        output = replace(output, codec=replace(output.codec, hint=""))
    form, demos = form.rearranged(shown, output), asking.demos

    if method == "channel":
        logprobs = _channel(asking, form, inputs, demos, texts)
    else:
        logprobs = asking.likelihoods(form, inputs, demos, texts)
    scores = _totals(logprobs, normalize)
    baselines = []
    if method == "calibrated":
        empty = {n: [] if n in form.signature.passage_inputs else _CONTENT_FREE for n in inputs}
        baselines.append(asking.likelihoods(form, empty, demos, texts, standing=True))
    if normalize == "unconditional" and method == "direct":
        bare = form.rearranged([], Field(output.name, output.label))
        baselines.append(asking.likelihoods(bare, {}, [], texts, standing=True))
    for baseline in baselines:
        scores = [s - b for s, b in zip(scores, _totals(baseline, normalize), strict=True)]
    return scores


def _candidates(asking: Asking, inputs: Mapping[str, Any], given: str | None) -> list[Any]:
    if given:
        if not inputs[given]:
            raise DataError(f"'{given}' is empty, so there is nothing to rank.")
        return list(dict.fromkeys(inputs[given]))
    kind, nullable = unwrap(asking.form.signature.output)
    values = [value for value, _ in options_of(kind)] + ([None] if nullable else [])
    near = [demo.output for demo in asking.draft.neighbours]
    return [v for v in values if v in near] if near and len(values) > _MANY_LABELS else values


def _channel(
    asking: Asking,
    form: Form,
    inputs: Mapping[str, Any],
    demos: Sequence[Example],
    texts: list[str],
) -> LogProbs:
    """The likelihood of the input after each answer, under demonstrations turned the same way."""
    name, answer = _scored_input(form.signature), form.outputs[0]
    [scored] = [field for field in form.inputs if field.name == name]
    flipped = form.rearranged([*(f for f in form.inputs if f is not scored), answer], scored)
    turned = [
        Example({**demo.inputs, answer.name: answer.codec.write(demo.output)}, demo.inputs[name])
        for demo in demos
        if name in demo.inputs
    ]

    def likelihood(text: str) -> tuple[float, ...]:
        return asking.likelihoods(
            flipped, {**inputs, answer.name: text}, turned, [show(inputs[name])]
        )[0]

    # The longest answer decides how many demonstrations fit, so that all are scored alike.
    first = likelihood(longest := max(texts, key=len))
    turned = turned[len(turned) - asking.trace.exchanges[-1].demos :]
    return each(lambda text: first if text == longest else likelihood(text), texts)


def _totals(logprobs: LogProbs, normalize: Normalisation) -> list[float]:
    return [sum(own) / (len(own) if normalize == "token" else 1) for own in logprobs]
