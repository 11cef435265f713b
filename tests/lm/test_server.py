import pytest

import promptflow_icl as icl
from promptflow_icl.errors import LMError, LMUnavailable
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import Completion, Constraint, Message, ModelInfo, Prompt, Request, Usage
from tests import helpers

QUESTION = Prompt(messages=(Message("user", "Capital?"),))


def ask(lm, on_text=None, prompt=QUESTION, **settings):
    return lm.submit(Request(prompt=prompt, **settings), on_text).result()


def texts(reply):
    return [completion.text for completion in reply.completions]


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_model_mode_and_context_are_discovered_once(mock, suffix):
    lm = connect(mock.url + suffix)
    for future in [lm.submit(Request(prompt=QUESTION)) for _ in range(5)]:
        future.result()
    assert lm.info == ModelInfo("tiny", "chat", 8192)
    assert len(mock.seen) == 5 + 3


def test_a_model_without_a_chat_template_uses_completions(mock):
    mock.routes["/v1/chat/completions"] = lambda h: h.refuse("you must provide a chat template")
    lm = connect(mock.url)
    assert texts(ask(lm, prompt=Prompt("Capital:"))) == ["Paris"]
    assert (lm.info.mode, mock.asked[0]["prompt"]) == ("completion", "Capital:")


def test_several_models_need_a_name_and_an_adapter_has_its_parents_context(mock):
    mock.cards.append({"id": "lora", "parent": "tiny", "max_model_len": None})
    with pytest.raises(LMUnavailable, match=r"tiny, lora.*model="):
        ask(connect(mock.url))
    assert connect(mock.url, model="lora").info == ModelInfo("lora", "chat", 8192)


def test_one_model_under_several_names_needs_no_choice(mock):
    mock.cards = [{"id": name, "root": "/weights", "max_model_len": 99} for name in ("a", "b")]
    assert connect(mock.url).info == ModelInfo("a", "chat", 99)


def test_every_sampling_parameter_is_sent_and_extra_body_wins(mock):
    lm = connect(mock.url, extra_body={"top_p": 0.9})
    reply = ask(lm, n=2, temperature=0.7, seed=5, max_tokens=9, constraint=Constraint(regex="a"))
    assert reply.usage == Usage(10, 2, 1)
    assert mock.asked == [
        {
            "model": "tiny",
            "messages": [{"role": "user", "content": "Capital?"}],
            "n": 2,
            "temperature": 0.7,
            "seed": 5,
            "max_tokens": 9,
            "top_p": 0.9,
            "top_k": 0,
            "min_p": 0,
            "repetition_penalty": 1,
            "presence_penalty": 0,
            "frequency_penalty": 0,
            "structured_outputs": {"regex": "a"},
            "chat_template_kwargs": {"enable_thinking": False, "thinking": False},
        }
    ]


def test_greedy_samples_are_asked_for_once(mock):
    assert texts(ask(connect(mock.url), n=3)) == ["Paris"] * 3
    assert [body["n"] for body in mock.asked] == [1]


def test_a_server_that_ignores_n_is_asked_again_with_other_seeds(mock):
    mock.default = lambda h: h.say(f"seed {h.body['seed']}")
    reply = ask(connect(mock.url), n=3, temperature=1, seed=7)
    assert texts(reply) == ["seed 7", "seed 8", "seed 9"]
    assert reply.usage.requests == 3


def test_stops_past_the_servers_limit_still_apply(mock):
    mock.default = lambda h: h.say("Paris; and more", finish="length")
    reply = ask(connect(mock.url), stop=("", "1", "2", "3", "4", ";"))
    assert mock.asked[0]["stop"] == ["1", "2", "3", "4"]
    assert reply.completions == (Completion("Paris", cut=False),)


@pytest.mark.parametrize("finish", ["length", "repetition"])
def test_null_content_is_empty_and_a_cut_is_marked(mock, finish):
    mock.default = lambda h: h.say(None, finish=finish)
    assert ask(connect(mock.url)).completions == (Completion("", cut=True),)


def test_a_last_assistant_turn_is_continued(mock):
    ask(connect(mock.url), prompt=Prompt(messages=(*QUESTION.messages, Message("assistant", "It"))))
    [body] = mock.asked
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)


def test_a_template_without_a_system_role_gets_it_in_the_user_turn(mock):
    mock.script = [lambda h: h.refuse("System role not supported")]
    ask(connect(mock.url), prompt=Prompt(messages=(Message("system", "Hi."), *QUESTION.messages)))
    assert mock.asked[1]["messages"] == [{"role": "user", "content": "Hi.\n\nCapital?"}]


