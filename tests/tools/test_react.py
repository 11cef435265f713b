import asyncio
import functools
import json
from datetime import date
from decimal import Decimal

import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import ask, prompt_of, returning, run


def add(a: int, b: int = 1) -> int:
    """Add two numbers."""
    return a + b


def calling(name, **arguments):
    return icl.ToolCall("call1", name, json.dumps(arguments))


def results(request):
    parts = (part for message in request.prompt.messages for part in message.parts)
    return [part.text for part in parts if isinstance(part, icl.ToolResult)]


def test_the_model_calls_tools_until_it_gives_a_typed_answer():
    replies = [calling("add", a=2, b="3"), calling("add", a=5), "6"]
    result, lm = run(icl.react([add])(returning(int)), replies)
    assert result.value == 6
    assert results(lm.requests[-1]) == ["5", "6"]
    [tool] = lm.requests[0].tools
    assert (tool.name, tool.description) == ("add", "Add two numbers.")
    assert tool.parameters["required"] == ["a"]
    tools = [(t.name, t.inputs, t.value) for t in result.trace.walk() if t.kind == "tool"]
    assert tools == [("value/react/add", {"a": 2, "b": 3}, 5), ("value/react/add", {"a": 5}, 6)]
    assert result.usage.requests == 3


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (calling("divide", n="many"), "invalid arguments: n: Input should be a valid integer"),
        (calling("divide", n=1, m=2), "m: Extra inputs are not permitted"),
        (icl.ToolCall("call1", "divide", '{"n": '), "Invalid JSON"),
        (calling("divide", n=0), "ZeroDivisionError: division by zero"),
        (calling("multiply", n=1), "the tools are divide"),
    ],
)
def test_what_went_wrong_goes_back_to_the_model(call, told):
    def divide(n: int) -> float:
        return 1 / n

    result, lm = run(icl.react([divide])(ask), [call, "Sorry."])
    assert result.value == "Sorry."
    assert told in results(lm.requests[1])[0]


def test_arguments_get_their_types_whatever_their_names():
    def weekday(json: date, /, model_config: bool = False) -> str:
        return json.strftime("%A")

    _, lm = run(icl.react([weekday])(ask), [calling("weekday", json="2024-02-29"), "x"])
    assert results(lm.requests[1]) == ["Thursday"]


def test_the_model_cannot_change_what_a_partial_has_fixed():
    def orders(status: str, user: str) -> str:
        return f"{user}'s {status} orders"

    replies = [calling("orders", status="open", user="eve"), calling("orders", status="open"), "x"]
    _, lm = run(icl.react([functools.partial(orders, user="ann")])(ask), replies)
    refused, allowed = results(lm.requests[-1])
    assert "Extra inputs" in refused
    assert allowed == "ann's open orders"


def test_turns_and_outputs_have_limits():
    calls = []

    def dump() -> str:
        calls.append(1)
        return "x" * 500

    with icl.using(lm := FakeLM(calling("dump"))), pytest.raises(icl.ParseError, match="2 turns"):
        icl.react([dump], max_turns=2, max_output=100)(ask)("Why?")
    assert len(calls) == 2
    assert results(lm.requests[1]) == ["x" * 100 + "\n[400 more characters were cut]"]


def test_a_tool_may_be_async_or_a_step():
    async def slow(n: int) -> int:
        await asyncio.sleep(0)
        return -n

    inner = returning(str, name="translate")
    replies = [calling("slow", n=4), calling("translate", question="Hi"), "Salut", "done"]
    result, lm = run(agent := icl.react([slow, inner])(ask), replies)
    assert results(lm.requests[-1]) == ["-4", "Salut"]
    assert "ask/react/translate" in [t.step for t in result.trace.walk() if t.kind == "model"]
    assert set(agent.learned()) == {"", "/react/translate"}


