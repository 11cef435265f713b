"""Prompts that have been read, and three ways to extend many of them by a token each."""

import copy
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

from promptflow_icl.engines.passes import Passes
from promptflow_icl.engines.prefixes import States
from promptflow_icl.engines.tree import Tree, common_length

_SPARE_TOKENS = 32


@dataclass(frozen=True)
class Prefill:
    """A prompt that has been read: the logits of its next token, and what attention needs."""

    tokens: list[int]
    # None for an encoder-decoder, whose first step waits for the batch.
    logits: Any
    # Keys and values; or an encoder's output alone.
    states: States
    # The model's own cache, for layers that keep something other than keys and values.
    opaque: Any = None

    @property
    def nbytes(self) -> int:
        return sum(state.nbytes for state in self.states)


class Padded:
    """Rows of unlike length, padded on the left, that take one token each in one pass."""

    def __init__(self, passes: Passes, rows: Sequence[Prefill]) -> None:
        self._passes = passes
        self._cache = _padded([row.states for row in rows])
        self._lengths = passes.tensor([len(row.tokens) for row in rows])

    def step(self, tokens: Sequence[int]) -> Any:
        positions, width = self._lengths[:, None], self._cache.get_seq_length()
        self._lengths = self._lengths + 1
        mask = torch.arange(width + 1, device=positions.device) >= width - positions
        rows = [[token] for token in tokens]
        return self._passes.forward(rows, self._cache, attention_mask=mask, position_ids=positions)

    def drop(self, row: int) -> None:
        """Remove a row. The last one takes its place, so only that one is copied."""
        self._lengths[row] = self._lengths[-1]
        self._lengths = self._lengths[:-1]
        for layer in self._cache.layers:
            layer.drop(row)


class Branched:
    """The same for rows that share most of their prompt, which is kept once: see tree.py."""

    def __init__(self, passes: Passes, rows: Sequence[Prefill]) -> None:
        self._passes = passes
        tree = Tree([row.tokens for row in rows])
        # A row owns the end of its prompt, from where it parts with those before it.
        ends = [(rows[owner].states, count) for owner, count in Counter(tree.owners).items()]
        joined = [
            torch.cat([states[number][..., -count:, :] for states, count in ends], dim=-2)
            for number in range(len(rows[0].states))
        ]
        self._cache = _growing(joined, len(tree.tokens))
        self._holds = tree.holds
        self._lengths = np.array([len(row.tokens) for row in rows])

    def step(self, tokens: Sequence[int]) -> Any:
        self._holds = np.hstack([self._holds, np.eye(len(tokens), dtype=bool)])
        positions = self._lengths.tolist()
        self._lengths += 1
        logits = self._passes.branch(
            tokens, positions, self._holds, self._cache, range(len(tokens))
        )
        return logits.cpu().numpy()

    def drop(self, row: int) -> None:
        self._holds[row], self._lengths[row] = self._holds[-1], self._lengths[-1]
        self._holds, self._lengths = self._holds[:-1], self._lengths[:-1]

    @staticmethod
    def suits(rows: Sequence[Prefill]) -> bool:
        """Whether the tree is so short that attending to all of it beats fetching each row's."""
        prompts = list({id(row): row.tokens for row in rows}.values())
        trunk = common_length(prompts)
        size = trunk + sum(len(tokens) - trunk for tokens in prompts) + _SPARE_TOKENS * len(rows)
        return len(rows) > 1 and size <= 3 * max(map(len, prompts))


class Separate:
    """The same for models whose rows would disturb one another in a batch: a pass a row."""

    def __init__(self, passes: Passes, rows: Sequence[Prefill]) -> None:
        self._passes = passes
        self._caches = [copy.deepcopy(row.opaque) for row in rows]
        self._texts = [list(row.tokens) for row in rows]

    def step(self, tokens: Sequence[int]) -> Any:
        return [self._extend(row, token) for row, token in enumerate(tokens)]

    def drop(self, row: int) -> None:
        for own in (self._caches, self._texts):
            own[row] = own[-1]
            own.pop()

    def _extend(self, row: int, token: int) -> Any:
        text, unread = self._texts[row], [token]
        text.append(token)
        if len(text) - 1 == self._passes.rotary_switch:  # The keys so far no longer hold.
            self._caches[row], unread = DynamicCache(config=self._passes.module.config), text
        return self._passes.forward([unread], self._caches[row])[0]


class _Layer(DynamicLayer):  # type: ignore[misc]
    """Keys and values with room to grow. transformers' own layer copies them all for each token."""

    def __init__(self, keys: Any, values: Any, length: int) -> None:
        super().__init__()
        self.lazy_initialization(keys, values)
        self._buffers = [keys, values]
        self._show(length)

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        start = self.keys.shape[-2]
        end = start + keys.shape[-2]
        if end > self._buffers[0].shape[-2]:
            more = (0, 0, 0, (end - start) * 2 * _SPARE_TOKENS)
            self._buffers = [torch.nn.functional.pad(b, more) for b in self._buffers]
        for buffer, new in zip(self._buffers, (keys, values), strict=True):
            buffer[..., start:end, :] = new
        self._show(end)
        return self.keys, self.values

    def drop(self, row: int) -> None:
        for buffer in self._buffers:
            buffer[row] = buffer[-1]
        self._buffers = [buffer[:-1] for buffer in self._buffers]
        self._show(self.keys.shape[-2])

    def _show(self, length: int) -> None:
        self.keys, self.values = (buffer[..., :length, :] for buffer in self._buffers)


def _padded(rows: Sequence[States]) -> Any:
    width = max(row[0].shape[-2] for row in rows)
    buffers = []
    for states in zip(*rows, strict=True):
        _, heads, _, size = states[0].shape
        buffer = states[0].new_zeros(len(rows), heads, width + _SPARE_TOKENS, size)
        for row, state in enumerate(states):
            buffer[row, :, width - state.shape[-2] : width] = state[0]
        buffers.append(buffer)
    return _growing(buffers, width)


def _growing(buffers: States, width: int) -> Any:
    cache = DynamicCache()
    cache.layers = [_Layer(k, v, width) for k, v in zip(buffers[::2], buffers[1::2], strict=True)]
    return cache
