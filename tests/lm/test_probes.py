"""What the client finds out about a server, and what it then does about thoughts."""

import json
import threading

import pytest

from promptflow_icl.errors import LMError
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import Completion, Constraint, Message, Prompt, Request, Tool

SYSTEM, USER = Message("system", "Answer."), Message("user", "Capital?")
QUESTION = Prompt(messages=(SYSTEM, USER))
BEGUN = Prompt(messages=(SYSTEM, USER, Message("assistant", "It is")))


def ask(lm, on_text=None, prompt=QUESTION, **settings):
    return lm.submit(Request(prompt=prompt, **settings), on_text).result()


def plain(body):
    text = "".join(f"<{turn['role']}>{turn['content']}</>" for turn in body["messages"])
    return text.removesuffix("</>") if body.get("continue_final_message") else f"{text}<assistant>"


def switchable(body):
    thinks = body.get("chat_template_kwargs", {}).get("enable_thinking", True)
    return f"(thinks: {thinks}){plain(body)}"


def always_thinking(body):
    return plain(body) + ("" if body.get("continue_final_message") else "<think>\n")


def test_callers_share_one_probe_however_slow_it_is(mock):
    release = threading.Event()
    mock.show_template(plain)
    mock.probe = lambda h: (release.wait(10), h.say("Hi"))
    lm = connect(mock.url, timeout=5)
    futures = [lm.submit(Request(prompt=QUESTION)) for _ in range(8)]
    threading.Timer(1.3, release.set).start()
    assert [future.result().completions[0].text for future in futures] == ["Paris"] * 8
    assert [body["max_tokens"] for body in mock.probed] == [16]


def test_a_switch_is_turned_off_at_no_cost_to_the_model(mock):
    mock.show_template(switchable)
    lm = connect(mock.url, extra_body={"chat_template_kwargs": {"x": 1}})
    ask(lm)
    [body] = mock.asked
    assert body["chat_template_kwargs"] == {"enable_thinking": False, "thinking": False, "x": 1}
    assert (body["max_tokens"], body["temperature"], mock.probed) == (256, 0, [])
    assert (lm.info.thinks, lm.info.continues, lm.info.calls_tools) == (False, True, False)


@pytest.mark.parametrize(
    "option",
    [{"thinking": True}, {"extra_body": {"chat_template_kwargs": {"enable_thinking": True}}}],
)
def test_a_model_that_thinks_has_room_its_own_sampling_and_no_stops(mock, option):
    mock.show_template(switchable)
    mock.default = lambda h: h.say("<think>Lyon. No.</think>\n\nParis. Yes")
    lm = connect(mock.url, **option)
    assert ask(lm, stop=(".",)).completions == (Completion("Paris", thought="Lyon. No."),)
    ask(lm, prompt=BEGUN)
    fresh, continued = mock.asked
    assert (lm.info.thinks, fresh["max_tokens"]) == (True, 256 + 4096)
    assert fresh.keys().isdisjoint({"temperature", "top_p", "top_k", "stop"})
    assert continued["chat_template_kwargs"]["enable_thinking"] is False


def may_skip_thinking(body):
    """As SmolLM3's and Qwen3's templates do, it turns thinking off with an empty thought."""
    text, thinks = plain(body), body["chat_template_kwargs"]["enable_thinking"]
    return text if thinks and "/no_think" not in text else f"{text}<think>\n\n</think>\n"


