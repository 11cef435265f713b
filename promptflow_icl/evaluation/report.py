"""A run as one HTML file that loads nothing from outside."""

import base64
import hashlib
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from promptflow_icl.errors import DataError
from promptflow_icl.evaluation.folder import read_settings
from promptflow_icl.evaluation.result import open_evaluation
from promptflow_icl.files import PathLike, read_text, replacing

_PAGE = Path(__file__).with_name("report.html")
_MARK = '<meta name="generator" content="promptflow_icl">'
_LISTED = ("id", "position", "inputs", "expected", "prediction", "scores", "error")


def write_report(run: PathLike, path: PathLike | None = None) -> Path:
    """Write the report of a run's folder, by default into that folder."""
    folder = Path(run)
    result, target = open_evaluation(folder), Path(path or folder / "report.html")
    if target.suffix.lower() not in (".html", ".htm"):
        raise DataError(f"A report is an HTML file. Give a name that ends in .html, not {target}.")
    page = read_text(_PAGE)
    if target.exists() and _MARK not in read_text(target):
        raise DataError(f"{target} exists and is not a report. Choose another name.")
    [script] = re.findall(r"(?s)<script>(.*)</script>", page)
    allowed = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    head, tail = page.replace("SCRIPT-DIGEST", allowed).split("<!-- data -->")
    rows: list[dict[str, Any]] = []
    with replacing(target) as file:
        file.write(head)
        # A trace stays unparsed until it is opened, so a large report opens at once.
        for number, record in enumerate(result.iter_records()):
            rows.append({"number": number, **{key: record.get(key) for key in _LISTED}})
            file.write(_data(f"trace-{number}", record.get("trace")))
        summary = {
            "name": folder.resolve().name,
            "scores": {name: asdict(score) for name, score in result.scores.items()},
            "failed": result.failed,
            "tokens": result.usage.total_tokens,
            "seconds": result.seconds,
            "settings": read_settings(folder),
            "rows": sorted(rows, key=lambda row: row["position"]),
        }
        file.write(_data("run", summary) + tail)
    return target


def _data(name: str, value: Any) -> str:
    # With no "<" in it, no text can end the element.
    text = json.dumps(value).replace("<", "\\u003c")
    return f'<script type="application/json" id="{name}">{text}</script>\n'
