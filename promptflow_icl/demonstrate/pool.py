"""The examples that a strategy draws its demonstrations from."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from promptflow_icl.core.mapping import Frame
from promptflow_icl.types import Example

Examples: TypeAlias = Iterable[Example] | Frame


def as_pool(examples: Any) -> tuple[Example, ...]:
    return tuple(examples)
