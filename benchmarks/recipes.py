"""Runs the code of docs/recipes.md on a real model, and records its replies for the quick tests.

python benchmarks/recipes.py SPEC [--record tests/recipes-replies.json]
"""

import argparse
import json
import os
import re
import runpy
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from unittest import mock

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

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


@contextmanager
def collector() -> Iterator[tuple[str, list[Any]]]:
    """The address of an OpenTelemetry collector on loopback, and the spans that it has got."""
    spans: list[Any] = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = self.rfile.read(int(self.headers["content-length"]))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", spans
        finally:
            server.shutdown()


def run_page(lm: icl.LM) -> list[Any]:
    """Run every recipe, and give the spans that the last one exported."""
    code = "\n\n".join(re.findall(r"(?s)```python\n(.*?)```", PAGE.read_text("utf-8")))
    with tempfile.TemporaryDirectory() as folder, collector() as (url, spans):
        (script := Path(folder, "recipes.py")).write_text(code, "utf-8")
        icl.configure(lm)
        try:
            with mock.patch.dict(os.environ, OTEL_EXPORTER_OTLP_ENDPOINT=url):
                runpy.run_path(str(script))
        finally:
            icl.configure(None)
            icl.instrument(enabled=False)
    return spans


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lm")
    parser.add_argument("--record", type=Path)
    flags = parser.parse_args()
    spans = run_page(recorder := Recorder(icl.connect(flags.lm, timeout=1800)))
    print("The collector got:", ", ".join(span.name for span in spans))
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
