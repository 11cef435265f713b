"""Which tokens of a prompt with a candidate after it are the candidate's, on any back end."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from promptflow_icl.types import Message, Prompt


def extended(prompt: Prompt, candidates: Sequence[str]) -> list[Prompt]:
    """The prompt with each candidate as the model would write it.

    Where one candidate begins another, each gets its ending too. Else the shorter would always win.
    """
    ordered = sorted(set(candidates))
    nested = any(later.startswith(first) for first, later in pairwise(ordered))
    if not prompt.messages:
        ending = "\n" if nested else ""
        return [replace(prompt, text=f"{prompt.text} {text}{ending}") for text in candidates]
    turns = ((*prompt.messages, Message("assistant", text)) for text in candidates)
    return [replace(prompt, messages=messages, closed=nested) for messages in turns]


def shared_length(prompt: Sequence[int], wholes: Sequence[Sequence[int]]) -> int:
    """How many tokens all have in common. By id, as a candidate may merge with the prompt's end."""
    shared = 0
    for tokens in zip(prompt, *(whole[:-1] for whole in wholes), strict=False):
        if len(set(tokens)) > 1:
            break
        shared += 1
    # The first token of a text has no likelihood.
    return max(shared, 1)
