"""Reads and overwrites the residual stream at a prompt's last token."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from promptflow_icl.engines.hardware import in_float32, without_cudnn_attention
from promptflow_icl.engines.model import Model
from promptflow_icl.engines.vocabulary import Vocabulary
from promptflow_icl.engines.worker import compute
from promptflow_icl.errors import LMError
from promptflow_icl.types import Prompt

_BATCH_TOKENS = 512


class ResidualStream:
    """Prompts are plain text, even for a chat model: its last token would be the template's."""

    def __init__(self, model: Model) -> None:
        self._module = module = model.network.module
        depth = getattr(module.config.get_text_config(), "num_hidden_layers", None)
        stacks = (m for m in module.modules() if isinstance(m, torch.nn.ModuleList))
        self._blocks = next((stack for stack in stacks if len(stack) == depth), ())
        if model.info.mode == "seq2seq" or not self._blocks:
            raise LMError(f"{model.info.name} has no single stack of layers. Use a decoder model.")
        self.layers = len(self._blocks)
        plain = replace(model.info, mode="completion")
        self._vocabulary = Vocabulary(model.vocabulary.tokenizer, module, plain)

    def encode(self, text: str) -> list[int]:
        return self._vocabulary.encode(Prompt(text), False)

    def run(
        self, prompts: Sequence[str], answers: Sequence[str], patch: tuple[int, Any] | None = None
    ) -> tuple[Any, Any]:
        """Whether greedy decoding would write each answer, and the stream by prompt and layer.

        `patch` is a layer with a vector for each prompt, which replaces that layer's output.
        """
        ends = [len(self.encode(prompt)) - 1 for prompt in prompts]
        rows = [
            self.encode(prompt + answer) for prompt, answer in zip(prompts, answers, strict=True)
        ]
        size = max(_BATCH_TOKENS // max(map(len, rows)), 1)
        parts = []
        for span in (slice(start, start + size) for start in range(0, len(rows), size)):
            with compute, in_float32(), torch.inference_mode(), without_cudnn_attention(torch):
                parts.append(
                    self._pass(rows[span], ends[span], patch and (patch[0], patch[1][span]))
                )
        right, streams = map(np.concatenate, zip(*parts, strict=True))
        return right, streams

    def _pass(
        self, rows: list[list[int]], ends: list[int], patch: tuple[int, Any] | None
    ) -> tuple[list[bool], Any]:
        streams, last = [], (range(len(rows)), ends)

        def watch(layer: int, _block: Any, _inputs: Any, output: Any) -> None:
            stream = output[0] if isinstance(output, tuple) else output
            if patch and patch[0] == layer:
                stream[last] = torch.tensor(patch[1]).to(stream)
            streams.append(stream[last].float().cpu().numpy())

        # Padding on the right needs no mask: no token attends to what comes after it.
        width = max(map(len, rows))
        tokens = torch.tensor([row + [0] * (width - len(row)) for row in rows])
        with ExitStack() as hooks:
            for layer, block in enumerate(self._blocks):
                hooks.enter_context(block.register_forward_hook(functools.partial(watch, layer)))
            final = self._module.base_model(tokens.to(self._module.device), use_cache=False)[0]
        spans = [own[end : len(row) - 1] for own, end, row in zip(final, ends, rows, strict=True)]
        best = self._module.get_output_embeddings()(torch.cat(spans)).argmax(-1)
        written = zip(best.split(list(map(len, spans))), ends, rows, strict=True)
        return [own.tolist() == row[end + 1 :] for own, end, row in written], np.stack(streams, 1)
