"""What the embedded engine does to the process that it runs in."""

import subprocess
import sys

import pytest

SCRIPT = """
import logging, os, signal, sys, warnings
import huggingface_hub, peft, torch, transformers
from huggingface_hub import constants
transformers.LlamaForCausalLM  # What the libraries set when they are imported is their own affair.

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM

def settings():
    levels = [logging.getLogger(name).level for name in ("", "transformers", "huggingface_hub")]
    bars = transformers.logging.is_progress_bar_enabled()
    hub = constants.HF_HUB_DISABLE_TELEMETRY
    return dict(os.environ), levels, bars, hub, list(warnings.filters), torch.initial_seed()

@icl.step
def pick(question: str) -> bool: ...

model, out = sys.argv[1:]
before = settings()
train = [icl.Example({"question": "Why?"}, True)]
student = icl.distill(pick, train, out=out, student=model, teacher=FakeLM("yes"), seed=5)
icl.configure(lm=student.lm)
value = pick("Why?")
assert settings() == before, [pair for pair in zip(before, settings()) if pair[0] != pair[1]]

if not os.fork():
    signal.alarm(60)
    os._exit(pick("Why?") != value)
assert os.wait()[1] == 0
"""


@pytest.mark.slow
def test_training_and_calling_are_silent_change_no_setting_and_survive_a_fork(tiny, tmp_path):
    command = [sys.executable, "-c", SCRIPT, tiny("llama")[0], tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