def test_a_plain_strict_server_works(mock):
    def strict(h):
        unknown = h.body.keys() & {"top_k", "min_p", "repetition_penalty", "structured_outputs"}
        h.refuse(f"Unrecognized argument: {min(unknown)}") if unknown else h.say("{}")

    mock.cards, mock.default = [{"id": "other"}], strict
    del mock.routes["/tokenize"]
    lm = connect(mock.url)
    assert texts(ask(lm, constraint=Constraint(json={"type": "object"}))) == ["{}"]
    assert mock.asked[-1]["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert lm.info == ModelInfo("other", "chat", None)
    assert 100 < lm.count_tokens(Prompt("word " * 100)) < 200
    mock.asked.clear()
    ask(lm)
    assert len(mock.asked) == 1


def test_tokens_are_counted_by_the_server(mock):
    assert connect(mock.url).count_tokens(QUESTION) == 42


@pytest.mark.parametrize(
    "token", ["<|im_end|>", "</s>", "[INST]", "[/INST]", "<start_of_turn>", "<｜User｜>", "<turn|>"]
)
def test_a_special_token_stays_text_and_comes_back_whole(mock, token):
    mock.script = [
        lambda h: h.say(h.body["messages"][0]["content"]),
        lambda h: h.stream(*h.body["messages"][0]["content"]),
    ]
    lm, text, pieces = connect(mock.url), f"a {token} <b> [1]", []
    assert texts(ask(lm, prompt=Prompt(text))) == [text]
    ask(lm, pieces.append, prompt=Prompt(text))
    assert "".join(pieces) == text
    sent = mock.asked[0]["messages"][0]["content"]
    assert token not in sent
    assert sent.endswith(" <b> [1]")


def test_a_stream_gives_pieces_and_usage(mock):
    mock.default, pieces = lambda h: h.stream("Pa", "ris\u2028", "!"), []
    reply = ask(connect(mock.url), pieces.append)
    assert pieces == ["Pa", "ris\u2028", "!"]
    assert (texts(reply), reply.usage) == (["Paris\u2028!"], Usage(10, 3, 1))


def test_a_long_stream_is_read_a_bounded_number_of_times(mock):
    mock.default, pieces = lambda h: h.stream(*["word "] * 5000), []
    assert texts(ask(connect(mock.url), pieces.append)) == ["".join(pieces)] == ["word " * 5000]
    assert 100 < len(pieces) < 600


def test_a_broken_stream_is_retried_only_before_its_first_piece(mock):
    mock.script = [lambda h: h.stream("", done=False), lambda h: h.stream("Pa", done=False)]
    pieces = []
    with pytest.raises(LMError, match="broke off"):
        ask(connect(mock.url), pieces.append)
    assert (pieces, len(mock.asked)) == (["Pa"], 2)


def thinker(apart):
    """A model that needs 1,000 tokens to think, and writes the stop string as it does."""

    def think(handler):
        finished = handler.body["max_tokens"] > 1000 and "stop" not in handler.body
        text, finish = ("Paris\n\nQ: more", "stop") if finished else (None, "length")
        if apart:
            handler.say(text, finish=finish, reasoning="Hm\n\nQ: Lyon?")
        else:
            rest = f"\n\nQ: Lyon?</think>\n\n{text}" if finished else ""
            handler.say(f"<think>Hm{rest}", finish=finish)

    return think


@pytest.mark.parametrize("apart", [True, False])
def test_a_model_that_turns_out_to_think_gets_room_from_then_on(mock, apart):
    mock.default = thinker(apart)
    lm = connect(mock.url)
    replies = [ask(lm, max_tokens=16, stop=("\n\nQ:",)) for _ in range(2)]
    assert [texts(reply) for reply in replies] == [["Paris"], ["Paris"]]
    assert [reply.usage.requests for reply in replies] == [2, 1]


def test_room_to_think_ends_at_the_context(mock):
    mock.cards[0]["max_model_len"] = 2000
    ask(connect(mock.url, thinking=True), max_tokens=16)
    assert mock.asked[0]["max_tokens"] == 2000 - 42


@pytest.mark.parametrize("ending", [["a", "<think>", "Ċ"], ["<th", "ink", ">Ċ"]])
@pytest.mark.parametrize("thought", [("Hm", "</think>", "\n"), ({"reasoning": "Hm"},)])
def test_a_thought_that_the_template_opened_is_not_streamed(mock, thought, ending):
    mock.routes["/tokenize"] = lambda h: h.send({"count": 3, "token_strs": ending})
    mock.default, pieces = lambda h: h.stream(*thought, "Pa", "ris"), []
    assert texts(ask(connect(mock.url), pieces.append)) == ["Paris"]
    assert pieces == ["Pa", "ris"]
    assert mock.asked[0]["max_tokens"] > 4000


def test_a_server_that_hides_its_template_streams_no_thought_either(mock):
    def greet(h):
        h.say("A greeting.</think>Hi" if h.body["max_tokens"] > 100 else "A")

    mock.cards, mock.routes["/v1/chat/completions"] = [{"id": "other"}], greet
    mock.default = lambda h: h.stream("Lyon? ", "No.", "</think>", "Pa", "ris")
    with icl.using(connect(mock.url)):
        assert list(helpers.ask.stream("Capital?")) == ["Pa", "ris"]


def test_a_thought_that_nothing_foretold_is_marked_and_happens_once(mock):
    mock.default = lambda h: h.stream("Lyon? ", "No.", "</think>", "Pa", "ris")
    with icl.using(connect(mock.url)):
        streams = ["".join(helpers.ask.stream("Capital?")) for _ in range(2)]
    assert streams == ["Lyon? No.</think>Paris", "Paris"]


def test_a_sampled_stream_that_was_cut_goes_on_as_it_began(mock):
    def write(h):
        start = f"Seed {h.body['seed']} says"
        h.stream(start, " this.") if mock.asked[1:] else h.stream(start, finish="length")

    mock.default = write
    with icl.using(connect(mock.url)):
        text = "".join(helpers.returning(str, temperature=1.0).stream("Go on."))
    assert text == f"Seed {mock.asked[0]['seed']} says this."


def test_thinking_can_be_turned_off(mock):
    ask(connect(mock.url, thinking=False, extra_body={"chat_template_kwargs": {"x": 1}}))
    [body] = mock.asked
    assert body["chat_template_kwargs"] == {"enable_thinking": False, "thinking": False, "x": 1}
    assert body["max_tokens"] == 256
