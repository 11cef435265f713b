"""A score that says why."""

from typing import TYPE_CHECKING, Self, SupportsFloat


class Feedback(float):
    """What a metric may return: a score from 0 to 1, with words on what was wrong.

    It is a float, so it can be summed and compared like any other score.
    """

    text: str

    def __new__(cls, score: SupportsFloat, text: str = "") -> Self:
        if isinstance(score, str) or not isinstance(text, str):
            raise TypeError("Feedback takes a number and then a text: Feedback(0.5, 'Too long.').")
        feedback = super().__new__(cls, score)
        feedback.text = text
        return feedback

    @property
    def score(self) -> float:
        return float(self)

    def __repr__(self) -> str:
        return f"Feedback({self.score!r}, {self.text!r})"

    def __str__(self) -> str:
        return str(self.score)

    if TYPE_CHECKING:
        # Without it, mypy --strict rejects `exact_match(a, b) == 1` as never true.
        def __eq__(self, other: object) -> bool: ...
