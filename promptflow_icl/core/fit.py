"""Fits a prompt to the model's context."""

import bisect
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from promptflow_icl.errors import ContextOverflow
from promptflow_icl.template.render import show
from promptflow_icl.types import LM, Example, Prompt

# Upper bounds on what a chat template adds: for each turn, and for its own system text.
_TURN_TOKENS, _TEMPLATE_TOKENS = 16, 128
_LEAST_ROOM, _LEAST_PASSAGE = 16, 32
# Past this, an input is refused without the minutes that tokenizing it could take.
_MOST_CHARACTERS_A_TOKEN = 64


@dataclass(frozen=True)
class Fitted:
    prompt: Prompt
    max_tokens: int
    demos: int
    dropped: tuple[str, ...] = ()


def fit(
    write: Callable[[Mapping[str, Any], Sequence[Example]], Prompt],
    inputs: Mapping[str, Any],
    demos: Sequence[Example],
    *,
    passage_inputs: Sequence[str],
    lm: LM,
    max_tokens: int,
    reserve: int,
    step: str,
) -> Fitted:
    """Drop the farthest demonstrations, then the lowest passages, until `reserve` tokens remain."""
    prompt, context = write(inputs, demos), lm.info.context
    shares_context = lm.info.mode != "seq2seq"
    most, needed = (max_tokens, reserve) if shares_context else (0, 0)
    if context is None or _most_tokens(prompt) + most <= context:
        return Fitted(prompt, max_tokens, len(demos))
    if (length := len(prompt.essential)) > _MOST_CHARACTERS_A_TOKEN * context:
        raise ContextOverflow(
            f"The inputs of step '{step}' have {length:,} characters, and the model takes "
            f"{context:,} tokens. Shorten them, or search them as passages."
        )

    ranked = ((rank, name) for name in passage_inputs for rank in range(len(inputs[name] or ())))
    passages = sorted(ranked, reverse=True)

    @functools.cache
    def without(count: int) -> tuple[Prompt, int]:
        """The prompt less the first `count` things that may go, and the room that it leaves."""
        lost = passages[: max(0, count - len(demos))]
        kept = {name: inputs[name][:rank] for rank, name in lost}
        shorter = write({**inputs, **kept}, demos[count:])
        return shorter, context - lm.count_tokens(shorter)

    count, everything = 0, len(demos) + len(passages)
    if without(0)[1] < needed:
        count = bisect.bisect_left(range(everything), True, key=lambda n: without(n)[1] >= needed)
    prompt, room = without(count)
    if room < min(needed, _LEAST_ROOM):
        others = [name for name in inputs if name not in passage_inputs]
        longest = max(others, key=lambda name: len(show(inputs[name])), default="instructions")
        raise ContextOverflow(
            f"Step '{step}' needs {context - room + min(needed, _LEAST_ROOM):,} tokens with no "
            f"demonstrations and no passages, and the model takes {context:,}. "
            f"Shorten '{longest}', or use a model with a longer context (vLLM: --max-model-len)."
        )
    dropped = [f"demonstration {number + 1}" for number in range(min(count, len(demos)))]
    for rank, name in passages[: max(0, count - len(demos))]:
        dropped.append(f"passage {rank + 1} ({show(inputs[name][rank])[:40]})")
    if passages and count == everything and room - needed >= _LEAST_PASSAGE:
        # With no passage at all, the model would answer from memory as if it had read them.
        name, bare = passages[-1][1], {**inputs, **dict.fromkeys(passage_inputs, ())}
        best = inputs[name][0]

        def opening(length: int) -> Prompt:
            return write({**bare, name: [replace(best, text=best.text[:length])]}, ())

        lengths = range(len(best.text) + 1)
        over = bisect.bisect_left(
            lengths, True, key=lambda n: context - lm.count_tokens(opening(n)) < needed
        )
        if over > 1:
            prompt, room, dropped[-1] = opening(over - 1), needed, f"the end of {dropped[-1]}"
    max_tokens = min(max_tokens, room) if shares_context else max_tokens
    return Fitted(prompt, max_tokens, len(demos[count:]), tuple(dropped))


def _most_tokens(prompt: Prompt) -> int:
    """A token is at least a byte, so a short prompt needs no trip to the tokenizer."""
    framing = _TEMPLATE_TOKENS + _TURN_TOKENS * len(prompt.messages) if prompt.messages else 2
    return len(str(prompt).encode(errors="replace")) + framing
