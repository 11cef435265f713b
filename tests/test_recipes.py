"""docs/recipes.md, run on the replies that a 3B model gave: benchmarks/recipes.py records them."""

import json
from pathlib import Path

from benchmarks.recipes import run_page
from promptflow_icl.testing import FakeLM

RECORDED = json.loads((Path(__file__).parent / "recipes-replies.json").read_text("utf-8"))


def test_each_recipe_gives_its_result(capsys):
    replies = [reply["text"] for reply in RECORDED["replies"]]
    lm = FakeLM(replies, calls_tools=RECORDED["calls_tools"])
    spans = run_page(lm)
    printed = capsys.readouterr().out

    assert len(lm.requests) == len(replies)
    assert "2026-03-03 126.00" in printed
    streamed = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    assert "30 days" in "".join(line.get("text", "") for line in streamed)
    assert streamed[-1] == {"sources": ["/a/7"]}
    assert not any("22 days" in prompt or "acme" in prompt for prompt in lm.prompts)
    assert any('Result: "delayed in Rotterdam"' in prompt for prompt in lm.prompts)
    assert "Priya" in printed
    assert "100.0" in printed

    request, step = spans
    assert (request.name, request.parent_span_id) == ("chat fake", step.span_id)
    assert "gen_ai.usage.output_tokens" in [attribute.key for attribute in request.attributes]
    assert "sky" not in str(spans)
