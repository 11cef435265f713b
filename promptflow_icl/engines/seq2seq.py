"""What is particular to encoder-decoders: their batches, and a cheaper cross-attention for T5."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput


class Decoding:
    """Encoded prompts, each (tokens, width), whose replies take one token each in one pass."""

    def __init__(self, module: Any, rows: Sequence[Any], cache_name: str) -> None:
        self._module = module
        self._encoded = torch.nn.utils.rnn.pad_sequence(list(rows), batch_first=True)
        lengths = torch.tensor([[len(row)] for row in rows], device=module.device)
        self._mask = torch.arange(self._encoded.shape[1], device=module.device) < lengths
        self._cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        self._cache_name = cache_name
        self._kept = list(range(len(rows)))

    def extend(self, tokens: Any) -> Any:
        """The logits after each of the tokens, which have a row for each reply."""
        if len(self._kept) < len(self._mask):
            self._encoded, self._mask = self._encoded[self._kept], self._mask[self._kept]
            self._cache.batch_select_indices(self._kept)
            self._kept = list(range(len(self._kept)))
        return self._module(
            decoder_input_ids=torch.as_tensor(tokens, device=self._module.device),
            encoder_outputs=BaseModelOutput(self._encoded),
            attention_mask=self._mask,
            use_cache=True,
            **{self._cache_name: self._cache},
        ).logits.float()

    def step(self, tokens: Sequence[int]) -> Any:
        return self.extend([[token] for token in tokens])[:, 0].cpu().numpy()

    def drop(self, row: int) -> None:
        self._kept[row] = self._kept[-1]
        self._kept.pop()


def fold_cross_attention(attention: Any) -> None:
    """Have one of T5's layers project its few queries, not every token of the prompt.

    q·(Kx) is (Kᵀq)·x, and a weighted sum of Vx is V times that sum of x. This spares a seventh
    of the work for a short reply, and no keys or values of the prompt are kept.
    """
    usual, heads = attention.forward, attention.n_heads

    def forward(hidden: Any, mask: Any, key_value_states: Any, **others: Any) -> Any:
        if torch.is_grad_enabled():  # An adapter in training must see K and V called.
            return usual(hidden, mask, key_value_states, **others)
        keys, values = (x.weight.unflatten(0, (heads, -1)) for x in (attention.k, attention.v))
        queries = attention.q(hidden).unflatten(-1, (heads, -1))
        queries = torch.einsum("bthd,hde->bthe", queries, keys)
        encoded, mask = key_value_states[:, None], None if mask is None else mask[..., :1, :]
        read = torch.nn.functional.scaled_dot_product_attention(
            queries.flatten(1, 2)[:, None].contiguous(), encoded, encoded, mask, scale=1.0
        )
        mixed = torch.einsum("bthe,hde->bthd", read.reshape(queries.shape), values)
        return attention.o(mixed.flatten(2)), None, None

    attention.forward = forward
