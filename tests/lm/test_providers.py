"""llama.cpp and Ollama as mocks, for what the small real model of test_conformance cannot show."""

import json
import time

import pytest

from promptflow_icl.errors import LMUnavailable
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import Completion, Message, Prompt, Request, Tool, ToolCall, ToolResult


@pytest.fixture
def ollama(mock):
    def chat(h):
        calls = [{"function": {"name": "add", "arguments": {"a": 1}}}] * ("tools" in h.body)
        message = {"content": "Hi", "thinking": "Hm" * h.body.get("think", 0), "tool_calls": calls}
        h.send({"message": message, "done": True, "prompt_eval_count": 9, "eval_count": 2})

    mock.cards, mock.default = [{"id": "qwen:latest"}, {"id": "qwen:4b"}], chat
    mock.tags = [{"name": card["id"], "digest": f"sha-{card['id']}"} for card in mock.cards]
    mock.routes |= {
        "/api/tags": lambda h: h.send({"models": mock.tags}),
        "/api/show": lambda h: h.send({"capabilities": ["completion", "tools", "thinking"]}),
        "/api/generate": lambda h: h.send({"done": True}),
        "/api/ps": lambda h: h.send({"models": [{"name": "qwen:latest", "context_length": 4096}]}),
    }
    return mock


@pytest.mark.parametrize(("thinking", "thought"), [(None, ""), (True, "Hm")])
def test_ollama_thinks_only_when_asked_and_may_not_cut_a_prompt(ollama, thinking, thought):
    lm = connect(f"{ollama.url}#Qwen", thinking=thinking, extra_body={"top_p": 0.9})
    reply = lm.submit(Request(prompt=Prompt("Capital?"))).result()
    assert reply.completions == (Completion("Hi", thought=thought),)
    assert (lm.provider, lm.info.context, lm.info.thinks) == ("ollama", 4096, bool(thinking))
    assert (ollama.asked[-1]["truncate"], ollama.asked[-1]["options"]["top_p"]) == (False, 0.9)


def test_ollamas_tool_calls_hold_objects(ollama):
    earlier = Message("assistant", "", (ToolCall("x", "add", '{"a": 2}'),))
    turns = (Message("user", "Add."), earlier, Message("user", "", (ToolResult("x", "2"),)))
    lm = connect(f"{ollama.url}#qwen")
    request = Request(prompt=Prompt(messages=turns), tools=(Tool("add", "", {}),))
    [call] = lm.submit(request).result().completions[0].tool_calls
    assert (lm.info.calls_tools, call.name, json.loads(call.arguments)) == (True, "add", {"a": 1})
    _, called, result = ollama.asked[-1]["messages"]
    assert (called["tool_calls"][0]["function"]["arguments"], result["tool_name"]) == (
        {"a": 2},
        "add",
    )


def test_a_model_pulled_again_under_its_name_has_another_identity(ollama):
    lm = connect(f"{ollama.url}#qwen")
    before = lm.identity
    assert lm.identity == before
    ollama.tags[0]["digest"] = "sha-new"
    assert lm.identity != before


def test_llama_cpp_is_not_left_to_answer_for_a_model_that_it_lacks(mock):
    mock.cards = [{"id": "a.gguf", "owned_by": "llamacpp", "meta": {"n_ctx": 512}}]
    mock.routes["/props"] = lambda h: h.send({"total_slots": 2})
    lm = connect(mock.url)
    assert (lm.concurrency, lm.provider, lm.info.context) == (2, "llama.cpp", 512)
    with pytest.raises(LMUnavailable, match=r"no model 'b'\. It serves: a\.gguf"):
        connect(f"{mock.url}#b").info  # noqa: B018


def test_identity_follows_the_files_that_vllm_has_loaded_and_not_the_port(mock, tmp_path):
    def start(server):
        page = f"process_start_time_seconds {time.time() + 0.02}\n"
        server.cards[0]["root"], server.routes["/metrics"] = str(tmp_path), lambda h: h.send(page)
        time.sleep(0.05)

    (tmp_path / "model.safetensors").write_text("old")
    other = type(mock)()
    start(mock)
    start(other)
    lm = connect(mock.url)
    old = lm.identity
    assert connect(other.url).identity == old
    other.stop()
    (tmp_path / "model.safetensors").write_text("new")
    not_yet_loaded = lm.identity
    start(mock)
    assert len({old, not_yet_loaded, lm.identity}) == 3


@pytest.mark.parametrize(
    ("card", "survives_a_restart"),
    [
        ({"root": "org/model"}, True),
        ({"root": "/in/a/container"}, False),
        ({"root": "runs/adapter", "parent": "base"}, False),
        ({"owned_by": "llamacpp"}, False),
    ],
)
def test_files_that_cannot_be_seen_are_trusted_until_a_restart(mock, card, survives_a_restart):
    def start(time):
        props = {"model_path": "model.gguf", "media_marker": f"<{time}>"}
        mock.routes["/props"] = lambda h: h.send(props)
        mock.routes["/metrics"] = lambda h: h.send(f"process_start_time_seconds {time}\n")

    mock.cards[0] |= card
    start(1)
    before = connect(mock.url).identity
    assert connect(mock.url).identity == before
    start(2)
    assert (connect(mock.url).identity == before) == survives_a_restart
