"""The formats that are read whole, each within its limits of size, memory and time."""

import contextlib
import errno
import json
import os
import subprocess
import sys
from dataclasses import asdict
from importlib import import_module
from pathlib import Path

from promptflow_icl.documents import ocr
from promptflow_icl.documents.outline import Outline, Section
from promptflow_icl.errors import DataError
from promptflow_icl.files import as_data_error

# Each format is a module of this folder with a function `read(content: bytes) -> Outline`.
MAX_MEGABYTES = {
    "plain_text": 50,
    "markdown": 20,
    "webpage": 20,
    "rst": 2,
    "pdf": 500,
    "picture": 100,
    "word": 200,
    "slides": 500,
    "workbook": 100,
    "epub": 200,
    "mail": 200,
}
MAX_MEMORY_MEGABYTES = 2000
MAX_SECONDS = 300
MAX_SECONDS_WITH_OCR = 3000
# Markup of up to this many bytes can do little harm, and a process costs more than reading it.
_SMALL_BYTES = 200_000
_MARKUP = ("markdown", "webpage", "rst", "mail")


def read_outline(path: Path, kind: str) -> Outline:
    if (size := path.stat().st_size) > MAX_MEGABYTES[kind] * 10**6:
        raise DataError(
            f"too large: {size / 10**6:,.1f} MB, and the limit for this format is "
            f"{MAX_MEGABYTES[kind]} MB. Split it."
        )
    if not size:
        return Outline([])
    if kind == "plain_text" or (size <= _SMALL_BYTES and kind in _MARKUP):
        with as_data_error(path):
            return read_content(path.read_bytes(), kind)
    return _read_in_subprocess(path, kind)


def read_content(content: bytes, kind: str) -> Outline:
    # A format's libraries load only when a file needs them.
    outline: Outline = import_module(f"{__package__}.{kind}").read(content)
    return outline


def _read_in_subprocess(path: Path, kind: str) -> Outline:
    """Then a file that exhausts memory or crashes its parser ends no build."""
    may_need_ocr = kind in ("pdf", "picture", "mail") and ocr.languages()
    limits = MAX_MEMORY_MEGABYTES, MAX_SECONDS_WITH_OCR if may_need_ocr else MAX_SECONDS
    command = [sys.executable, "-P", "-m", __name__, str(path), kind, *map(str, limits)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # Each thread of a numerical library reserves address space, which counts against the limit.
    environment |= {"OMP_THREAD_LIMIT": "1", "OPENBLAS_NUM_THREADS": "1"}
    child = subprocess.run(command, env=environment, input=b"", capture_output=True, check=False)
    if child.returncode in (-2, -9, -15):  # Killed from outside, which says nothing of the file.
        raise OSError(errno.EINTR, "its reader was killed")
    if child.returncode:
        raise DataError(
            "damaged, or too complex to read in {:,} MB and {} seconds. Split it.".format(*limits)
        )
    fields = json.loads(child.stdout)
    if "missing" in fields:
        raise ModuleNotFoundError(name=fields["missing"])
    if "error" in fields:
        raise OSError(*fields["system"]) if fields["system"] else DataError(fields["error"])
    sections = [Section(**part) for part in fields.pop("sections")]
    for section in sections:
        section.code = [(start, end) for start, end in section.code]
    return Outline(sections, **fields)


def _main(path: str, kind: str, megabytes: str, seconds: str) -> None:
    with contextlib.suppress(ImportError, ValueError):  # Windows has no limits; a lower one stays.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (int(seconds), int(seconds) + 60))
        resource.setrlimit(resource.RLIMIT_AS, (int(megabytes) * 10**6,) * 2)
    try:
        with as_data_error(path):
            print(json.dumps(asdict(read_content(Path(path).read_bytes(), kind))))
    except ModuleNotFoundError as error:
        print(json.dumps({"missing": error.name}))
    except DataError as error:
        cause = error.__cause__
        system = cause.args[:2] if isinstance(cause, OSError) and cause.errno else None
        print(json.dumps({"error": str(error), "system": system}))


if __name__ == "__main__":
    _main(*sys.argv[1:])
