"""GINC (Xie et al. 2021): text from a mixture of hidden Markov models, and its Bayes predictor."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

Array: TypeAlias = NDArray[Any]

DELIMITER = 0
_PERMUTATIONS = 10
# The chance of a token that no state emits. Without it, an unseen concept has no posterior.
_NOISE = 1e-30


@dataclass(frozen=True)
class Mixture:
    """Concepts over the same hidden states. A state is an (entity, property) pair."""

    vocabulary: int
    properties: int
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
        emits = (self.tokens[:, None] == np.arange(self.vocabulary)).astype(float)
        belief, total = self.starts[:, None], np.zeros((len(self.starts), len(texts)))
        for column in texts.T:
            belief = belief * (emits.T[column] + _NOISE)
            total += np.log(mass := belief.sum(-1))
            belief = belief / mass[..., None] @ self.moves
        return total, belief @ emits


def generate(
    vocabulary: int, seed: int, concepts: int = 10, entities: int = 10, properties: int = 10
) -> Mixture:
    random = np.random.default_rng(seed)

    def transitions(size: int) -> Array:
        shuffles = [random.permutation(np.eye(size)) for _ in range(_PERMUTATIONS)]
        return np.tensordot(softmax((random.random(_PERMUTATIONS) - 0.5) / 0.1), shuffles, 1)

    entity = 0.9 * np.eye(entities) + 0.1 * transitions(entities)
    moves = np.stack([np.kron(entity, transitions(properties)) for _ in range(concepts)])
    starts = softmax((random.random((concepts, entities * properties)) - 0.5) / 10, -1)
    # Drawn last, so that vocabularies of every size share their concepts.
    memory = random.integers(1, vocabulary, (entities, properties))
    memory[:, 0] = DELIMITER
    return Mixture(vocabulary, properties, memory.ravel(), starts, moves)


def draw_prompt(
    mixture: Mixture, concept: int, examples: int, length: int, random: np.random.Generator
) -> tuple[Array, Any]:
    """Examples from one concept, and the likeliest last token of the last.

    They all start at one property, which is not the delimiter's, and at any entity.
    """
    states = np.arange(len(mixture.tokens))
    start = states % mixture.properties == random.integers(1, mixture.properties)
    task = replace(mixture[concept : concept + 1], starts=start[None] / start.sum())
    texts = task.sample(np.zeros(examples, int), length, random)
    return texts, task.forward(texts[-1:, :-1])[1].argmax()


def bayes(mixture: Mixture, prompts: Array) -> tuple[Array, Array]:
    """For each prompt: the odds of its last example's last token, and the posterior over concepts
    that the examples before that one give."""
    count, examples, length = prompts.shape
    shown, _ = mixture.forward(prompts[:, :-1].reshape(-1, length))
    asked, odds = mixture.forward(prompts[:, -1, :-1])
    evidence = shown.reshape(len(shown), count, examples - 1).sum(-1).T
    return np.einsum("pc,cpt->pt", softmax(evidence + asked.T, -1), odds), softmax(evidence, -1)
