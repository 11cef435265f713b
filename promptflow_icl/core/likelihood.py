"""How likely a model finds each candidate, as the result of a step."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias, get_args

from promptflow_icl.core.model_call import ModelCall
from promptflow_icl.core.threads import each
from promptflow_icl.errors import DefinitionError
from promptflow_icl.template.form import Field, Form
from promptflow_icl.template.render import show
from promptflow_icl.template.signature import Signature
from promptflow_icl.types import Example

Method: TypeAlias = Literal["direct", "channel", "calibrated"]
Normalisation: TypeAlias = Literal["none", "token", "unconditional"]
LogProbs: TypeAlias = list[tuple[float, ...]]

# Past this many, the prompt does not list the labels.
MANY_LABELS = 10
_CONTENT_FREE = "N/A"


def check_options(method: Method, normalize: Normalisation) -> None:
    for name, value, kind in (("method", method, Method), ("normalize", normalize, Normalisation)):
        if value not in get_args(kind):
            raise DefinitionError(f"{name} is one of {get_args(kind)}, not {value!r}.")
    if method == "channel" and normalize == "unconditional":
        raise DefinitionError("Channel scoring has no unconditional form: it scores the input.")


def score(
    call: ModelCall, values: list[Any], method: Method, normalize: Normalisation, hide: list[str]
) -> list[float]:
    check_options(method, normalize)
    if not values:
        return []
    inputs, demos, output = call.inputs, call.demos, call.form.outputs[0]
    try:
        texts = [output.codec.write(value) for value in values]
    except StopIteration:
        raise DefinitionError(f"Each candidate must be {output.codec.hint}.") from None
    if len(output.codec.choices or ()) > MANY_LABELS:
        output = replace(output, codec=replace(output.codec, hint=""))
    form = call.form.rearranged([f for f in call.form.inputs if f.name not in hide], output)

    if method == "channel":
        logprobs = _channel(call, form, texts)
    else:
        logprobs = call.likelihoods(form, inputs, demos, texts)
    baselines = []
    if method == "calibrated":
        empty = {n: [] if n in form.signature.passage_inputs else _CONTENT_FREE for n in inputs}
        baselines.append(call.likelihoods(form, empty, demos, texts, reusable=True))
    if normalize == "unconditional" and method == "direct":
        bare = form.rearranged([], Field(output.name, output.label))
        baselines.append(call.likelihoods(bare, {}, [], texts, reusable=True))
    scores = _totals(logprobs, normalize)
    for baseline in baselines:
        scores = [s - b for s, b in zip(scores, _totals(baseline, normalize), strict=True)]
    return scores


def channel_input(signature: Signature) -> str:
    """The parameter that channel scoring scores: the last text that a caller must pass."""
    texts = [name for name, kind in signature.types.items() if kind is str]
    if not texts:
        raise DefinitionError(f"Channel scoring needs a str parameter, and {signature} has none.")
    return ([name for name in texts if name not in signature.defaults] or texts)[-1]


def _channel(call: ModelCall, form: Form, texts: Sequence[str]) -> LogProbs:
    """The likelihood of the input after each answer, under demonstrations turned the same way."""
    name, answer = channel_input(form.signature), form.outputs[0]
    [scored] = [field for field in form.inputs if field.name == name]
    flipped = form.rearranged([*(f for f in form.inputs if f is not scored), answer], scored)
    demos = [
        Example({**demo.inputs, answer.name: answer.codec.write(demo.output)}, demo.inputs[name])
        for demo in call.demos
        if name in demo.inputs
    ]

    def likelihood(text: str) -> tuple[float, ...]:
        inputs = {**call.inputs, answer.name: text}
        return call.likelihoods(flipped, inputs, demos, [show(call.inputs[name])])[0]

    # The longest answer decides how many demonstrations fit, so that all are scored alike.
    first = likelihood(longest := max(texts, key=len))
    demos = demos[len(demos) - call.trace.exchanges[-1].demos :]
    return each(lambda text: first if text == longest else likelihood(text), list(texts))


def _totals(logprobs: LogProbs, normalize: Normalisation) -> list[float]:
    return [sum(own) / (len(own) if normalize == "token" else 1) for own in logprobs]
