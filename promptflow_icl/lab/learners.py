"""Small networks that learn GINC's text, and then answer its prompts."""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn

from promptflow_icl.engines.hardware import pick_device
from promptflow_icl.files import as_data_error
from promptflow_icl.lab.markov import DELIMITER, Array
from promptflow_icl.progress import progress

_HEADS, _BATCH, _SAVE_EVERY = 4, 8, 100
_DECAY = 0.03


class Block(nn.Module):  # type: ignore[misc]
    """Attention fades with distance (ALiBi), so short training windows serve for long prompts."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        inner = nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        self.feed = nn.Sequential(nn.LayerNorm(width), *inner)

    def forward(self, stream: Any) -> Any:
        heads = self.project(stream).unflatten(-1, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4)
        bias = _fading(stream.shape[1], stream.device)
        read = nn.functional.scaled_dot_product_attention(*heads, attn_mask=bias)
        stream = stream + self.merge(read.transpose(1, 2).flatten(2))
        return stream + self.feed(stream)


@functools.lru_cache(16)
def _fading(length: int, device: Any) -> Any:
    ahead = torch.arange(length) - torch.arange(length)[:, None]
    slopes = 2 / 8 ** torch.arange(_HEADS)[None, :, None, None]
    return (slopes * ahead).masked_fill(ahead > 0, -math.inf).to(device)


class Recurrent(nn.LSTM):  # type: ignore[misc]
    def __init__(self, width: int) -> None:
        super().__init__(width, width, batch_first=True)
        # A quarter of the cells start slow to forget. Without them, no concept outlasts an example.
        slow, gates = (
            torch.empty(width // 4).uniform_(2, 102).log(),
            self.bias_ih_l0.data.view(4, -1),
        )
        gates[0, : len(slow)], gates[1, : len(slow)] = -slow, slow

    def forward(self, stream: Any) -> Any:
        return super().forward(stream)[0]


def build(learner: str, vocabulary: int, width: int, layers: int, seed: int) -> Any:
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        body = nn.Sequential(
            *((Recurrent if learner == "lstm" else Block)(width) for _ in range(layers))
        )
        head = nn.LayerNorm(width), nn.Linear(width, vocabulary)
        return nn.Sequential(nn.Embedding(vocabulary, width), body, *head).to(pick_device(torch))


def train(
    network: Any, text: Array, steps: int, window: int, seed: int, checkpoint: Path | None
) -> None:
    """Predict each next token in random windows of the documents. Goes on from the checkpoint."""
    named, embedding = dict(network.named_parameters()), network[0].weight
    inner = {layer.weight for layer in network[1].modules() if isinstance(layer, nn.Linear)}
    # By name: the weights, and the running means of their gradient and of its square.
    state = {
        name: torch.stack([own.data, 0 * own.data, 0 * own.data]) for name, own in named.items()
    }
    state["steps"] = torch.tensor(0)
    if checkpoint and checkpoint.exists():
        state = load_file(checkpoint, str(embedding.device))
    for name, own in named.items():
        own.data.copy_(state[name][0])
    windows = np.lib.stride_tricks.sliding_window_view(text, window + 1, axis=1)
    with progress("Training", steps, done=int(state["steps"])) as advance:
        for step in range(int(state["steps"]), steps):
            chosen = np.random.default_rng([seed, step]).integers(
                windows.shape[:2], size=(_BATCH, 2)
            )
            batch = torch.from_numpy(windows[*chosen.T]).to(embedding.device, torch.long)
            network.zero_grad()
            nn.functional.cross_entropy(network(batch[:, :-1]).mT, batch[:, 1:]).backward()
            nn.utils.clip_grad_norm_(named.values(), 1.0)
            # Wider networks take smaller steps. The rate rises briefly, and falls to 0 at the end.
            rate = min(1, (step + 1) / 50, 2 * (1 - step / steps)) * 0.6 / embedding.shape[1]
            for name, own in named.items():
                weights, mean, square = state[name]
                mean.lerp_(own.grad, 0.1)
                square.lerp_(own.grad.square(), 0.02)
                change = _orthogonal(mean) if own in inner else mean / (square.sqrt() + 1e-8)
                own.data.copy_(weights.sub_(change + _DECAY * weights, alpha=rate))
            state["steps"] += 1
            if checkpoint and ((step + 1) % _SAVE_EVERY == 0 or step + 1 == steps):
                with as_data_error(checkpoint):
                    save_file(state, draft := checkpoint.with_suffix(".tmp"))
                    draft.replace(checkpoint)
            advance(1)


def _orthogonal(matrix: Any) -> Any:
    """Muon's step: every singular value is brought near one size, by Newton and Schulz's method."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return 0.2 * matrix.shape[1] ** 0.5 * matrix


def predict(network: Any, prompts: Array) -> Array:
    """For prompts of examples, the scores of the last token of each one's last example."""
    delimited = np.pad(prompts, ((0, 0), (0, 0), (0, 1)), constant_values=DELIMITER)
    tokens = torch.from_numpy(delimited).flatten(1)[:, :-2].to(network[0].weight.device, torch.long)
    with torch.no_grad():
        return np.asarray(network(tokens)[:, -1].cpu())
