import json
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from promptflow_icl.errors import DefinitionError, LMError, LMUnavailable, MissingExtra
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import Constraint, ModelInfo, Prompt, Request

# Like vLLM, it does its work in a child process. That one ignores SIGTERM.
FAKE = """
import http.server, json, os, signal, sys
if sys.argv[2] == "broken":
    print("ValueError: why" + "\\nFrame" * 99, flush=True)
    sys.exit(f"Out of memory, with key {os.environ['VLLM_API_KEY']}")
with open(os.environ["RECORD"], "w") as record:
    json.dump([sys.argv[1:], {k: v for k, v in os.environ.items() if k.startswith("VLLM")}], record)
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": [{"id": sys.argv[2]}]}).encode())
    def do_POST(self):
        print("Engine crashed", flush=True)
        os._exit(1)
if os.fork():
    os.wait()
    sys.exit(1)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
http.server.HTTPServer((sys.argv[-3], int(sys.argv[-1])), Handler).serve_forever()
"""


@pytest.fixture
def started(tmp_path, monkeypatch):
    """Puts a fake `vllm` on PATH. Gives a function that reads its arguments and variables."""
    (tmp_path / "vllm").write_text(f"#!{sys.executable}{FAKE}")
    (tmp_path / "vllm").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setitem(sys.modules, "huggingface_hub.utils", None)  # These models are on no hub.
    monkeypatch.setenv("RECORD", str(tmp_path / "record"))
    return lambda: json.loads((tmp_path / "record").read_text())


def stops_listening(port):
    for _ in range(200):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", int(port))):
                return True
        time.sleep(0.1)
    return False


def test_it_serves_on_loopback_with_the_flags_until_closed(started):
    spec = """vllm:org/m -cc '{"a": 1}'"""
    with connect(spec, flags=["--seed", "1"], api_key="k3y", mode="completion") as lm:
        assert lm.info.name == "org/m"
        (*arguments, port), variables = started()
        assert port not in lm.identity
    assert arguments[:6] == ["serve", "org/m", "-cc", '{"a": 1}', "--seed", "1"]
    assert arguments[6:] == ["--host", "127.0.0.1", "--port"]
    assert (variables["VLLM_NO_USAGE_STATS"], variables["VLLM_API_KEY"]) == ("1", "k3y")
    assert stops_listening(port)


@pytest.mark.parametrize("ending", ["pass", "import os; os.kill(os.getpid(), 9)"])
def test_it_never_outlives_its_parent(started, ending):
    code = f"from promptflow_icl.lm.connect import connect; lm = connect('vllm:/'); {ending}"
    command = [sys.executable, "-W", "error", "-c", code]
    assert subprocess.run(command, capture_output=True, text=True).stderr == ""
    assert stops_listening(started()[0][-1])


def test_a_server_that_dies_shows_the_end_of_its_log(started):
    with pytest.raises(LMUnavailable, match=r"Out of memory, with key \*\*\*\n.*status 1") as error:
        connect("vllm:broken", api_key="hunter2")
    assert "ValueError: why" in str(error.value)
    assert str(error.value).count("Frame") == 28


def test_a_server_that_dies_later_shows_its_log_too(started):
    with connect("vllm:m", mode="completion") as lm:
        assert lm.info.name == "m"
        with pytest.raises(LMError, match=r"(?s)vLLM has stopped.*Engine crashed"):
            lm.submit(Request(prompt=Prompt("Hi"))).result()


@pytest.mark.parametrize(
    "spec", ["vllm:m --host=x", "vllm:m --port 1", "vllm:--seed 1", "vllm:m '"]
)
def test_flags_that_cannot_work_are_refused(started, spec):
    with pytest.raises(DefinitionError):
        connect(spec)


def test_a_missing_vllm_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    with pytest.raises(MissingExtra, match=r"\.\[vllm\]"):
        connect("vllm:m")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("vllm"), reason="vllm is not on PATH")
def test_real_vllm_starts_and_a_base_model_is_found_to_be_one():
    with connect("vllm:openai-community/gpt2 --max-model-len 1024", api_key="k3y") as lm:
        assert lm.info == ModelInfo("openai-community/gpt2", "completion", 1024)
        request = Request(prompt=Prompt("1, 2, 3, 4,"), max_tokens=4, stop=(",",))
        assert lm.submit(request).result().completions[0].text == " 5"


@pytest.mark.gpu
@pytest.mark.timeout(1800)
def test_vllm_starts_on_the_gpu_and_holds_a_chat_model_to_a_choice():
    flags = "--max-model-len 1024 --gpu-memory-utilization 0.3 --enforce-eager"
    with connect(f"vllm:HuggingFaceTB/SmolLM2-135M-Instruct {flags}") as lm:
        assert (lm.provider, lm.info.mode, lm.info.context) == ("vllm", "chat", 1024)
        question = Prompt("What is the capital of France?")
        request = Request(prompt=question, constraint=Constraint(choice=("Lyon", "Paris")))
        assert lm.submit(request).result().completions[0].text == "Paris"


HYBRID = "<tool_call>{% if add_generation_prompt %}{% if not enable_thinking %}<think></think>"
HERMES = "--tool-call-parser hermes --enable-auto-tool-choice"


@pytest.mark.parametrize(
    ("template", "flags", "added"),
    [
        (HYBRID, "", f"--reasoning-parser qwen3 {HERMES}"),
        (HYBRID, "--reasoning_parser=mine", HERMES),
        ("{% if add_generation_prompt %}<think>", "", "--reasoning-parser deepseek_r1"),
        ("{{ text.split('<think>') }}{% if add_generation_prompt %}<assistant>", "", ""),
    ],
)
def test_vllm_gets_the_parsers_that_the_template_calls_for(
    started, tmp_path, template, flags, added
):
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    with connect(f"vllm:{tmp_path} {flags}"):
        assert started()[0][2:-4] == [*flags.split(), *added.split()]