class TestAModelThatMaySkipItsThought:
    OPENED = "<system>Answer.</><user>Capital?</><assistant><think>\n"

    @pytest.fixture
    def lm(self, mock):
        mock.show_template(may_skip_thinking)
        return connect(mock.url, thinking=True)

    def test_has_it_opened_and_none_of_it_is_streamed(self, mock, lm):
        mock.default, pieces = lambda h: h.stream("Hm", ".\n", "</think>", "\n", "Pa", "ris"), []
        reply = ask(lm, pieces.append, stop=("\n",))
        assert reply.completions == (Completion("Paris", thought="Hm."),)
        assert pieces == ["Pa", "ris"]
        assert [body["prompt"] for body in mock.asked] == [self.OPENED]

    def test_thinks_in_every_sample(self, mock, lm):
        mock.default = lambda h: h.say("Hm.</think>Paris", "Well.</think>Lyon")
        samples = ask(lm, n=2, temperature=0.7).completions
        assert samples == (Completion("Paris", thought="Hm."), Completion("Lyon", thought="Well."))

    def test_a_thought_that_is_never_closed_is_no_answer(self, mock, lm):
        mock.default, pieces = lambda h: h.stream("They want ", "a capital."), []
        reply = ask(lm, pieces.append)
        assert reply.completions == (Completion("", thought="They want a capital."),)
        assert pieces == []

    def test_a_constraint_that_waits_for_the_thought_takes_one_request(self, mock, lm):
        mock.probe = lambda h: h.say(h.allowed(), reasoning="A reasoning parser lets it think.")
        mock.default = lambda h: h.say("Hm.</think>\n\nParis")
        reply = ask(lm, constraint=Constraint(choice=("Paris", "Lyon")))
        assert reply.completions == (Completion("Paris", thought="Hm."),)
        [body] = mock.asked
        assert (body["prompt"], "structured_outputs" in body) == (self.OPENED, True)

    def test_any_other_constraint_follows_the_thought_whatever_the_users_stops(self, mock):
        mock.show_template(may_skip_thinking)
        mock.default = lambda h: h.say(h.allowed() or "Hm.")
        lm = connect(mock.url, thinking=True, extra_body={"stop": ["END"]})
        reply = ask(lm, constraint=Constraint(choice=("Paris", "Lyon")))
        assert reply.completions == (Completion("Paris", thought="Hm."),)
        assert [(body["prompt"], body["stop"]) for body in mock.asked] == [
            (self.OPENED, ["</think>"]),
            (f"{self.OPENED}Hm.\n</think>\n\n", ["END"]),
        ]

    def test_is_left_alone_with_tools_or_beams_or_when_told_not_to_think(self, mock, lm):
        ask(lm, tools=(Tool("note", "Notes.", {"type": "object"}),))
        ask(lm, prompt=Prompt(messages=(Message("system", "/no_think"), USER)))
        ask(lm, beams=2)
        ask(connect(mock.url))
        assert ["messages" in body for body in mock.asked] == [True] * 4


def test_a_template_with_no_switch_is_sent_no_variables_and_does_not_think(mock):
    mock.show_template(lambda body: None if "chat_template_kwargs" in body else plain(body))
    lm = connect(mock.url, thinking=True)
    ask(lm)
    assert (lm.info.thinks, "chat_template_kwargs" in mock.asked[0]) == (False, False)


@pytest.mark.parametrize("thought", [("Hm", "</think>", "\n"), ({"reasoning": "Hm"},)])
def test_a_thought_that_the_template_opened_is_not_streamed(mock, thought):
    mock.show_template(always_thinking)
    mock.default, pieces = lambda h: h.stream(*thought, "Pa", "ris"), []
    lm = connect(mock.url)
    assert ask(lm, pieces.append).completions == (Completion("Paris", thought="Hm"),)
    assert pieces == ["Pa", "ris"]
    assert (lm.info.thinks, lm.info.continues) == (True, False)


def test_a_server_that_hides_its_template_streams_no_thought_either(mock):
    def greet(h):
        long = h.body["max_tokens"] > 100
        h.say("A greeting.</think>Hi") if long else h.say("A", finish="length")

    mock.be_unfamiliar()
    mock.probe, pieces = greet, []
    mock.default = lambda h: h.stream("Lyon? ", "No.", "</think>", "Pa", "ris")
    ask(connect(mock.url), pieces.append)
    assert pieces == ["Pa", "ris"]


@pytest.mark.parametrize("apart", [True, False])
def test_a_model_that_turns_out_to_think_gets_room_from_then_on(mock, apart):
    def think(h):
        finished = h.body["max_tokens"] > 1000 and "stop" not in h.body
        text, finish = ("Paris\n\nQ: more", "stop") if finished else (None, "length")
        if apart:
            return h.say(text, finish=finish, reasoning="Hm")
        return h.say(f"<think>Hm</think>{text}" if finished else "<think>Hm", finish=finish)

    mock.default = think
    lm = connect(mock.url)
    replies = [ask(lm, max_tokens=16, stop=("\n\nQ:",)) for _ in range(2)]
    assert {reply.completions for reply in replies} == {(Completion("Paris", thought="Hm"),)}
    assert [reply.usage.requests for reply in replies] == [2, 1]
    assert lm.info.thinks


