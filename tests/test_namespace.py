import json
import subprocess
import sys

import pytest

import promptflow_icl as icl


def test_every_public_name_can_be_had():
    assert {"step", "Index", "testing"} <= set(icl.__all__) <= set(dir(icl))
    assert all(getattr(icl, name) is not None for name in icl.__all__)
    with pytest.raises(AttributeError, match="stpe"):
        _ = icl.stpe


def test_a_saved_setting_adds_a_strategy_that_the_process_never_named(tmp_path):
    pool = [{"inputs": {"question": "Who?"}, "output": "Ada"}]
    saved = {"signature": "(question: str) -> str", "pools": {"few_shot": pool}}
    steps = {"ask": saved | {"settings": {"few_shot": {"k": 4}}}}
    document = {"format": "promptflow_icl program", "version": 1, "program": "ask", "steps": steps}
    (path := tmp_path / "ask.json").write_text(json.dumps(document))
    script = """
import sys
import promptflow_icl as icl

@icl.step
def ask(question: str) -> str: ...

with icl.using(icl.testing.FakeLM("")):
    print(ask.load(sys.argv[1]).prompt("Why?"))
"""
    assert "Ada" in subprocess.check_output([sys.executable, "-c", script, path], text=True)
