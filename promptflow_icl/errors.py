"""Every error that the package raises on purpose.

Error
├── DefinitionError     a step, template or stack of strategies that cannot work
├── DataError           a file, folder or value that cannot be used
│   └── IndexUnusable   an index is damaged, or its documents are gone
├── MissingExtra        a dependency that is not installed
├── ParseError          the model's reply is not a value of the output type
├── Cancelled           the caller gave up
└── LMError             the model or its server failed
    ├── LMUnavailable   ... and no other call would fare better
    └── ContextOverflow
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Error(Exception):
    """The base of all errors from this package."""

    # From `Step.map`: each row's value or error, so that one bad row loses no other.
    results: list[Any] | None = None
    # From a call of a step: its Trace so far.
    trace: Any = None


class DefinitionError(Error):
    """A step, a template, an option or a stack of strategies cannot work as written."""


class DataError(Error):
    """A data file, an index or a saved program is missing, malformed or past a limit."""


class IndexUnusable(DataError):
    """An index is damaged, or its documents are gone. No question is at fault."""


class MissingExtra(Error):
    """The feature needs an extra that is not installed."""


class ParseError(Error):
    """The model's reply is not a value of the step's output type."""


class Cancelled(Error):
    """The call was cancelled before it ended."""


class LMError(Error):
    """The model or its server failed."""


class LMUnavailable(LMError):
    """There is no model to call: none is set, it cannot be loaded or reached, or the key is bad."""


class ContextOverflow(LMError):
    """The prompt does not fit the model's context."""


# In a run over many inputs, these would fail every other one too.
FATAL = (LMUnavailable, MissingExtra, DefinitionError, Cancelled)


@contextmanager
def needs_extra(feature: str, extra: str = "cpu") -> Iterator[None]:
    """Turn a failed import inside the block into an error that gives the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(feature, extra, error.name) from error


def missing_extra(feature: str, extra: str, lacking: str | None) -> MissingExtra:
    return MissingExtra(
        f"{feature} needs the '{extra}' extra ({lacking} is not installed). "
        f'In a clone of promptflow_icl, run: pip install ".[{extra}]"'
    )
