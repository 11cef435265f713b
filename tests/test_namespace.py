import subprocess
import sys

import pytest

import promptflow_icl as icl


def test_every_public_name_can_be_had():
    assert {"step", "Index", "testing"} <= set(icl.__all__) <= set(dir(icl))
    assert all(getattr(icl, name) is not None for name in icl.__all__)
    with pytest.raises(AttributeError, match="stpe"):
        _ = icl.stpe


def test_a_saved_setting_adds_a_strategy_that_the_process_never_named():
    script = """
import promptflow_icl as icl
from promptflow_icl.core.tunable import retuned

@icl.step
def ask(question: str) -> str: ...

print(retuned(ask, {"few_shot": {"k": 4}}).body.edits[0].name)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "few_shot\n"