def test_with_no_reasoning_parser_the_constraint_still_starts_after_the_thought(mock):
    mock.show_template(always_thinking)
    mock.default = lambda h: h.say(h.allowed() or "Not Lyon.\n")
    reply = ask(connect(mock.url), constraint=Constraint(choice=("Paris",)))
    assert reply.completions == (Completion("Paris", thought="Not Lyon."),)
    thinking, answering = mock.asked
    assert (thinking["stop"], "structured_outputs" in thinking) == (["</think>"], False)
    assert answering["prompt"].endswith("<assistant><think>\nNot Lyon.\n</think>\n\n")


def test_with_a_reasoning_parser_that_takes_one_request(mock):
    mock.show_template(always_thinking)
    mock.probe = lambda h: h.say(None, reasoning="The user greets", finish="length")
    mock.default = lambda h: h.say("\n\nParis", reasoning="Hm")
    reply = ask(connect(mock.url), constraint=Constraint(choice=("Paris",)))
    assert (reply.completions, len(mock.asked)) == ((Completion("Paris", thought="Hm"),), 1)
    assert mock.asked[0]["structured_outputs"] == {"regex": r"\n{0,2}(Paris)"}


def refusing_system(body):
    return None if body["messages"][0]["role"] == "system" else plain(body)


def dropping_system_before_a_begun_turn(body):
    turns = body["messages"]
    kept = [t for t in turns if t["role"] != "system" or turns[-1]["role"] != "assistant"]
    return plain({**body, "messages": kept})


@pytest.mark.parametrize("template", [refusing_system, dropping_system_before_a_begun_turn, None])
def test_a_system_turn_that_would_be_refused_or_lost_joins_the_users(mock, template):
    if template:
        mock.show_template(template)
    else:
        mock.probe = lambda h: h.say("Hi") if refusing_system(h.body) else h.refuse("No.")
    ask(connect(mock.url), prompt=BEGUN)
    assert mock.asked[0]["messages"][0] == {"role": "user", "content": "Answer.\n\nCapital?"}


def test_a_turn_that_cannot_be_continued_is_not_sent(mock):
    mock.show_template(lambda body: plain({"messages": body["messages"]}))
    lm = connect(mock.url)
    with pytest.raises(LMError, match="cannot continue"):
        ask(lm, prompt=BEGUN)
    assert (lm.info.continues, mock.asked) == (False, [])


@pytest.mark.parametrize("status", [400, 404])
def test_a_model_that_takes_no_chat_uses_completions(mock, status):
    mock.probe = lambda h: h.refuse("No.", status) if "messages" in h.body else h.say("Hi")
    lm = connect(mock.url)
    assert ask(lm, prompt=Prompt("Capital:")).completions == (Completion("Paris"),)
    assert (lm.info.mode, mock.asked[0]["prompt"]) == ("completion", "Capital:")


def test_a_host_that_names_no_field_gets_only_the_standard_ones(mock):
    mock.be_unfamiliar()
    mock.default = mock.probe = lambda h: h.refuse("No.") if "top_k" in h.body else h.say("Hi")
    assert ask(connect(mock.url)).completions == (Completion("Hi"),)


@pytest.mark.parametrize(
    ("shown", "parsed", "expected"),
    [(True, True, True), (True, False, False), (False, True, False)],
)
def test_vllm_calls_tools_if_the_template_shows_them_and_it_has_a_parser(
    mock, shown, parsed, expected
):
    mock.show_template(lambda body: json.dumps(body["messages"] + body.get("tools", []) * shown))
    mock.probe = lambda h: (
        h.refuse("No parser") if "tools" in h.body and not parsed else h.say("Hi")
    )
    assert connect(mock.url).info.calls_tools is expected


@pytest.mark.parametrize("reads_tools", [True, False])
def test_a_host_that_drops_tools_in_silence_is_found_out(mock, reads_tools):
    def count(h):
        h.say("Hi", read=len(str(h.body["messages"])) + 50 * (reads_tools and "tools" in h.body))

    mock.be_unfamiliar()
    mock.probe = count
    assert connect(mock.url).info.calls_tools is reads_tools
