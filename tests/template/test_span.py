import re
from typing import Annotated

import pytest
from pydantic import BaseModel

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import answer, prompt_of, returning, run

CONTEXT = [
    icl.Passage(title="Alien", text="Ridley Scott made it in the U.S. for $1,500 at a party."),
    icl.Passage(text="東京は首都です。"),
]


@icl.step
def read(
    context: list[icl.Passage], question: str
) -> Annotated[str, icl.Span("context", also=("yes", "no"), max_words=4)]:
    """Answer from the context."""


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("**ridley  scott.**", "Ridley Scott"),
        ("U.S.", "U.S."),
        ("a party.", "a party"),
        ("$1,500", "$1,500"),
        ("東京", "東京"),
        ("No.", "no"),
        ("Yes, he made it.", "yes"),
    ],
)
def test_a_span_costs_one_request_and_is_spelt_as_its_source(written, value):
    assert run(read, [written], CONTEXT, "Who?")[0].value == value


@pytest.mark.parametrize(
    "written",
    ["It was Ridley Scott, of course.", "Ridley Scott made it in", "Scott, Ridley"],
)
def test_other_text_is_asked_for_again_among_the_spans_of_its_words(written):
    result, lm = run(read, [written, "Ridley Scott"], CONTEXT, "Who?")
    assert result.value == "Ridley Scott"
    choices = lm.requests[1].constraint.choice
    assert {"yes", "no", "Ridley Scott"} <= set(choices)
    assert not {"a party", "$1,500", "Scott made it in the"} & set(choices)
    assert all(run(read, [choice], CONTEXT, "Who?")[0].value for choice in choices)
    assert lm.requests[1].prompt.messages[-2] == icl.Message("assistant", written)


@pytest.mark.parametrize("written", ["art", "500", "James Cameron", "There is no information."])
def test_a_reply_with_no_word_of_the_source_is_corrected_and_not_forced_into_a_span(written):
    result, lm = run(read, [written, "Ridley Scott"], CONTEXT, "Who?")
    assert result.value == "Ridley Scott"
    assert lm.requests[1].constraint is None
    assert "it must be a phrase" in lm.requests[1].prompt.messages[-1].content


@pytest.mark.parametrize(
    ("source", "written", "meant"),
    [
        ("Ridley Scott's film is Alien.", "It was made by Ridley Scott.", "Ridley Scott"),
        ("He was born in St. Louis in 1950.", "His birthplace: the city St. Louis", "St. Louis"),
        ("A Paris-based firm made it.", "They work from Paris", "Paris"),
    ],
)
def test_every_span_within_the_reply_is_a_candidate(source, written, meant):
    result, lm = run(read, [written, meant], [icl.Passage(text=source)], "Which?")
    assert meant in lm.requests[1].constraint.choice
    assert result.value == meant


def test_a_models_own_notes_are_no_source():
    context = [*CONTEXT, icl.Notes(text="Who? Stanley Kubrick.")]
    assert run(read, ["Stanley Kubrick", "Scott"], context, "Who?")[0].value == "Scott"


def test_a_span_around_a_list_holds_each_item():
    names = returning(Annotated[list[str], icl.Span("question")])
    result, _ = run(names, ['["scott", "Lang"]', '["scott", "mann"]'], "Scott and Mann")
    assert result.value == ["Scott", "Mann"]


def test_a_reply_with_both_other_words_chooses_between_them():
    result, lm = run(read, ["Yes, no", "no"], CONTEXT, "Who?")
    assert (result.value, lm.requests[1].constraint.choice) == ("no", ("yes", "no"))


@pytest.mark.parametrize("written", ["pubs, bars, and inns", "pubs bars and inns"])
def test_commas_do_not_tell_spans_apart(written):
    context = [icl.Passage(text="It runs pubs, bars and inns.")]
    assert run(read, [written], context, "What?")[0].value == "pubs, bars and inns"


def test_in_a_long_context_the_candidates_are_few_and_near_the_reply():
    filler = [icl.Passage(text=f"Town {n} lies on a river. " * 20) for n in range(50)]
    _, lm = run(read, ["Its maker is Ridley Scott", "Scott"], [*filler, *CONTEXT], "Who?")
    assert "Ridley Scott" in lm.requests[1].constraint.choice[:10]
    assert len(lm.requests[1].constraint.choice) <= 400


@pytest.mark.parametrize("mode", ["chat", "completion"])
def test_after_a_free_rationale_the_answer_is_held_to_a_span(mode):
    replies = ["The maker is Ridley Scott.", " Ridley Scott"]
    result, lm = run(icl.chain_of_thought()(read), replies, CONTEXT, "Who?", mode=mode)
    assert (result.value, result.rationale) == ("Ridley Scott", replies[0])
    assert lm.requests[0].constraint is None
    assert re.fullmatch(lm.requests[1].constraint.regex, " Ridley Scott")
    assert not re.fullmatch(lm.requests[1].constraint.regex, " The maker")


def test_a_server_that_ignores_the_constraint_gives_an_error_and_no_value():
    with icl.using(FakeLM("James Cameron")), pytest.raises(icl.ParseError, match="word for word"):
        read(CONTEXT, "Who?")


def test_only_a_chat_model_is_told_the_rule_and_demonstrations_are_not_held_to_it():
    shown = icl.few_shot([icl.Example({"context": CONTEXT, "question": "Year?"}, "1979")])
    base = [prompt_of(shown(step), CONTEXT, "Who?", mode="seq2seq") for step in (read, answer)]
    assert base[0] == base[1]
    told = "a phrase of at most 4 words copied word for word from the context, or yes, or no."
    assert told in str(prompt_of(shown(read), CONTEXT, "Who?"))


def test_a_field_of_a_record_can_be_a_quote():
    class Finding(BaseModel):
        quote: Annotated[str, icl.Span("question")]

    replies = ['{"quote": "it pours"}', '{"quote": "It Rains"}']
    result, lm = run(returning(Finding), replies, "Why is it that it rains?")
    assert result.value.quote == "it rains"
    assert '"quote" (a phrase copied word for word from the question)' in lm.prompts[0]


def test_a_span_of_no_parameter_is_refused_at_definition():
    with pytest.raises(icl.DefinitionError, match="'context', which is none of its parameters"):
        returning(Annotated[str, icl.Span("context")])
