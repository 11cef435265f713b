"""Reads each prompt alone, with no padding, or scores many together.

This file knows tokens and logits, and nothing of sampling.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from promptflow_icl.engines.batches import Branched, Padded, Prefill, Separate
from promptflow_icl.engines.hardware import in_float32
from promptflow_icl.engines.passes import Passes
from promptflow_icl.engines.prefixes import PrefixCache, States
from promptflow_icl.engines.seq2seq import Decoding, fold_cross_attention
from promptflow_icl.engines.tree import Tree, families

_PREFIX_BYTES = 384 * 2**20
_CPU_BATCH_BYTES = 640 * 2**20
_MAX_ROWS = 64
# Prompt tokens a pass. It bounds memory, and the wait for a cancellation.
_CHUNK = 256
_GPU_CHUNK = 4096


class Network:
    """A decoder or encoder-decoder. Call it from one thread, in inference mode."""

    def __init__(self, module: Any, mixed: bool = False) -> None:
        self.module = module
        self.device = module.device
        self.seq2seq: bool = module.config.is_encoder_decoder
        self.passes = Passes(module)
        layers = DynamicCache(config=module.config).layers
        # Whether its keys and values can be cut, padded and shared between prompts.
        kinds = (DynamicLayer, DynamicSlidingWindowLayer)
        self._shares_states = (
            all(type(x) in kinds for x in layers) and not self.passes.rotary_switch
        )
        # Such a model places tokens by the positions and mask that it is given, and nothing else.
        self.decodes_trees: bool = (
            all(type(layer) is DynamicLayer for layer in layers)
            and self._shares_states
            and self.passes.takes_tree
            and module.is_backend_compatible()
            and not self.seq2seq
        )
        # The token that an encoder-decoder's reply starts from.
        usual = module.generation_config
        starts = (usual.decoder_start_token_id, usual.bos_token_id, 0)
        self.start: int = next(token for token in starts if token is not None)
        if module.config.model_type in ("t5", "mt5"):
            for block in module.decoder.block:
                fold_cross_attention(block.layer[1].EncDecAttention)
        self._chunk = _CHUNK if self.device.type == "cpu" else _GPU_CHUNK
        self._prefixes = PrefixCache(_PREFIX_BYTES)
        # Likelihoods are exact, so they may not start from states that were rounded.
        self._exact_prefixes = PrefixCache(_PREFIX_BYTES) if mixed else self._prefixes

    def batch_bytes(self) -> int:
        """The memory that the states of one batch may take."""
        if self.device.type == "cuda":
            return int(torch.cuda.mem_get_info(self.device)[0]) // 2
        return _CPU_BATCH_BYTES

    def read(
        self, tokens: list[int], wanted: Callable[[], bool], exact: bool = False
    ) -> Prefill | None:
        """Run the prompt through the model. None if it stopped being `wanted` on the way."""
        if self.seq2seq:
            encoded = self.module.get_encoder()(input_ids=self.passes.tensor([tokens]))
            return Prefill(tokens, None, [encoded.last_hidden_state[0]])

        prefixes = self._exact_prefixes if exact else self._prefixes
        # The last token is always run, for its logits.
        known = prefixes.find(tokens[:-1])
        cache = _cache(known) if self._shares_states else DynamicCache(config=self.module.config)
        chunk = self._chunk if self._shares_states else len(tokens)
        for start in range(known[0].shape[-2] if known else 0, len(tokens), chunk):
            if not wanted():
                return None
            [logits] = self.passes.forward([tokens[start : start + chunk]], cache)
        if not self._shares_states:
            return Prefill(tokens, logits, [], cache)
        prefixes.add(tokens, _states(cache))
        return Prefill(tokens, logits, _states(cache))

    def fits(self, rows: Sequence[Prefill], budget: int) -> bool:
        """Whether a batch fits in memory beside the prefills that it is copied from."""
        sizes = {id(row): row.nbytes for row in rows}.values()
        copies = min(3, len(rows)) if self.decodes_trees and Branched.suits(rows) else len(rows)
        # Samples of one prompt cost little more than one, so they always stay together.
        alike = len(sizes) == 1 and copies < len(rows)
        return len(rows) <= _MAX_ROWS and (alike or copies * max(sizes) + sum(sizes) <= budget)

    def batch(self, rows: Sequence[Prefill]) -> Branched | Decoding | Padded | Separate:
        """Rows to extend together. A prefill may stand in several of them."""
        if self.seq2seq:
            return Decoding(self.module, [row.states[0] for row in rows], self.passes.cache_name)
        if self.decodes_trees and Branched.suits(rows):
            return Branched(self.passes, rows)
        return Padded(self.passes, rows) if self._shares_states else Separate(self.passes, rows)

    @in_float32()
    def likelihoods(
        self, pairs: Sequence[tuple[list[int], list[int]]], wanted: Callable[[], bool]
    ) -> list[tuple[float, ...]] | None:
        """For each prompt and continuation, the log-probability of each token of the latter."""
        groups = (
            families([prompt + rest for prompt, rest in pairs])
            if self.decodes_trees
            else [list(run) for _, run in groupby(range(len(pairs)), lambda n: pairs[n][0])]
        )
        score = self._score_tree if self.decodes_trees else self._score_rows
        found: dict[int, list[float]] = {}
        for group in groups:
            if (scored := score([pairs[number] for number in group], wanted)) is None:
                return None
            found.update(zip(group, scored, strict=True))
        return [tuple(found[number]) for number in range(len(pairs))]

    def _score_tree(
        self, pairs: Sequence[tuple[list[int], list[int]]], wanted: Callable[[], bool]
    ) -> list[list[float]] | None:
        sequences = [(prompt + rest)[:-1] for prompt, rest in pairs]
        tree = Tree(sequences)
        # For each pair, the slots whose logits it needs, with the token that comes after each.
        asked = [
            list(zip(path[len(prompt) - 1 :], rest, strict=True))
            for path, (prompt, rest) in zip(tree.paths, pairs, strict=True)
        ]
        steps = sorted({step for own in asked for step in own})
        cache = _cache(self._exact_prefixes.find(sequences[0][: steps[0][0]]))
        found: dict[tuple[int, int], float] = {}
        for start in range(cache.get_seq_length(), len(tree.tokens), 2 * _CHUNK):
            if not wanted():
                return None
            end = min(start + 2 * _CHUNK, len(tree.tokens))
            here = [step for step in steps if start <= step[0] < end]
            kept = sorted({slot - start for slot, _ in here}) or [0]
            inputs = tree.tokens[start:end], tree.positions[start:end], tree.visible(start, end)
            logprobs = self.passes.branch(*inputs, cache, kept).log_softmax(-1)
            rows = [bisect_left(kept, slot - start) for slot, _ in here]
            found.update(zip(here, logprobs[rows, [t for _, t in here]].tolist(), strict=True))
        first = [state[..., : len(sequences[0]), :] for state in _states(cache)]
        self._exact_prefixes.add(sequences[0], first)
        return [[found[step] for step in own] for own in asked]

    def _score_rows(
        self, pairs: Sequence[tuple[list[int], list[int]]], wanted: Callable[[], bool]
    ) -> list[list[float]] | None:
        """For models that take no tree: their one prompt is read, then the rests as a batch."""
        if (read := self.read(pairs[0][0], wanted, exact=True)) is None:
            return None
        rests = [rest for _, rest in pairs]
        width = max(map(len, rests))
        size = max(1, min(_CHUNK // width, self.batch_bytes() // (2 * read.nbytes or 1)))
        found = []
        for group in (rests[start : start + size] for start in range(0, len(rests), size)):
            # Padding on the right needs no mask: no token attends to what comes after it.
            rows = self.passes.tensor([rest + [0] * (width - len(rest)) for rest in group])
            picked = self._before(read, rows).log_softmax(-1).gather(-1, rows[..., None])[..., 0]
            found += [own[: len(rest)] for own, rest in zip(picked.tolist(), group, strict=True)]
        return found

    def _before(self, read: Prefill, rows: Any) -> Any:
        """The logits for every token of the rows, which all follow the one prompt."""
        if self.seq2seq:
            shifted = torch.nn.functional.pad(rows[:, :-1], (1, 0), value=self.start)
            return Decoding(self.module, read.states * len(rows), self.passes.cache_name).extend(
                shifted
            )
        first = torch.from_numpy(read.logits).to(self.device).expand(len(rows), 1, -1)
        if rows.shape[1] == 1:
            return first
        if self._shares_states:
            cache = _cache([state.expand(len(rows), -1, -1, -1) for state in read.states])
            later = self.module(input_ids=rows[:, :-1], **{self.passes.cache_name: cache}).logits
        else:
            whole = torch.cat([self.passes.tensor([read.tokens] * len(rows)), rows[:, :-1]], dim=1)
            later = self.module(input_ids=whole, use_cache=False).logits[:, len(read.tokens) :]
        return torch.cat([first, later.float()], dim=1)


def _states(cache: Any) -> States:
    return [state for layer in cache.layers for state in (layer.keys, layer.values)]


def _cache(states: States) -> Any:
    # With no config every layer keeps all its tokens. The mask applies any sliding window.
    return DynamicCache(list(zip(states[::2], states[1::2], strict=True)))
