"""Fits a prompt to the model's context, and says how many tokens its reply gets."""

import bisect
import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, NamedTuple, Self

from promptflow_icl.errors import ContextOverflow
from promptflow_icl.template.form import Form
from promptflow_icl.template.render import show
from promptflow_icl.template.signature import Signature
from promptflow_icl.types import LM, Example, ModelInfo, Prompt, Tool

CHAT_TEXT_TOKENS = 4096
_SHORT_VALUE_TOKENS, _TEXT_TOKENS, _RATIONALE_TOKENS, _THOUGHT_TOKENS = 64, 512, 384, 2048
_GROWTH = 4
# Upper bounds on what a chat template adds: for each turn, and for its own system text.
_TURN_TOKENS, _TEMPLATE_TOKENS = 16, 128
_LEAST_ROOM, _LEAST_PASSAGE = 16, 32
# Past this, a text is known not to fit, without the minutes that tokenizing it could take.
_MOST_CHARACTERS_A_TOKEN = 64


@dataclass(frozen=True)
class Budget:
    """A reply may take `most` tokens. The prompt is shortened only to leave it `reserved`."""

    most: int
    reserved: int

    @classmethod
    def of(cls, form: Form, info: ModelInfo, max_tokens: int | None, *, reason: bool) -> Self:
        context = info.context or 0
        for_thought = min(_THOUGHT_TOKENS, context // 4) if info.thinks else 0
        if max_tokens:
            return cls(max_tokens, max_tokens + for_thought)
        is_short = all(field.codec.pattern for field in form.outputs)
        usual = _SHORT_VALUE_TOKENS * len(form.outputs) if is_short else _TEXT_TOKENS
        usual += _RATIONALE_TOKENS if reason else 0
        # A chat model ends its own text, and a base model may not.
        most = CHAT_TEXT_TOKENS if info.mode == "chat" and (reason or not is_short) else usual
        # Without max_tokens, reserve at most 1/8 of the context, so that demonstrations still fit.
        return cls(most, min(usual, context // 8) + for_thought)

    def grown(self, info: ModelInfo, max_tokens: int | None) -> "Budget":
        """The budget after a reply was cut off. Only max_tokens lifts the cap on chat text."""
        most = self.most * _GROWTH
        most = most if max_tokens else max(self.most, min(most, CHAT_TEXT_TOKENS))
        return Budget(most, max(self.reserved, min(most, (info.context or 0) // 2)))


@dataclass(frozen=True)
class Fitted:
    prompt: Prompt
    max_tokens: int
    # The inputs as the prompt shows them, and how many demonstrations it has.
    inputs: Mapping[str, Any]
    demos: int
    dropped: tuple[str, ...] = ()


class _Drop(NamedTuple):
    """Gives up a history's turns before `place`, or the demonstration or passage at `place`."""

    kind: Literal["turns", "demonstration", "passage"]
    name: str
    place: int


def fit(
    write: Callable[[Mapping[str, Any], Sequence[Example]], Prompt],
    inputs: Mapping[str, Any],
    demos: Sequence[Example],
    *,
    signature: Signature,
    lm: LM,
    budget: Budget,
    step: str,
    tools: Sequence[Tool] = (),
    may_estimate: bool = True,
) -> Fitted:
    """The longest prompt that leaves the budget's reserved tokens. `_drops` gives the order."""
    prompt, context = write(inputs, demos), lm.info.context
    if context is None:
        return Fitted(prompt, budget.most, inputs, len(demos))
    # An encoder-decoder's reply takes nothing from its context.
    most, needed = (0, 0) if lm.info.mode == "seq2seq" else (budget.most, budget.reserved)
    tools_text = json.dumps(list(map(asdict, tools)), ensure_ascii=False) if tools else ""
    # Counting costs a request. It is spared where the prompt is sure to fit, and the reply's room
    # is ample at two bytes a token. If a model refuses that estimate, the caller has it counted.
    at_most = _most_tokens(prompt, tools_text)
    ample = min(most, context * 3 // 4)
    room = context - (at_most // 2 if may_estimate and context - at_most < ample else at_most)
    if context - at_most >= needed and room >= ample:
        return Fitted(prompt, min(most, room) or budget.most, inputs, len(demos))
    if (length := len(prompt.essential)) > _MOST_CHARACTERS_A_TOKEN * context:
        raise ContextOverflow(
            f"The inputs of step '{step}' have {length:,} characters, and the model takes "
            f"{context:,} tokens. Shorten them, or search them as passages."
        )
    for_tools = lm.count_tokens(Prompt(tools_text)) + _TEMPLATE_TOKENS if tools else 0
    drops = list(_drops(signature, inputs, len(demos)))

    def room_after(prompt: Prompt) -> int:
        fewest = len(str(prompt)) // _MOST_CHARACTERS_A_TOKEN
        return context - for_tools - (fewest if fewest > context else lm.count_tokens(prompt))

    @functools.cache
    def without(count: int) -> tuple[Fitted, int]:
        """The prompt after the first `count` drops, and the room that it leaves."""
        kept, lost_demos, dropped = _apply(drops[:count], inputs)
        shorter = write(kept, demos[lost_demos:])
        fitted = Fitted(shorter, budget.most, kept, len(demos) - lost_demos, dropped)
        return fitted, room_after(shorter)

    count = 0
    if without(0)[1] < needed:
        count = bisect.bisect_left(range(len(drops)), True, key=lambda n: without(n)[1] >= needed)
    fitted, room = without(count)
    if room < min(needed, _LEAST_ROOM):
        longest = max(fitted.inputs, key=lambda name: len(show(fitted.inputs[name])), default=None)
        advice = f"'{longest}'" if longest else "its instructions"
        raise ContextOverflow(
            f"Step '{step}' needs {context - room + min(needed, _LEAST_ROOM):,} tokens with no "
            f"demonstrations and no passages, and the model takes {context:,}. Shorten "
            f"{advice}{' or what its tools return' * bool(tools)}, or use a model with a longer "
            "context (vLLM: --max-model-len)."
        )
    lost_every_passage = 0 < count == len(drops) and drops[-1].kind == "passage"
    if lost_every_passage and room - needed >= _LEAST_PASSAGE:
        # With no passage at all, the model would answer from memory as if it had read them.
        name, bare = drops[-1].name, fitted.inputs
        best = inputs[name][0]

        def opening(length: int) -> dict[str, Any]:
            return {**bare, name: [replace(best, text=best.text[:length])]}

        lengths = range(len(best.text) + 1)
        over = bisect.bisect_left(
            lengths, True, key=lambda n: room_after(write(opening(n), ())) < needed
        )
        if over > 1:
            kept, room = opening(over - 1), needed
            dropped = (*fitted.dropped[:-1], f"the end of {fitted.dropped[-1]}")
            fitted = Fitted(write(kept, ()), budget.most, kept, 0, dropped)
    return replace(fitted, max_tokens=min(most, room) or budget.most)


def _drops(signature: Signature, inputs: Mapping[str, Any], demos: int) -> Iterator[_Drop]:
    """Old turns, then far demonstrations, then a chat's last exchange, then low passages."""
    histories = {name: inputs[name] for name in signature.history_inputs if inputs.get(name)}
    for name, turns in histories.items():
        # What is left of a history starts with the user, as some chat templates demand.
        spoken = [place for place, turn in enumerate(turns) if turn.role != "system"]
        yield from (_Drop("turns", name, at) for at in spoken[1:] if turns[at].role == "user")
    yield from (_Drop("demonstration", "", place) for place in range(demos))
    yield from (_Drop("turns", name, len(turns)) for name, turns in histories.items())
    ranks = (
        (rank, n) for n in signature.passage_inputs for rank in range(len(inputs.get(n) or ()))
    )
    yield from (_Drop("passage", name, rank) for rank, name in sorted(ranks, reverse=True))


def _apply(
    drops: Sequence[_Drop], inputs: Mapping[str, Any]
) -> tuple[dict[str, Any], int, tuple[str, ...]]:
    """The inputs that are left, how many demonstrations are lost, and words for the trace."""
    kept, dropped = dict(inputs), []
    for name, place in {drop.name: drop.place for drop in drops if drop.kind == "turns"}.items():
        system = [turn for turn in inputs[name][:place] if turn.role == "system"]
        kept[name] = [*system, *inputs[name][place:]]
        dropped.append(f"the {place - len(system)} oldest turns of '{name}'")
    for kind, name, place in drops:
        if kind == "demonstration":
            dropped.append(f"demonstration {place + 1}")
        elif kind == "passage":
            dropped.append(f"passage {place + 1} ({show(inputs[name][place])[:40]})")
    for name, place in {drop.name: drop.place for drop in drops if drop.kind == "passage"}.items():
        kept[name] = inputs[name][:place]
    return kept, sum(drop.kind == "demonstration" for drop in drops), tuple(dropped)


def _most_tokens(prompt: Prompt, tools_text: str) -> int:
    """A token is at least a byte, so a short prompt needs no trip to the tokenizer."""
    with_parts = [turn for turn in prompt.messages if turn.parts]
    turns = len(prompt.messages) + sum(len(turn.parts) for turn in with_parts)
    framing = _TEMPLATE_TOKENS * (1 + bool(tools_text)) + _TURN_TOKENS * turns if turns else 2
    texts = [turn.content for turn in prompt.messages] + [turn.as_text() for turn in with_parts]
    text = "".join([prompt.text, tools_text, *texts])
    return len(text.encode(errors="replace")) + framing
