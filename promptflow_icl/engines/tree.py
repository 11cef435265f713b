"""Sequences that begin alike, laid out as one row in which each distinct token stands once.

A mask lets each token see only those before it in its own sequence. So what the sequences share
is computed, stored and fetched from memory once, and nothing is padded.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

# Every token is compared with the other branches' too, before the mask hides them.
_BRANCH_TOKENS = 256


class Tree:
    def __init__(self, sequences: Sequence[Sequence[int]]) -> None:
        # By slot: its token, its position, and the first sequence that holds it.
        self.tokens: list[int] = []
        self.positions: list[int] = []
        self.owners: list[int] = []
        # By sequence: its slots. The first sequence has the first slots, in order.
        self.paths: list[list[int]] = [[] for _ in sequences]
        slots: dict[tuple[int, int], int] = {}
        for owner, (sequence, path) in enumerate(zip(sequences, self.paths, strict=True)):
            slot = -1
            for position, token in enumerate(sequence):
                path.append(slot := slots.setdefault((slot, token), len(slots)))
                if slot == len(self.tokens):
                    self.tokens.append(token)
                    self.positions.append(position)
                    self.owners.append(owner)
        self.holds = np.zeros((len(sequences), len(slots)), bool)
        for row, path in zip(self.holds, self.paths, strict=True):
            row[path] = True

    def visible(self, start: int, end: int) -> Any:
        """For each slot from `start` to `end`, which of the slots up to `end` it sees."""
        return np.tril(self.holds[self.owners[start:end], :end], start)


def common_length(sequences: Sequence[list[int]]) -> int:
    first, last = min(sequences), max(sequences)
    pairs = enumerate(zip(first, last, strict=False))
    return next((place for place, (one, other) in pairs if one != other), len(first))


def families(sequences: Sequence[list[int]]) -> list[list[int]]:
    """The numbers of the sequences, in groups that each make a tree with short branches."""
    groups: list[list[int]] = []
    room, previous = 0, list[int]()
    for number in sorted(range(len(sequences)), key=sequences.__getitem__):
        room -= len(sequences[number]) - common_length([previous, sequences[number]])
        if room < 0 or not groups:
            groups.append([])
            room = _BRANCH_TOKENS
        groups[-1].append(number)
        previous = sequences[number]
    return groups
