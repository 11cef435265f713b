"""Runs the code of docs/recipes.md on a real model, and records its replies for the quick tests.

python benchmarks/recipes.py SPEC [--record tests/recipes-replies.json]
"""

import argparse
import json
import re
import runpy
import tempfile
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict
from pathlib import Path

import promptflow_icl as icl

PAGE = Path(__file__).parents[1] / "docs" / "recipes.md"


class Recorder:
    def __init__(self, lm: icl.LM) -> None:
        self.info, self.count_tokens, self._lm = lm.info, lm.count_tokens, lm
        self.replies: list[icl.Completion] = []

    def submit(
        self, request: icl.Request, on_text: Callable[[str], None] | None = None, /
    ) -> Future[icl.Reply]:
        future = self._lm.submit(request, on_text)
        self.replies += future.result().completions
        return future


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lm")
    parser.add_argument("--record", type=Path)
    flags = parser.parse_args()
    icl.configure(recorder := Recorder(icl.connect(flags.lm, timeout=1800)))
    with tempfile.TemporaryDirectory() as folder:
        code = "\n\n".join(re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text("utf-8")))
        (script := Path(folder, "recipes.py")).write_text(code, "utf-8")
        runpy.run_path(str(script))
    if flags.record:
        recorded = {
            "model": recorder.info.name,
            "calls_tools": recorder.info.calls_tools,
            "replies": [
                {"text": reply.text, "tool_calls": list(map(asdict, reply.tool_calls))}
                for reply in recorder.replies
            ],
        }
        flags.record.write_text(json.dumps(recorded, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
