"""The examples that a strategy draws its demonstrations from."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from promptflow_icl.core.mapping import Frame
from promptflow_icl.files import PathLike
from promptflow_icl.types import Example

Examples: TypeAlias = Iterable[Example] | Frame | PathLike


def as_pool(examples: Any) -> tuple[Example, ...]:
    if isinstance(examples, list | tuple):
        return tuple(examples)
    # Its readers are slow to import.
    from promptflow_icl.datasets.examples import as_examples

    return tuple(as_examples(examples))
