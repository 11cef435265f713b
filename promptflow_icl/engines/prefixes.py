"""Keys and values of recent prompts, so that a shared beginning is computed once."""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

from promptflow_icl.engines.tree import common_length

# The keys and values of every layer in turn, each (1, heads, tokens, width).
States: TypeAlias = list[Any]

BLOCK = 16


class PrefixCache:
    """Blocks of tokens, each named by all the tokens up to its end.

    Blocks that were used twice are kept apart. Otherwise one batch of long passages would push
    out the fixed prefix of every other step.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._fresh: OrderedDict[bytes, States] = OrderedDict()
        self._proven: OrderedDict[bytes, States] = OrderedDict()
        # The latest prompt serves to the very token, and needs no joining.
        self._latest: tuple[list[int], States] = ([], [])

    def find(self, tokens: list[int]) -> States:
        """The states of the longest known beginning of `tokens`; empty if there is none."""
        found: dict[bytes, States] = {}
        for name in _names(tokens):
            if not (block := self._proven.pop(name, None) or self._fresh.pop(name, None)):
                break
            found[name] = block
        # Later blocks go first: they are of no use without the earlier ones.
        self._proven.update(reversed(found.items()))
        if (shared := common_length([tokens, self._latest[0]])) >= BLOCK * max(len(found), 1):
            return [state[..., :shared, :] for state in self._latest[1]]
        return [torch.cat(parts, dim=-2) for parts in zip(*found.values(), strict=True)]

    def add(self, tokens: list[int], states: States) -> None:
        if sum(state.nbytes for state in states) <= self._max_bytes // 2:
            self._latest = (tokens, states)
        room = self._max_bytes // sum(state[..., :BLOCK, :].nbytes for state in states)
        for number, name in reversed(list(enumerate(_names(tokens)[:room]))):
            if name not in self._proven and name not in self._fresh:
                span = slice(number * BLOCK, (number + 1) * BLOCK)
                self._fresh[name] = [state[..., span, :].clone() for state in states]
        while len(self._proven) > room * 3 // 4:
            self._fresh.update([self._proven.popitem(last=False)])
        while len(self._proven) + len(self._fresh) > room:
            self._fresh.popitem(last=False)


def _names(tokens: Sequence[int]) -> list[bytes]:
    digest = hashlib.blake2b(digest_size=16)
    names = []
    for end in range(BLOCK, len(tokens) + 1, BLOCK):
        digest.update(array("q", tokens[end - BLOCK : end]))
        names.append(digest.digest())
    return names
