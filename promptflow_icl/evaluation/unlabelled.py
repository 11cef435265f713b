"""Examples from a file with no output column, which serve only metrics that read none."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from promptflow_icl.datasets.columns import Row, refuse_unlabelled
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.types import Example


class NoExpectedOutput(DataError, DefinitionError):
    """The file is at fault, and as with a bad definition, every other example would fail too."""


class _Absent:
    """Stands for the expected output, and notes any use of it."""

    used = False

    def _use(self, *_: object) -> NoReturn:
        self.used = True
        raise TypeError("The example has no expected output.")

    __eq__ = __ne__ = __hash__ = __bool__ = __repr__ = __getattr__ = __getitem__ = _use
    __len__ = __float__ = __int__ = __lt__ = __gt__ = __le__ = __ge__ = __sub__ = __rsub__ = _use


def is_unlabelled(example: Example) -> bool:
    return isinstance(example, Row) and bool(example.unlabelled)


@contextmanager
def expected_output(example: Example) -> Iterator[Any]:
    """What to give a metric. If there is no output and the block uses it, the file is refused."""
    if not is_unlabelled(example):
        yield example.output
        return
    absent = _Absent()
    try:
        yield absent
    except TypeError as error:
        # `expected in prediction` fails on the type alone, before any of the methods is called.
        absent.used |= _Absent.__name__ in str(error)
        raise
    finally:
        if absent.used:
            try:
                refuse_unlabelled(example)
            except DataError as error:
                raise NoExpectedOutput(str(error)) from None
