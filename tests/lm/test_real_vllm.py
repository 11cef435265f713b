"""The client against a real vLLM that serves SmolLM2-135M-Instruct with a context of 4,096."""

import json
import re
import threading

import pytest

from promptflow_icl.errors import ContextOverflow, LMUnavailable
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import Completion, Constraint, Message, ModelInfo, Prompt, Request

pytestmark = pytest.mark.slow

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = Message("user", "What is the capital of France?")
CHAT = Prompt(messages=(QUESTION,))
COUNTING = Prompt("1, 2, 3, 4,")


@pytest.fixture(scope="module")
def chat(vllm_url):
    with connect(vllm_url) as lm:
        yield lm


@pytest.fixture(scope="module")
def base(vllm_url):
    with connect(f"{vllm_url}/v1", mode="completion") as lm:
        yield lm


def ask(lm, prompt, on_text=None, **settings):
    return lm.submit(Request(prompt=prompt, **{"max_tokens": 6, **settings}), on_text).result()


def test_the_model_is_discovered(chat):
    assert chat.info == ModelInfo(NAME, "chat", 4096)


def test_an_unknown_model_lists_the_served_one(vllm_url):
    with pytest.raises(LMUnavailable, match=f"does not exist.*{NAME}"):
        ask(connect(vllm_url, model="nope"), CHAT)


def test_an_assistant_turn_is_continued_streamed_and_counted(chat):
    prompt = Prompt(messages=(QUESTION, Message("assistant", "The capital of France is")))
    pieces = []
    reply = ask(chat, prompt, pieces.append, stop=(".",))
    assert "".join(pieces) == reply.completions[0].text == " Paris"
    assert reply.usage.prompt_tokens == chat.count_tokens(prompt)


def test_completions_take_many_stops_and_greedy_n(base):
    pieces = []
    reply = ask(base, COUNTING, pieces.append, n=2, stop=("a", "b", "c", "d", "", ","))
    assert reply.completions == (Completion(" 5"),) * 2
    assert "".join(pieces) == " 5"
    assert ask(base, COUNTING, max_tokens=2).completions == (Completion(" 5", cut=True),)


def test_sample_i_has_seed_plus_i(base):
    prompt = Prompt("Once upon a time, a")
    three = ask(base, prompt, lambda _: None, n=3, temperature=1, seed=7, max_tokens=3).completions
    assert len(set(three)) == 3
    assert ask(base, prompt, temperature=1, seed=9, max_tokens=3).completions == three[2:]


def test_constraints_hold(chat):
    def held(**shape):
        return ask(chat, CHAT, constraint=Constraint(**shape), max_tokens=30).completions[0].text

    assert held(choice=("red", "blue")) in ("red", "blue")
    assert re.fullmatch("[0-9]{3}", held(regex="[0-9]{3}"))
    assert json.loads(held(json={"enum": [[1, 2]]})) == [1, 2]


def test_a_prompt_past_or_at_the_context_overflows(chat, base):
    with pytest.raises(ContextOverflow):
        ask(chat, Prompt(" a" * 5000))
    assert base.count_tokens(Prompt(" a" * 4096)) == 4096
    with pytest.raises(ContextOverflow):
        ask(base, Prompt(" a" * 4096))


def test_a_special_token_is_read_as_text(base):
    assert base.count_tokens(Prompt("<|im_end|>")) > 4


def test_a_cancelled_stream_frees_its_slot(vllm_url):
    lm, begun = connect(vllm_url, mode="completion", concurrency=1), threading.Event()
    future = lm.submit(Request(prompt=COUNTING, max_tokens=4000), lambda _: begun.set())
    assert begun.wait(120)
    assert future.cancel()
    assert ask(lm, COUNTING, max_tokens=2).completions[0].text == " 5"


def test_a_model_with_no_switch_is_not_taken_to_think(vllm_url):
    with connect(vllm_url, thinking=True) as lm:
        assert not lm.info.thinks
        assert ask(lm, CHAT, max_tokens=1).completions == (Completion("The", cut=True),)


def test_more_than_twenty_labels_of_one_token_take_one_pass(base):
    letters = tuple("ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    reply = ask(base, Prompt("A, B, C,"), candidates=letters)
    assert max(reply.completions, key=lambda each: each.logprobs).text == "D"
    assert (reply.usage.requests, reply.usage.prompt_tokens) == (1, 6)
