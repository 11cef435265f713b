"""GINC (Xie et al. 2021): text from a mixture of hidden Markov models, and its Bayes predictor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

DELIMITER = 0
_PERMUTATIONS = 10
# The chance of a token that no state emits. Without it, an unseen concept has no posterior.
_NOISE = 1e-30


@dataclass(frozen=True)
class Mixture:
    """Concepts over the same hidden states. A state is an (entity, property) pair."""

    vocabulary: int
    # By state, its token; by concept and state, the start; by concept and two states, the move.
    tokens: Array
    starts: Array
    moves: Array

    def __getitem__(self, concepts: slice) -> "Mixture":
        return replace(self, starts=self.starts[concepts], moves=self.moves[concepts])

    def scrambled(self) -> "Mixture":
        """The same tokens, with every move as likely as any other."""
        return replace(self, moves=np.full_like(self.moves, 1 / len(self.tokens)))

    def sample(self, concepts: Array, length: int, random: np.random.Generator) -> Array:
        """A row of tokens for each of the concepts given."""
        written = np.empty((len(concepts), length), np.int16)
        bounds, moves = self.starts.cumsum(-1)[concepts], self.moves.cumsum(-1)
        for place in range(length):
            states = (bounds > random.random((len(concepts), 1)) * bounds[:, -1:]).argmax(-1)
            written[:, place], bounds = self.tokens[states], moves[concepts, states]
        return written

    def forward(self, texts: Array) -> tuple[Array, Array]:
        """Under each concept, each text's log-likelihood and the odds of its next token."""
        emits = np.eye(self.vocabulary)[self.tokens]
        belief, total = self.starts[:, None], np.zeros((len(self.starts), len(texts)))
        for column in texts.T:
            belief = belief * (emits.T[column] + _NOISE)
            total += np.log(mass := belief.sum(-1))
            belief = belief / mass[..., None] @ self.moves
        return total, belief @ emits


@dataclass(frozen=True)
class Prompts:
    """Each prompt is a row of examples from one concept. Any of them can be the question."""

    concepts: Array
    # By prompt, example and place.
    examples: Array
    # By prompt and example: its likeliest last token under the true concept.
    labels: Array


def generate(
    vocabulary: int, seed: int, concepts: int = 10, entities: int = 10, properties: int = 10
) -> Mixture:
    random = np.random.default_rng(seed)

    def transitions(size: int) -> Array:
        shuffles = [random.permutation(np.eye(size)) for _ in range(_PERMUTATIONS)]
        return np.tensordot(_softmax((random.random(_PERMUTATIONS) - 0.5) / 0.1), shuffles, 1)

    entity = 0.9 * np.eye(entities) + 0.1 * transitions(entities)
    moves = np.stack([np.kron(entity, transitions(properties)) for _ in range(concepts)])
    starts = _softmax((random.random((concepts, entities * properties)) - 0.5) / 10)
    # Drawn last, so that vocabularies of every size share their concepts.
    memory = random.integers(1, vocabulary, (entities, properties))
    memory[:, 0] = DELIMITER
    return Mixture(vocabulary, memory.ravel(), starts, moves)


def draw_prompts(mixture: Mixture, count: int, examples: int, length: int, seed: int) -> Prompts:
    concepts = np.arange(count) % len(mixture.starts)
    random = np.random.default_rng([seed, length])
    texts = mixture.sample(concepts.repeat(examples), length, random).reshape(count, examples, -1)
    labels = [
        mixture[concept : concept + 1].forward(own[:, :-1])[1][0].argmax(-1)
        for concept, own in zip(concepts, texts, strict=True)
    ]
    return Prompts(concepts, texts, np.stack(labels))


def bayes(mixture: Mixture, examples: Array) -> tuple[Array, Array]:
    """For each example of one prompt, given those before it: the odds of its last token, and the
    posterior over concepts before any of it is read."""
    whole, _ = mixture.forward(examples)
    asked, odds = mixture.forward(examples[:, :-1])
    earlier = (whole.cumsum(-1) - whole).T
    return np.einsum("ec,cet->et", _softmax(earlier + asked.T), odds), _softmax(earlier)


def _softmax(scores: Array | Sequence[float]) -> Array:
    odds: Array = np.exp(scores - np.max(scores, -1, keepdims=True))
    odds /= odds.sum(-1, keepdims=True)
    return odds
