"""Writes a page: the template, with its styles, its scripts and its data inside."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from string import Template
from typing import Any

from promptflow_icl.errors import DataError
from promptflow_icl.files import as_data_error, read_text, replacing

_HERE = Path(__file__).parent
_SCRIPTS = ("elements", "trace", "labels", "rows", "plot", "main")
_MARK = b'<meta name="generator" content="promptflow_icl">'
_MARK_WITHIN_BYTES = 2000


@contextmanager
def writing_page(target: Path) -> Iterator[Callable[[str, Any], None]]:
    """Give the function that adds some data under a name. The script starts from that of "page".

    The browser parses each piece only when it is asked for, so a large report opens at once.
    """
    _check_replaceable(target)
    script = "\n".join(read_text(_HERE / f"{name}.js") for name in _SCRIPTS)
    page = Template(read_text(_HERE / "page.html")).substitute(
        style=read_text(_HERE / "page.css"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    head, tail = page.split("<!-- data -->")
    with replacing(target) as file:

        def add(name: str, value: Any) -> None:
            # With no "<" in it, no text can end the element.
            text = json.dumps(value).replace("<", "\\u003c")
            file.write(f'<script type="application/json" id="{name}">{text}</script>\n')

        file.write(head)
        yield add
        file.write(tail)


def _check_replaceable(target: Path) -> None:
    if target.suffix.lower() not in (".html", ".htm"):
        raise DataError(f"A report is an HTML file. Give a name that ends in .html, not {target}.")
    if target.exists():
        with as_data_error(target), target.open("rb") as file:
            if _MARK not in file.read(_MARK_WITHIN_BYTES):
                raise DataError(f"{target} exists and is not a report. Choose another name.")
