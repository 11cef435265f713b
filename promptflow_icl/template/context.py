"""What validators find in pydantic's `info.context`."""

from collections.abc import Mapping, Sequence
from typing import Any

from promptflow_icl.types import Passage


class ValidationContext(dict[str, Any]):
    """The inputs by parameter name, as the prompt showed them."""

    def __init__(
        self, inputs: Mapping[str, Any], passages: Sequence[Passage], *, is_reply: bool
    ) -> None:
        super().__init__(inputs)
        # In the order in which the prompt numbers them.
        self.passages = passages
        # False for a demonstration, which may lack the passages that its output came from.
        self.is_reply = is_reply
