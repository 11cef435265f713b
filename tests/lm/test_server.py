import pytest

from promptflow_icl.errors import DefinitionError, LMError, LMUnavailable
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import (
    Completion,
    Constraint,
    Message,
    ModelInfo,
    Prompt,
    Request,
    Tool,
    ToolCall,
    ToolResult,
    Usage,
)

QUESTION = Prompt(messages=(Message("user", "Capital?"),))


def ask(lm, on_text=None, prompt=QUESTION, **settings):
    return lm.submit(Request(prompt=prompt, **settings), on_text).result()


def texts(reply):
    return [completion.text for completion in reply.completions]


def test_several_models_need_a_name_and_an_adapter_has_its_parents_context(mock):
    mock.cards.append({"id": "lora", "parent": "tiny", "max_model_len": None})
    with pytest.raises(LMUnavailable, match=r"tiny, lora.*model="):
        ask(connect(mock.url))
    assert connect(mock.url, model="lora").info == ModelInfo("lora", "chat", 8192, calls_tools=True)
    assert connect(f"{mock.url}/v1#lora").info.name == "lora"


def test_one_model_under_several_names_needs_no_choice(mock):
    mock.cards = [{"id": name, "root": "/weights", "max_model_len": 99} for name in ("a", "b")]
    assert connect(mock.url).info == ModelInfo("a", "chat", 99, calls_tools=True)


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
    [sample] = ask(connect(mock.url)).completions
    assert sample == Completion("", cut=True, looped=finish == "repetition")


def test_a_last_assistant_turn_is_continued(mock):
    ask(connect(mock.url), prompt=Prompt(messages=(*QUESTION.messages, Message("assistant", "It"))))
    [body] = mock.asked
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)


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
    words = [f"{number} " for number in range(5000)]
    mock.default, pieces = lambda h: h.stream(*words), []
    assert texts(ask(connect(mock.url), pieces.append)) == ["".join(pieces)] == ["".join(words)]
    assert 100 < len(pieces) < 600


def test_a_broken_stream_is_retried_only_before_its_first_piece(mock):
    mock.script = [lambda h: h.stream("", done=False), lambda h: h.stream("Pa", done=False)]
    pieces = []
    with pytest.raises(LMError, match="broke off"):
        ask(connect(mock.url), pieces.append)
    assert (pieces, len(mock.asked)) == (["Pa"], 2)


@pytest.mark.parametrize(
    ("given", "served"),
    [
        *((suffix, "/v1") for suffix in ("", "/", "/v1", "/v1/", "/v1/chat/completions")),
        ("/proxy", "/proxy/v1"),
        ("/v1beta/openai/", "/v1beta/openai"),
        ("/inference", "/inference"),
        ("/api/paas/v4/chat/completions", "/api/paas/v4"),
    ],
)
def test_a_base_path_is_kept(mock, given, served):
    mock.routes = {f"{served}/models": mock.routes["/v1/models"]}
    assert texts(ask(connect(mock.url + given))) == ["Paris"]
    assert mock.seen[-1].path == f"{served}/chat/completions"


def test_a_model_is_named_once(mock):
    with pytest.raises(DefinitionError, match="not both"):
        connect(f"{mock.url}#a", model="b")


def test_a_reply_that_opens_with_a_line_break_is_not_emptied_by_that_stop(mock):
    mock.default = lambda h: h.stream_forever(" and so on", first="\n\nParis\nIt lies")
    reply = ask(connect(mock.url), stop=("\n",))
    assert reply.completions == (Completion("Paris"),)
    assert ["stop" in body for body in mock.asked] == [False]
    assert mock.hung_up.wait(10)
    assert reply.usage.prompt_tokens == 42


def test_a_model_that_loops_is_stopped(mock):
    mock.default = lambda h: h.stream_forever("I am sorry. ", first="Well. ")
    [sample] = ask(connect(mock.url), max_tokens=4096).completions
    assert (sample.text[:18], sample.cut, sample.looped) == ("Well. I am sorry. ", True, True)
    assert mock.hung_up.wait(10)


