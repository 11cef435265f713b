"""Trains a LoRA adapter on prompts and their replies."""

import math
import random
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import torch

from promptflow_icl.engines.hardware import without_cudnn_attention
from promptflow_icl.engines.model import Model
from promptflow_icl.engines.worker import compute
from promptflow_icl.errors import ContextOverflow, LMError, needs_extra
from promptflow_icl.files import as_data_error
from promptflow_icl.lm.candidates import extended, shared_length
from promptflow_icl.lm.quiet import quietly
from promptflow_icl.progress import progress
from promptflow_icl.types import Prompt

# The tokens that are read, and those that are learned.
Row: TypeAlias = tuple[list[int], list[int]]

_BATCH = 8
_PASS_TOKENS = 1024
_IGNORED = -100


def train_adapter(
    model: Model,
    pairs: Sequence[tuple[Prompt, str]],
    folder: Path,
    epochs: int,
    learning_rate: float,
    rank: int,
    seed: int,
) -> list[float]:
    """Write the adapter in peft's form, which vLLM serves. Gives each epoch's mean loss."""
    with needs_extra("distill"):
        import peft
    rows = [_row(model, prompt, reply) for prompt, reply in pairs]
    task = "SEQ_2_SEQ_LM" if model.network.seq2seq else "CAUSAL_LM"
    # GPT-2 stores its weights transposed.
    flipped = any(type(layer).__name__ == "Conv1D" for layer in model.network.module.modules())
    config = peft.LoraConfig(
        task_type=task,
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        fan_in_fan_out=flipped,
    )
    with compute, torch.random.fork_rng(devices=[]):  # The caller's random numbers go on after it.
        torch.default_generator.manual_seed(seed)
        adapted = peft.get_peft_model(model.network.module, config)
    weights = [weight for weight in adapted.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=learning_rate)
    steps, order, losses = epochs * math.ceil(len(rows) / _BATCH), random.Random(seed), []
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / (0.1 * steps + 1), 1) * (1 - step / steps)
    )
    with progress("Training", steps) as advance:
        for _ in range(epochs):
            order.shuffle(rows)
            total = 0.0
            for start in range(0, len(rows), _BATCH):
                batch = sorted(rows[start : start + _BATCH], key=_length, reverse=True)
                size = max(1, min(_BATCH // 2, _PASS_TOKENS // _length(batch[0])))
                with compute, without_cudnn_attention(torch):
                    for part in (batch[at : at + size] for at in range(0, len(batch), size)):
                        loss = _loss(model, part) * len(part)
                        (loss / len(batch)).backward()
                        total += loss.item()
                    torch.nn.utils.clip_grad_norm_(weights, 1.0)
                    optimizer.step()
                    schedule.step()
                    optimizer.zero_grad()
                advance(1)
            losses.append(total / len(rows))
    if not math.isfinite(losses[-1]):
        raise LMError("Training diverged. Try a lower learning_rate=.")
    draft = folder.with_name(f".{folder.name}.tmp")
    with as_data_error(folder), quietly():
        adapted.save_pretrained(draft, save_embedding_layers=False)
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    return losses


def _row(model: Model, prompt: Prompt, reply: str) -> Row:
    """Tokenized just as the engine will do it, with the end of the reply."""
    words = model.vocabulary
    read = words.encode(prompt, False)
    if model.network.seq2seq:
        return read, words.encode(Prompt(reply), False)
    whole = words.encode(replace(extended(prompt, [reply])[0], closed=True), False)
    whole += [] if prompt.messages else words.ends[:1]
    if len(whole) > (model.info.context or len(whole)):
        raise ContextOverflow(
            f"A trace has {len(whole):,} tokens, and the student takes {model.info.context:,}."
        )
    shared = shared_length(read, [whole])
    return whole[:shared], whole[shared:]


def _length(row: Row) -> int:
    return len(row[0]) + len(row[1])


def _loss(model: Model, rows: Sequence[Row]) -> Any:
    network = model.network

    def padded(lists: Sequence[list[int]], filler: int) -> Any:
        width = max(map(len, lists))
        return network.passes.tensor([own + [filler] * (width - len(own)) for own in lists])

    if network.seq2seq:
        read, mask = padded([r for r, _ in rows], 0), padded([[1] * len(r) for r, _ in rows], 0)
        labels = padded([reply for _, reply in rows], _IGNORED)
        return network.module(input_ids=read, attention_mask=mask, labels=labels).loss
    tokens = padded([read + reply for read, reply in rows], 0)
    labels = padded([[_IGNORED] * len(read) + reply for read, reply in rows], _IGNORED)
    # The vocabulary is wide, so logits are computed only from the first learned token on.
    kept = tokens.shape[1] - min(len(read) for read, _ in rows)
    logits = network.module(input_ids=tokens[:, :-1], logits_to_keep=kept, use_cache=False).logits
    flat = logits[:, -kept:].flatten(0, 1).float()
    return torch.nn.functional.cross_entropy(flat, labels[:, -kept:].flatten())
