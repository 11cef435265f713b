"""After an overflow, the model's `info` and `count_tokens` tell the caller how to fit."""

import pytest

import promptflow_icl as icl
from promptflow_icl.errors import ContextOverflow
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import Message, Prompt, Request
from tests.helpers import ask


def chat(*lengths):
    roles = ["user", "assistant"] * len(lengths)
    return Prompt(
        messages=tuple(Message(r, "word " * n) for r, n in zip(roles, lengths, strict=False))
    )


def send(lm, prompt, **settings):
    return lm.submit(Request(prompt=prompt, **settings)).result()


def words(turns):
    return sum(len(turn["content"].split()) for turn in turns)


def forgetful(context):
    """Drops the oldest turns, and then the start of the last, and says nothing of it."""

    def answer(h):
        turns = h.body["messages"]
        system, rest = (
            [t for t in turns if t["role"] == "system"],
            [t for t in turns if t["role"] != "system"],
        )
        while words(system + rest) > context and rest[1:]:
            rest = rest[1:]
        h.say(
            "Paris" if words(turns) <= context else "Lyon", read=min(words(system + rest), context)
        )

    return answer


@pytest.fixture
def host(mock):
    mock.be_unfamiliar()
    mock.default = mock.probe = forgetful(2048)
    return mock


@pytest.mark.parametrize("prompt", [chat(2100), chat(9000), chat(1500, 10, 1500), chat(5000, 5, 9)])
def test_a_prompt_that_was_cut_in_silence_is_an_overflow(host, prompt):
    lm = connect(host.url)
    with pytest.raises(ContextOverflow, match="read only"):
        send(lm, prompt)
    assert lm.count_tokens(prompt) > lm.info.context == 2048


def test_a_step_then_fits_its_demonstrations_and_asks_again(host):
    demos = [icl.Example({"question": f"{n} " + "word " * 300}, "Rome") for n in range(12)]
    with icl.using(connect(host.url)):
        assert icl.few_shot(demos)(ask)("Capital?") == "Paris"


def test_a_prompt_of_few_tokens_for_its_length_is_checked_once(host):
    lm, prompt = connect(host.url), Prompt(messages=(Message("user", "internationally " * 500),))
    assert [send(lm, prompt).completions[0].text for _ in range(3)] == ["Paris"] * 3
    assert [body["max_tokens"] for body in host.asked] == [256, 1, 256, 256]


def test_a_refusal_that_states_the_context_teaches_it(host):
    host.default = lambda h: h.refuse("This model's maximum context length is 8,192 tokens.")
    lm = connect(host.url)
    with pytest.raises(ContextOverflow):
        send(lm, chat(9000))
    assert (lm.info.context, lm.count_tokens(chat(100))) == (8192, 107)


def test_a_refusal_of_what_seemed_to_fit_raises_the_estimates(host):
    host.cards[0]["context_length"] = 1000
    host.default = lambda h: h.refuse("the input length exceeds the context length")
    lm = connect(host.url)
    assert lm.count_tokens(chat(700)) < 1000
    with pytest.raises(ContextOverflow):
        send(lm, chat(700))
    assert lm.count_tokens(chat(700)) > 1000 > lm.count_tokens(chat(500))


def test_max_tokens_is_cut_to_the_room_left_where_a_server_insists(mock):
    def strict(h):
        fits = 42 + h.body["max_tokens"] <= 2000
        h.say("Paris") if fits else h.refuse("This model's maximum context length is 2000 tokens")

    mock.cards[0]["max_model_len"], mock.default = 2000, strict
    lm = connect(mock.url)
    for _ in range(2):
        send(lm, chat(1), max_tokens=4096)
    assert [body["max_tokens"] for body in mock.asked] == [2000, 1958, 1958]
