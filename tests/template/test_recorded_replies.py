"""SmolLM3-3B's real replies to the calls in benchmarks/typed_cases.py, read again.

benchmarks/typed_calls.py recorded them on llama.cpp, with every default and with thinking.
"""

import json
import runpy
from dataclasses import replace
from pathlib import Path

import pytest

import promptflow_icl as icl
from promptflow_icl.template.render import show
from promptflow_icl.testing import FakeLM
from promptflow_icl.types import Completion

RECORDED = json.loads(Path(__file__).with_name("replies-3b.json").read_text("utf-8"))
TYPED_CASES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/typed_cases.py"))
CASES = {case.name: case for case in TYPED_CASES["CASES"]}
CALLS = [("default", name) for name in CASES]
CALLS += [("thinking", name) for name in TYPED_CASES["WITH_THINKING"]]


@pytest.mark.parametrize(("setting", "name"), CALLS)
def test_a_recorded_reply_gives_its_value(setting, name):
    case, recorded = CASES[name], RECORDED[setting][name]
    lm = FakeLM([Completion(**reply) for reply in recorded["replies"]])
    lm.info = replace(lm.info, thinks=setting == "thinking")
    with icl.using(lm):
        run = case.step.run(*case.arguments)
    assert show(run.value) == recorded["value"]
    # "right" is false where the model itself was wrong.
    assert case.is_right(run.value) == recorded["right"]
    assert len(lm.requests) == len(recorded["replies"])
