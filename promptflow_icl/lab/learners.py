"""Small networks that learn GINC's text, and then answer its prompts."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from promptflow_icl.files import naming
from promptflow_icl.lab.markov import DELIMITER, Array
from promptflow_icl.progress import progress

_HEADS, _BATCH, _SAVE_EVERY = 4, 8, 100


class Transformer(nn.Module):  # type: ignore[misc]
    """Attention fades with distance (ALiBi), so short training windows serve for long prompts."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            nn.ModuleList(
                [
                    nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)),
                    nn.Linear(width, width),
                    nn.Sequential(
                        nn.LayerNorm(width),
                        nn.Linear(width, 2 * width),
                        nn.ReLU(),
                        nn.Linear(2 * width, width),
                    ),
                ]
            )
            for _ in range(layers)
        )
        self.register_buffer("slopes", 2 / 6 ** torch.arange(_HEADS)[None, :, None, None])

    def forward(self, stream: Any) -> Any:
        places = torch.arange(stream.shape[1], device=stream.device)
        ahead = places - places[:, None]
        bias = (self.slopes * ahead).masked_fill(ahead > 0, -math.inf)
        for project, merge, feed in self.blocks:
            heads = project(stream).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
            read = nn.functional.scaled_dot_product_attention(*heads, attn_mask=bias)
            stream = stream + merge(read.transpose(1, 2).flatten(2))
            stream = stream + feed(stream)
        return stream


class LSTM(nn.LSTM):  # type: ignore[misc]
    def __init__(self, width: int, layers: int) -> None:
        super().__init__(width, width, layers, batch_first=True)

    def forward(self, stream: Any) -> Any:
        return super().forward(stream)[0]


def build(learner: str, vocabulary: int, width: int, layers: int, seed: int) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        body = {"transformer": Transformer, "lstm": LSTM}[learner](width, layers)
        ends = nn.Embedding(vocabulary, width), nn.LayerNorm(width), nn.Linear(width, vocabulary)
    return nn.Sequential(ends[0], body, *ends[1:])


def train(
    network: Any, text: Array, steps: int, window: int, seed: int, checkpoint: Path | None
) -> None:
    """Predict each next token in random windows of the documents. Goes on from the checkpoint."""
    weight = network[0].weight
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), fused=True)
    done = _restore(network, optimizer, checkpoint) if checkpoint and checkpoint.exists() else 0
    windows = np.lib.stride_tricks.sliding_window_view(text, window + 1, axis=1)
    with progress("Training", steps, done=done) as advance:
        for step in range(done, steps):
            # Wider networks take smaller steps. The rate rises briefly, and falls to 0 at the end.
            shape = min(1, (step + 1) / 50, 3 * (1 - step / steps))
            optimizer.param_groups[0]["lr"] = shape * 0.6 / weight.shape[1]
            chosen = np.random.default_rng([seed, step]).integers(
                windows.shape[:2], size=(_BATCH, 2)
            )
            batch = torch.from_numpy(windows[*chosen.T]).to(weight.device, torch.long)
            logits = network(batch[:, :-1]).flatten(0, 1)
            optimizer.zero_grad()
            nn.functional.cross_entropy(logits, batch[:, 1:].flatten()).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimizer.step()
            if checkpoint and ((step + 1) % _SAVE_EVERY == 0 or step + 1 == steps):
                _save(network, optimizer, checkpoint)
            advance(1)


def predict(network: Any, examples: Array) -> Array:
    """The scores of each example's last token. One pass answers every example of a prompt."""
    delimited = np.pad(examples, ((0, 0), (0, 1)), constant_values=DELIMITER)
    tokens = torch.from_numpy(delimited).to(network[0].weight.device, torch.long)
    with torch.inference_mode():
        logits = network(tokens.view(1, -1)).view(*tokens.shape, -1)
    return np.asarray(logits[:, -3].cpu())


def _save(network: Any, optimizer: Any, path: Path) -> None:
    moments = optimizer.state_dict()["state"].items()
    tensors = {f"{n}/{name}": value for n, own in moments for name, value in own.items()}
    tensors |= {name: value.clone() for name, value in network.state_dict().items()}
    with naming(path):
        save_file(tensors, draft := path.with_suffix(".tmp"))
        draft.replace(path)


def _restore(network: Any, optimizer: Any, path: Path) -> int:
    """Gives the number of steps that have been taken."""
    tensors, state = load_file(path), optimizer.state_dict()
    network.load_state_dict({name: tensors.pop(name) for name in network.state_dict()})
    for key, value in tensors.items():
        number, name = key.split("/")
        state["state"].setdefault(int(number), {})[name] = value
    optimizer.load_state_dict(state)
    return int(tensors["0/step"])