def test_n_is_split_when_a_host_refuses_it(mock):
    mock.be_unfamiliar()
    mock.default = lambda h: h.refuse("Bad") if h.body["n"] > 1 else h.say(f"{h.body['seed']}")
    lm = connect(mock.url)
    assert texts(ask(lm, n=3, temperature=1)) == ["0", "1", "2"]
    mock.asked.clear()
    assert texts(ask(lm, n=2, temperature=1, seed=5)) == ["5", "6"]
    assert len(mock.asked) == 2


def test_fields_that_a_host_refuses_are_left_out_or_renamed_from_then_on(mock):
    def strict(h):
        if unknown := h.body.keys() & {"top_k", "min_p", "chat_template_kwargs", "stop"}:
            return h.refuse(f"Unrecognized request argument supplied: {min(unknown)}")
        if "max_tokens" in h.body:
            return h.refuse("'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        if h.body.get("temperature", 1) != 1:
            return h.refuse("'temperature' does not support this value")
        return h.say("Paris. Yes")

    mock.be_unfamiliar()
    mock.default = mock.probe = strict
    lm = connect(mock.url)
    assert texts(ask(lm, stop=(".",))) == ["Paris"]
    mock.asked.clear()
    ask(lm, max_tokens=9, stop=(".",))
    assert [body["max_completion_tokens"] for body in mock.asked] == [9]
    assert "refused the temperature" in ask(lm, temperature=0.7).notes[0]


def test_a_field_of_the_users_own_is_never_dropped(mock):
    mock.be_unfamiliar()
    mock.default = lambda h: h.refuse("top_k must be positive")
    with pytest.raises(LMError, match="top_k must be positive"):
        ask(connect(mock.url, extra_body={"top_k": -3}))
    assert len(mock.asked) == 1


WEATHER = Tool("weather", "Today's.", {"type": "object"})


def test_tools_and_their_history_go_in_the_openai_format(mock):
    calls = (ToolCall("a", "weather", '{"city": "Oslo"}'), ToolCall("b", "weather", '{"ci'))
    results = (ToolResult("a", "Rain"), ToolResult("b", "Bad JSON"))
    turns = (*QUESTION.messages, Message("assistant", "", calls), Message("user", "", results))
    ask(connect(mock.url), prompt=Prompt(messages=turns), tools=(WEATHER,))
    [body] = mock.asked
    described = {"name": "weather", "description": "Today's.", "parameters": {"type": "object"}}
    assert body["tools"] == [{"type": "function", "function": described}]
    _, called, *answers = body["messages"]
    assert [(c["id"], c["function"]["arguments"]) for c in called["tool_calls"]] == [
        ("a", '{"city": "Oslo"}'),
        ("b", "{}"),
    ]
    assert answers == [
        {"role": "tool", "tool_call_id": "a", "content": "Rain"},
        {"role": "tool", "tool_call_id": "b", "content": "Bad JSON"},
    ]


def test_tool_calls_are_read_whole_or_in_pieces(mock):
    def call(index, arguments, id=None):
        function = {"name": id and "weather", "arguments": arguments}
        return {"index": index, "id": id, "function": function}

    pieces = [call(0, '{"city"', "a"), call(1, "", "b"), call(0, ': "Oslo"}')]
    mock.script = [
        lambda h: h.say(None, tool_calls=[call(0, {"city": "Oslo"}, "a"), call(0, "{}", "b")]),
        lambda h: h.stream(*({"tool_calls": [piece]} for piece in pieces), finish="tool_calls"),
    ]
    lm = connect(mock.url)
    calls = (ToolCall("a", "weather", '{"city": "Oslo"}'), ToolCall("b", "weather", "{}"))
    for _ in range(2):
        assert ask(lm, tools=(WEATHER,)).completions == (Completion("", tool_calls=calls),)
