"""The forward passes: read each prompt alone, with no padding, then extend many together.

This file knows tokens and logits, and nothing of sampling.
"""

import copy
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from promptflow_icl.lm.embedded.prefixes import PrefixCache, States

_PREFIX_BYTES = 384 * 2**20
_CPU_BATCH_BYTES = 1280 * 2**20
# Prompt tokens a pass. It bounds memory, and the wait for a cancellation.
_CHUNK = 256
_GPU_CHUNK = 4096
_SPARE_TOKENS = 32


@dataclass(frozen=True)
class Prefill:
    """A prompt that has been read: the logits of its next token, and what attention needs."""

    logits: Any
    states: States
    # The encoder's output, as each decoder layer attends to it.
    cross: States
    # The model's own cache, for layers that keep something other than keys and values.
    opaque: Any = None

    @property
    def nbytes(self) -> int:
        return sum(state.nbytes for state in self.states + self.cross)


class Network:
    """A decoder or encoder-decoder. Call it from one thread, in inference mode."""

    def __init__(self, module: Any) -> None:
        self.module = module
        self.device = module.device
        self.seq2seq: bool = module.config.is_encoder_decoder
        parameters = inspect.signature(module.forward).parameters
        # transformers renamed this argument within version 5.
        self._cache_name = next(
            (name for name in ("cache", "cache_params") if name in parameters), "past_key_values"
        )
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in parameters else {}
        self._takes_positions = "position_ids" in parameters
        layers = DynamicCache(config=module.config).layers
        self._plain = all(type(x) in (DynamicLayer, DynamicSlidingWindowLayer) for x in layers)
        self._prefixes = PrefixCache(_PREFIX_BYTES)

    def batch_bytes(self) -> int:
        """The memory that the states of one batch may take."""
        if self.device.type == "cuda":
            return int(torch.cuda.mem_get_info(self.device)[0]) // 2
        return _CPU_BATCH_BYTES

    def read(self, tokens: Sequence[int], wanted: Callable[[], bool]) -> Prefill | None:
        """Run the prompt through the model. None if it stopped being `wanted` on the way."""
        if self.seq2seq:
            encoded = self.module.get_encoder()(input_ids=self.tensor([tokens]))
            both = EncoderDecoderCache(DynamicCache(), DynamicCache())
            start = self.module.generation_config.decoder_start_token_id
            [logits] = self.forward([[start]], both, encoder_outputs=encoded)
            caches = (both.self_attention_cache, both.cross_attention_cache)
            return Prefill(logits, _states(caches[0]), _states(caches[1]))

        # The last token is always run, for its logits.
        known = self._prefixes.find(tokens[:-1])
        cache = _cache(known) if self._plain else DynamicCache(config=self.module.config)
        chunk = _CHUNK if self.device.type == "cpu" else _GPU_CHUNK
        chunk = chunk if self._plain else len(tokens)
        for start in range(known[0].shape[-2] if known else 0, len(tokens), chunk):
            if not wanted():
                return None
            [logits] = self.forward([tokens[start : start + chunk]], cache)
        if not self._plain:
            return Prefill(logits, [], [], cache)
        self._prefixes.add(tokens, _states(cache))
        return Prefill(logits, _states(cache), [])

    def batch(self, rows: Sequence[Prefill]) -> "Padded | Separate":
        """Rows to extend together. A prefill may stand in several of them."""
        return Padded(self, rows) if self._plain else Separate(self, rows)

    def likelihoods(
        self, tokens: Sequence[int], read: Prefill, rests: Sequence[Sequence[int]]
    ) -> list[tuple[float, ...]]:
        """The log-probability of each token of each continuation of `tokens`, already `read`."""
        first = torch.from_numpy(read.logits).log_softmax(-1)
        found = [[first[rest[0]].item()] for rest in rests]
        longer = sorted((n for n, r in enumerate(rests) if r[1:]), key=lambda n: -len(rests[n]))
        while longer:
            width = len(rests[longer[0]])
            size = max(1, min(_CHUNK // width, self.batch_bytes() // (2 * read.nbytes or 1)))
            group, longer = longer[:size], longer[size:]
            # Padding on the right needs no mask: no token attends to what comes after it.
            rows = self.tensor([[*rests[n], *[0] * (width - len(rests[n]))] for n in group])
            logits = self._after(tokens, read, rows[:, :-1]).float()
            picked = logits.log_softmax(-1).gather(-1, rows[:, 1:, None])[..., 0].tolist()
            for n, own in zip(group, picked, strict=True):
                found[n] += own[: len(rests[n]) - 1]
        return list(map(tuple, found))

    def _after(self, tokens: Sequence[int], read: Prefill, rows: Any) -> Any:
        """The logits at every token of the rows, which all follow the one prompt."""

        def shared(states: States) -> Any:
            return _cache([state.expand(len(rows), -1, -1, -1) for state in states])

        if self.seq2seq:
            blank = read.cross[0].new_zeros(1).expand(len(rows), read.cross[0].shape[-2], 1)
            cache = EncoderDecoderCache(shared(read.states), shared(read.cross))
            inputs = {"decoder_input_ids": rows, "encoder_outputs": (blank,)}
            return self.module(**inputs, **{self._cache_name: cache}, use_cache=True).logits
        if self._plain:
            return self.module(input_ids=rows, **{self._cache_name: shared(read.states)}).logits
        whole = torch.cat([self.tensor([tokens]).expand(len(rows), -1), rows], dim=1)
        return self.module(input_ids=whole, use_cache=False).logits[:, len(tokens) :]

    def forward(self, tokens: Sequence[Sequence[int]], cache: Any, **inputs: Any) -> Any:
        """The logits after each row's last token, as a NumPy array. It extends `cache`."""
        if not self._takes_positions:
            inputs.pop("position_ids", None)
        inputs["decoder_input_ids" if self.seq2seq else "input_ids"] = self.tensor(tokens)
        inputs[self._cache_name] = cache
        output = self.module(**inputs, **self._last_only, use_cache=True)
        return output.logits[:, -1].float().cpu().numpy()

    def tensor(self, values: Sequence[Any]) -> Any:
        return torch.tensor(values, device=self.device)


class Padded:
    """Rows of unlike length, padded on the left, that take one token each in one pass."""

    def __init__(self, network: Network, rows: Sequence[Prefill]) -> None:
        self._network = network
        self._own = _padded([row.states for row in rows], _SPARE_TOKENS)
        self._lengths = network.tensor([row.states[0].shape[-2] for row in rows])
        self._cache = self._own
        self._layers = self._own.layers
        if network.seq2seq:
            self._cross = _padded([row.cross for row in rows], 0)
            self._lengths = network.tensor([row.cross[0].shape[-2] for row in rows])
            self._cache = EncoderDecoderCache(self._own, self._cross)
            self._layers = self._own.layers + self._cross.layers

    def step(self, tokens: Sequence[int]) -> Any:
        network = self._network
        if network.seq2seq:
            width = self._cross.get_seq_length()
            # Only the shape is read, since the cache holds all that came from the encoder.
            blank = self._layers[0].keys.new_zeros(1).expand(len(tokens), width, 1)
            inputs = {"encoder_outputs": (blank,)}
        else:
            width = self._own.get_seq_length() + 1
            inputs = {"position_ids": self._lengths[:, None]}
            self._lengths = self._lengths + 1
        mask = torch.arange(width, device=network.device) >= width - self._lengths[:, None]
        return network.forward([[t] for t in tokens], self._cache, attention_mask=mask, **inputs)

    def drop(self, row: int) -> None:
        """Remove a row. The last one takes its place, so only that one is copied."""
        self._lengths[row] = self._lengths[-1]
        self._lengths = self._lengths[:-1]
        for layer in self._layers:
            layer.drop(row)


class Separate:
    """The same for recurrent and hybrid models, whose states cannot be padded: a pass a row."""

    def __init__(self, network: Network, rows: Sequence[Prefill]) -> None:
        self._network = network
        self._caches = [copy.deepcopy(row.opaque) for row in rows]

    def step(self, tokens: Sequence[int]) -> Any:
        pairs = zip(tokens, self._caches, strict=True)
        return [self._network.forward([[token]], cache)[0] for token, cache in pairs]

    def drop(self, row: int) -> None:
        self._caches[row] = self._caches[-1]
        self._caches.pop()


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
            more = (0, 0, 0, end - start + 2 * _SPARE_TOKENS)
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


def _states(cache: Any) -> States:
    return [state for layer in cache.layers for state in (layer.keys, layer.values)]


def _cache(states: States) -> Any:
    # With no config every layer keeps all its tokens. The mask applies any sliding window.
    return DynamicCache(list(zip(states[::2], states[1::2], strict=True)))


def _padded(rows: Sequence[States], spare: int) -> Any:
    width = max(row[0].shape[-2] for row in rows)
    buffers = []
    for states in zip(*rows, strict=True):
        _, heads, _, size = states[0].shape
        buffer = states[0].new_zeros(len(rows), heads, width + spare, size)
        for row, state in enumerate(states):
            buffer[row, :, width - state.shape[-2] : width] = state[0]
        buffers.append(buffer)
    cache = DynamicCache()
    cache.layers = [_Layer(k, v, width) for k, v in zip(buffers[::2], buffers[1::2], strict=True)]
    return cache
