"""The folder of a search or a distillation. Its replies only grow, and no result is overwritten."""

import itertools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from promptflow_icl.errors import DataError
from promptflow_icl.evaluation.folder import EARLIER, MANIFEST, REPLIES, claimed, read_manifest
from promptflow_icl.files import as_data_error


@contextmanager
def reply_log(folder: Path, kind: str, program: str) -> Iterator[Path]:
    """Be the one writer of a folder that is empty, or holds earlier work on the same program."""
    earlier = read_manifest(folder, kind) if (folder / MANIFEST).exists() else None
    if earlier and earlier.program != program:
        raise DataError(
            f"{folder} holds work on '{earlier.program}', and this is '{program}'. "
            "Choose another folder."
        )
    with claimed(folder, kind, earlier.settings if earlier else {"program": program}):
        yield folder / REPLIES


@contextmanager
def keeping_earlier(path: Path) -> Iterator[Path]:
    """Give a place to write a file or folder. It then replaces `path`, which is set aside."""
    yield (draft := path.with_name(f".{path.name}.new"))
    with as_data_error(path):
        if path.exists() and not (path.is_file() and path.read_bytes() == draft.read_bytes()):
            places = (path.parent / EARLIER / str(n) / path.name for n in itertools.count(1))
            place = next(place for place in places if not place.exists())
            place.parent.mkdir(parents=True, exist_ok=True)
            path.rename(place)
            draft.replace(path)
            warnings.warn(f"{path} has changed. The earlier one is now {place}.", stacklevel=4)
        else:
            draft.replace(path)
