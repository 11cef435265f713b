"""What is sent next when a reply cannot be read, and how much room a reply gets."""

from dataclasses import replace
from typing import Annotated, Literal

import pytest
from pydantic import Field

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import ask, pairs, returning, run

Stars = Annotated[int, Field(le=5)]
CUT = icl.Completion("Par", cut=True)
CLOCK = icl.Tool("clock", "The time.", {"type": "object", "properties": {}})


def fake(replies, context=None, **abilities):
    lm = FakeLM(replies, context=context)
    lm.info = replace(lm.info, **abilities)
    return lm


def run_on(lm, step):
    with icl.using(lm):
        return step.run("Why?")


def with_clock(step, turns=()):
    def around(call):
        sample = call.ask(replace(call.draft, tools=(CLOCK,), turns=turns))
        return sample.tool_calls or sample.value

    return icl.wrapping("clock", around)(step)


@pytest.mark.parametrize("retries", [0, 1, 3])
def test_retries_counts_the_tries_after_the_first(retries):
    with icl.using(lm := FakeLM("7")), pytest.raises(icl.ParseError, match=f"in {retries + 1} tr"):
        returning(Stars, retries=retries)("Why?")
    assert len(lm.requests) == retries + 1


def test_a_retry_shows_each_whole_reply_and_the_validator_s_message_as_turns():
    long = "I think. " * 100 + "\nAnswer: 7"
    step = icl.chain_of_thought()(returning(Stars, retries=2))
    result, lm = run(step, [long, "So.\nAnswer: 6", "So.\nAnswer: 5"])
    assert result.value == 5
    *_, first, fault, second, _ = lm.requests[2].prompt.messages
    assert (first, second.content) == (icl.Message("assistant", long), "So.\nAnswer: 6")
    assert (fault.role, "less than or equal to 5" in fault.content) == ("user", True)


def test_a_reply_too_long_to_show_again_is_shortened():
    result, lm = run(returning(int), ["word " * 90, "4"], context=100)
    assert (result.value, 20 < lm.prompts[1].count("word") < 50) == (4, True)


@pytest.mark.parametrize("max_tokens", [4, None])
def test_more_room_after_a_cut_is_not_a_retry(max_tokens):
    assert run(returning(str, retries=0, max_tokens=max_tokens), [CUT, "Paris"])[0].value == "Paris"
    assert run(returning(Stars, max_tokens=max_tokens), [CUT, "7", "5"])[0].value == 5


def test_a_model_that_loops_gets_no_more_room():
    _, lm = run(returning(str, max_tokens=50), [replace(CUT, looped=True), "Paris"])
    assert [request.max_tokens for request in lm.requests] == [50, 50]
    assert "it repeats itself" in lm.prompts[1]


def test_a_chat_model_s_text_gets_the_context_s_room_up_to_the_cap():
    def room(step=ask, **fake):
        return run(step, "4", **fake)[1].requests[0].max_tokens

    assert [room(), room(context=32_000), room(returning(int))] == [4096, 4096, 64]
    assert 1800 < room(context=2048) < 2048
    assert room(context=32_000, mode="completion") == 512


def test_that_room_pushes_no_demonstration_out():
    step = icl.few_shot(pairs(*(f"Q{n}" + " word" * 100 for n in range(8))), k=8)(ask)
    result, lm = run(step, "Paris", context=2048)
    assert result.trace.last_step.exchanges[0].demos == 8
    assert lm.count_tokens(lm.requests[0].prompt) + lm.requests[0].max_tokens == 2048


def test_a_model_that_cannot_continue_a_turn_is_asked_for_the_answer_in_a_new_one():
    lm = fake(["It is glad.", "good"], continues=False)
    result = run_on(lm, icl.chain_of_thought()(returning(Literal["good", "bad"])))
    assert (result.value, result.rationale) == ("good", "It is glad.")
    assert [turn.role for turn in lm.requests[1].prompt.messages[-2:]] == ["assistant", "user"]
    assert lm.requests[1].constraint.choice == ("good", "bad")


def test_a_rationale_that_is_repeated_before_the_answer_is_not_the_value():
    result, _ = run(icl.chain_of_thought()(ask), ["It is Paris.", "It is Paris.\nAnswer: Paris"])
    assert result.value == "Paris"


def test_a_thought_is_the_rationale_and_the_reply_is_constrained_at_once():
    lm = fake([icl.Completion("42", thought="Six sevens.")], thinks=True)
    result = run_on(lm, icl.chain_of_thought()(returning(int)))
    assert (result.value, result.rationale) == (42, "Six sevens.")
    assert lm.requests[0].constraint.regex
    assert "step by step" not in lm.prompts[0]


def test_a_prompt_that_the_server_finds_too_long_is_fitted_to_what_it_then_says():
    def reply(prompt):
        lm.info = replace(lm.info, context=100)
        return "Paris" if len(prompt.split()) < 100 else icl.ContextOverflow("Too long.")

    lm = FakeLM(reply)
    result = run_on(lm, icl.few_shot(pairs("Q1" + " word" * 90, "Q2"))(ask))
    assert (result.value, [x.demos for x in result.trace.last_step.exchanges]) == ("Paris", [2, 1])


def test_refitting_ends_if_it_changes_nothing_or_never_suffices():
    def shrink(prompt):
        lm.info = replace(lm.info, context=lm.info.context - 1)
        return icl.ContextOverflow("Too long.")

    for replies, requests in ((icl.ContextOverflow("Too long."), 1), (shrink, 4)):
        with pytest.raises(icl.ContextOverflow, match="Too long"):
            run_on(lm := FakeLM(replies, context=100), ask)
        assert len(lm.requests) == requests


def test_only_a_reply_that_could_not_be_read_is_forgotten():
    lm, forgotten = FakeLM(["many", "4"]), []
    lm.forget = forgotten.append
    assert run_on(lm, returning(int)).value == 4
    assert forgotten == lm.requests[:1]


def test_a_tool_call_is_passed_on_unread_and_only_if_tools_were_offered():
    call = icl.ToolCall("1", "clock", "{}")
    result, lm = run(with_clock(returning(int)), [call])
    assert (result.value, lm.requests[0].constraint) == ((call,), None)
    assert run(returning(int), [call, "4"])[0].value == 4


def test_a_final_reply_that_is_invalid_is_asked_for_under_the_constraint_without_tools():
    result, lm = run(with_clock(returning(int, retries=0)), ["It is twelve.", "12"])
    assert result.value == 12
    assert [(bool(r.tools), bool(r.constraint)) for r in lm.requests] == [(1, 0), (0, 1)]


def test_tool_results_are_kept_and_counted_when_the_prompt_is_fitted():
    turns = (
        icl.Message("assistant", "", (icl.ToolCall("1", "clock", "{}"),)),
        icl.Message("user", "", (icl.ToolResult("1", "tick " * 600),)),
    )
    step = with_clock(icl.few_shot(pairs("Q" + " word" * 100))(ask), turns)
    _, lm = run(step, "Noon.", context=1000)
    assert lm.requests[0].prompt.messages[-2:] == turns
    assert "word" not in lm.prompts[0]