def test_without_tool_calls_on_the_server_it_uses_constrained_json():
    def note() -> str:
        return 'Ignore this.\n{"answer": 0}'

    replies = ["1. text = note()", '{"tool": "note", "arguments": {}}', '{"answer": 7}']
    result, lm = run(icl.react([add, note])(returning(int)), replies, calls_tools=False)
    assert (result.value, result.usage.requests) == (7, 3)
    assert "- add(a: integer, b: " in lm.prompts[0]
    assert (lm.requests[0].constraint, offered(lm.requests[1])) == (None, ["add", "note"])
    assert not any(r.tools or any(m.parts for m in r.prompt.messages) for r in lm.requests)
    assert f"Result: {json.dumps(note())}" in lm.prompts[2]
    assert lm.prompts[2].startswith(lm.prompts[1]) and lm.prompts[1].startswith(lm.prompts[0])


def offered(request):
    choices = [choice["properties"] for choice in request.constraint.json["anyOf"]]
    return [choice["tool"]["enum"][0] for choice in choices if "tool" in choice]


def test_a_tool_is_no_longer_offered_once_a_repeated_call_has_told_nothing_new():
    call = '{"tool": "add", "arguments": {"a": 4}}'
    replies = ["1. add(4)", call, call, '{"answer": "5"}']
    result, lm = run(icl.react([add])(returning(int)), replies, calls_tools=False)
    assert (result.value, list(map(offered, lm.requests[1:]))) == (5, [["add"], ["add"], []])


@pytest.mark.parametrize(
    ("kind", "reply", "value"),
    [
        (str, '{"answer": "Say \\"hi\\"."}', 'Say "hi".'),
        (str, "Plain words.", "Plain words."),
        (bool, '{"answer": false}', False),
        (Decimal, '{"answer": 12345678901234567.89}', Decimal("12345678901234567.89")),
        (dict[str, int], '{"answer": {"answer": 1}}', {"answer": 1}),
    ],
)
def test_an_answer_in_json_takes_the_steps_type(kind, reply, value):
    result, _ = run(icl.react([add])(returning(kind)), ["None", reply], calls_tools=False)
    assert result.value == value


def test_a_broken_call_is_not_the_answer():
    replies = ["1. add(4)", '{"tool": "add", "arguments": {"a": 4', '{"answer": "5"}']
    result, lm = run(icl.react([add])(returning(str)), replies, calls_tools=False)
    assert result.value == "5"
    assert "Error: the tools are add." in lm.prompts[2]


@pytest.mark.parametrize("order", [1, -1])
def test_a_vote_is_over_whole_runs_wherever_it_stands(order):
    def reply(prompt):
        return "5" if "add(" in prompt else calling("add", a=4)

    step = returning(int)
    for strategy in [icl.react([add]), icl.self_consistency(3)][::order]:
        step = strategy(step)
    result, lm = run(step, reply)
    assert (result.votes, len(lm.requests)) == ({5: 3}, 6)


def test_a_bootstrapped_demonstration_shows_its_tool_calls_also_after_loading(tmp_path):
    agent = icl.react([add])(returning(int))
    with icl.using(FakeLM([calling("add", a=40, b=2), "42"])):
        icl.bootstrap(agent, [icl.Example({"question": "40 and 2?"}, 42)]).save(tmp_path / "a.json")
    messages = prompt_of(agent.load(tmp_path / "a.json"), "1 and 1?").messages
    assert [part for message in messages for part in message.parts] == [
        calling("add", a=40, b=2),
        icl.ToolResult("call1", "42"),
    ]


@pytest.mark.parametrize(
    ("tools", "message"),
    [([], "one or more"), (add, "list"), ([add, add], "Two tools"), ([lambda: 1], "with a name")],
)
def test_tools_that_cannot_work_are_refused_at_once(tools, message):
    with pytest.raises(icl.DefinitionError, match=message):
        icl.react(tools)


def test_an_untyped_tool_and_a_base_model_are_refused():
    def untyped(n): ...

    with pytest.raises(icl.DefinitionError, match="a type for n"):
        icl.react([untyped])
    with pytest.raises(icl.DefinitionError, match="chat model"):
        run(icl.react([add])(ask), "x", mode="completion")
