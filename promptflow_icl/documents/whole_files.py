"""The formats that are read whole, each within its limits of size, memory and time."""

import contextlib
import errno
import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from promptflow_icl.documents.outline import Outline, Section
from promptflow_icl.errors import DataError
from promptflow_icl.files import naming, read_text

MAX_MEGABYTES = {"text": 50, "html": 20, "markdown": 20, "rst": 2, "docx": 200, "pdf": 500}
MAX_MEMORY_MEGABYTES = 2000
MAX_SECONDS = 300
# Markup of up to this many bytes can do little harm, and a process costs more than reading it.
_SMALL = 200_000


def read_outline(path: Path, kind: str) -> Outline:
    if (size := path.stat().st_size) > MAX_MEGABYTES[kind] * 10**6:
        raise DataError(
            f"too large: {size / 10**6:,.1f} MB, and the limit for this format is "
            f"{MAX_MEGABYTES[kind]} MB. Split it."
        )
    read = _reader(kind)
    if kind == "text" or (size <= _SMALL and kind not in ("pdf", "docx")):
        return read(path)
    return _read_apart(path, kind) if size else Outline([])


def _reader(kind: str) -> Callable[[Path], Outline]:
    # Each format's libraries load only when a file needs them.
    if kind in ("pdf", "docx"):
        from promptflow_icl.documents import office

        return office.read_pdf if kind == "pdf" else office.read_docx
    if kind == "html":
        from promptflow_icl.documents.webpage import read_page

        return read_page
    if kind == "text":
        return lambda path: Outline([Section(text=_text(path).strip("\n"))])
    from promptflow_icl.documents import markup

    return lambda path: (markup.read_rst if kind == "rst" else markup.read_markdown)(_text(path))


def _text(path: Path) -> str:
    text = read_text(path)
    if text.count("\0") > len(text) / 10:
        raise DataError("not UTF-8 text: it is full of zero bytes. Save it as UTF-8.")
    return "\n".join(line.rstrip() for line in text.replace("\0", " ").split("\n"))


def _read_apart(path: Path, kind: str) -> Outline:
    """In a process of its own, so that a file that swells or crashes its parser ends no build."""
    limits = MAX_MEMORY_MEGABYTES, MAX_SECONDS
    command = [sys.executable, "-P", "-m", __name__, str(path), kind, *map(str, limits)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run(command, env=environment, input=b"", capture_output=True, check=False)
    if child.returncode in (-2, -9, -15):  # Killed from outside, which says nothing of the file.
        raise OSError(errno.EINTR, "its reader was killed")
    if child.returncode:
        raise DataError(
            "damaged, or too complex to read in {:,} MB and {} seconds. Split it.".format(*limits)
        )
    fields = json.loads(child.stdout)
    if "error" in fields:
        raise OSError(*fields["system"]) if fields["system"] else DataError(fields["error"])
    return Outline(**fields | {"sections": [Section(**part) for part in fields["sections"]]})


def _main(path: str, kind: str, megabytes: str, seconds: str) -> None:
    read = _reader(kind)
    with contextlib.suppress(ImportError, ValueError):  # Windows has no limits; a lower one stays.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (int(seconds), int(seconds) + 60))
        resource.setrlimit(resource.RLIMIT_AS, (int(megabytes) * 10**6,) * 2)
    try:
        with naming(path):
            print(json.dumps(asdict(read(Path(path)))))
    except DataError as error:
        cause = error.__cause__
        system = cause.args[:2] if isinstance(cause, OSError) and cause.errno else None
        print(json.dumps({"error": str(error), "system": system}))


if __name__ == "__main__":
    _main(*sys.argv[1:])
