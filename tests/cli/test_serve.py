import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import openai
import pytest

from promptflow_icl.cli.serve import serve
from promptflow_icl.errors import DefinitionError

PROGRAMS = """
import sys, time
import promptflow_icl as icl

@icl.step
def answer(question: str) -> str:
    "Answer."

def stall(text: str) -> str:
    if text == "my-question":
        raise KeyError(text)
    print("stalling", file=sys.stderr, flush=True)
    time.sleep(600)
"""


@contextlib.contextmanager
def serving(*words, **environment):
    """The process, its address, and what it printed at the start."""
    command = [Path(sys.executable).with_name("icl"), "serve", *words, "--port", "0"]
    options = {"stderr": subprocess.PIPE, "text": True, "env": os.environ | environment}
    with subprocess.Popen(command, **options) as process:
        try:
            printed = ""
            while not (url := re.search(r"Serving at (\S+)", printed)):
                line = process.stderr.readline()
                assert line, printed
                printed += line
            yield process, url[1], printed
        finally:
            process.kill()


@pytest.fixture
def programs(tmp_path):
    (tmp_path / "programs.py").write_text(PROGRAMS)
    return tmp_path / "programs.py"


@pytest.fixture
def dead_model():
    """The address of a port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://me:lm-secret@127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def documents(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    (folder / "tea.md").write_text("# Green tea\n\nGreen tea is steeped for three minutes.\n")
    return folder


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_listening_beyond_loopback_needs_a_key(host, programs):
    with pytest.raises(DefinitionError, match="needs a key"):
        serve(f"{programs}:absent", host=host)


def test_a_port_in_use_is_named_before_anything_loads():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(DefinitionError, match=f"Port {port} is in use"):
            serve("absent.py:name", port=port)


@pytest.mark.slow
def test_it_starts_while_the_model_server_is_down_and_says_so(programs, dead_model):
    words = f"{programs}:answer", "--lm", dead_model
    with serving(*words, ICL_SERVE_KEY="own-secret") as (process, url, printed):
        key = {"authorization": "Bearer own-secret"}
        asked = httpx.post(f"{url}/run", json={"question": "my-question"}, headers=key)
        assert (asked.status_code, httpx.get(f"{url}/health").status_code) == (503, 503)
        assert "model server is down" in asked.text and "cannot be reached" in printed
        assert httpx.post(f"{url}/run?key=own-secret", json={}).status_code == 401
        process.terminate()
        assert not re.search("secret|my-question", printed + process.stderr.read() + asked.text)


@pytest.mark.slow
def test_ctrl_c_does_not_wait_for_a_program(programs, dead_model):
    with serving(f"{programs}:stall", "--lm", dead_model) as (process, url, _):
        assert httpx.post(f"{url}/run", json={"text": "my-question"}).status_code == 500
        asked = ThreadPoolExecutor().submit(httpx.post, f"{url}/run", json={"text": ""}, timeout=30)
        logged = "".join(iter(process.stderr.readline, "stalling\n"))
        assert "in stall" in logged and "KeyError" in logged and "my-question" not in logged
        process.send_signal(signal.SIGINT)
        assert (process.wait(20), process.stderr.read()) == (0, "")
        assert asked.result().json()["error"]["code"] == "stopping"


@pytest.mark.slow
def test_the_official_client_is_answered_from_documents_by_vllm(documents, vllm_url):
    with serving(documents, "--lm", vllm_url) as (_, url, _):
        chat = openai.OpenAI(base_url=f"{url}/v1", api_key="none").chat.completions
        asked = {"role": "user", "content": "For how long is green tea steeped?"}
        reply = chat.create(model="ask", messages=[asked])
        chunks = list(chat.create(model="ask", messages=[asked], stream=True))
        assert httpx.get(f"{url}/health", timeout=30).json() == {"status": "ok"}
    assert reply.usage.completion_tokens > 0
    streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    for text, last in [(reply.choices[0].message.content, reply), (streamed, chunks[-1])]:
        assert "three minutes" in text and "[1] tea.md" in text
        assert last.citations[0]["source"] == "tea.md"
