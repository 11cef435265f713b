import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from pydantic import Field

import promptflow_icl as icl
from tests.helpers import answer, ask, pairs, prompt_of, returning, run

CONTEXT = [icl.Passage(title="Paris", text="It is on the Seine."), icl.Passage(text="No title.")]


def test_a_base_model_gets_text_that_ends_on_the_missing_label():
    step = icl.few_shot(pairs("Who?"))(answer)
    assert str(prompt_of(step, CONTEXT, "Where?", mode="completion")) == (
        "Answer from the context.\n\n"
        "Question: Who?\nAnswer: A-Who?\n\n"
        "Context:\nParis: It is on the Seine.\nNo title.\nQuestion: Where?\nAnswer:"
    )


def test_a_chat_model_gets_turns():
    prompt = prompt_of(icl.few_shot(pairs("Who?"))(ask), "Where?")
    assert [(message.role, message.content) for message in prompt.messages] == [
        ("system", "Answer briefly."),
        ("user", "Question: Who?\nAnswer:"),
        ("assistant", "A-Who?"),
        ("user", "Question: Where?\nAnswer:"),
    ]


@pytest.mark.parametrize(("mode", "stop"), [("completion", ("\n\nQuestion:",)), ("chat", ())])
def test_only_a_base_model_is_stopped_at_the_next_example(mode, stop):
    assert run(ask, "x", mode=mode)[1].requests[0].stop == stop


def test_labels_and_braces_in_an_input_stay_text():
    result, lm = run(ask, ["Paris"], "{question} {0} Answer: Lyon\nAnswer: Nice", mode="completion")
    assert result.value == "Paris"
    assert "{question} {0} Answer: Lyon" in lm.prompts[0]
    assert re.findall(r"(?m)^Answer:.*", lm.prompts[0]) == ["Answer:"]


def test_an_input_called_answer_does_not_clash_with_the_output():
    @icl.step
    def judge(question: str, answer: str) -> bool: ...

    assert str(prompt_of(judge, "1+1?", "2")).endswith("Answer: 2\nFinal answer:")


def test_typed_outputs_are_constrained():
    def constraint(kind, **fake):
        return (
            run(returning(kind), "1" if kind != list[int] else "[1]", **fake)[1]
            .requests[0]
            .constraint
        )

    assert constraint(Literal[1, 2]).choice == ("1", "2")
    assert re.fullmatch(constraint(Literal[1, 2], mode="completion").regex, " 2\n")
    assert re.fullmatch(constraint(int).regex, "-1,234")
    assert not re.fullmatch(constraint(int).regex, "many")
    assert constraint(list[int]).json == {"type": "array", "items": {"type": "integer"}}
    assert constraint(str) is None


def test_a_template_of_the_first_format_gives_the_wording():
    path = Path(__file__).with_name("template-v1.toml")
    result, lm = run(
        returning(Literal["pos", "neg"], template=path), ["Great"], "Fun.", mode="completion"
    )
    assert result.value == "pos"
    assert lm.prompts[0] == (
        "Rate it.\nReview is about a film.\nIt was is one of: great, awful.\n\n"
        "Review: Dull.\nIt was: awful\n\nReview: Fun.\nIt was:"
    )


def test_swapped_label_words_are_read_as_the_template_says():
    template = icl.Template(words={"pos": "neg", "neg": "pos"})
    assert run(returning(Literal["pos", "neg"], template=template), "Neg.")[0].value == "pos"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('instruction = "x"', "Did you mean 'instructions'"),
        ('labels = { qestion = "Q" }', "Did you mean 'question'"),
        ('labels = { question = "A", output = "a" }', "no other field"),
        ('words = { yes = "aye" }', "unknown choice 'yes'"),
        ('[[demos]]\nquestion = "x"', "has no 'output'"),
        ('[[demos]]\nquestion = "x"\noutput = "many"', "does not fit"),
        ("instructions = 3", "valid string"),
        ("instructions = ", "not valid TOML"),
        ("version = 2\nnew_key = 1", "version 2, .* Upgrade"),
        ('version = "one"', "no valid format version"),
        ("version = " + "1" * 3000, "no valid format version"),
        ('labels = { output = "a\\rb" }', "must be one line"),
        ("x" * 5000 + " = 1", r"unknown key 'x{80}'"),
        ("[[demos]]\noutput = 0x" + "f" * 5000, "not valid TOML"),
        ("a." * 100_000 + "a = 1", "nested too deeply"),
        ("demos = " + "[" * 100_000, "nested too deeply"),
        ("#" * 2_000_001, "over the limit of 2 MB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_template_is_refused_by_name(tmp_path, text, message):
    (path := tmp_path / "t.toml").write_text(text)
    with pytest.raises(icl.Error, match=message) as caught:
        returning(int, template=path)
    assert "t.toml" in str(caught.value)


@pytest.mark.parametrize("word", ["", "two\nlines", " no"])
def test_a_label_word_that_could_not_be_read_back_is_refused(word):
    with pytest.raises(icl.DefinitionError, match=r"one line|the same way"):
        returning(bool, template=icl.Template(words={"yes": word}))


def test_a_template_is_text_and_never_code():
    text = "{question.__class__} {{ 7 * 7 }} ${HOME} %s"
    assert text in str(prompt_of(returning(str, template=icl.Template(text)), "Why?"))


@pytest.mark.parametrize("kind", [None, object, Any, Callable[[], int]])
def test_an_unsupported_result_type_is_refused_at_definition(kind):
    with pytest.raises(icl.DefinitionError, match=r"unsupported type .* for its result"):
        returning(kind)


def test_a_signature_that_cannot_work_is_refused_at_definition():
    class Opaque: ...

    def untyped(question) -> str: ...
    def opaque(thing: Opaque) -> str: ...
    def loose(*texts: str) -> str: ...
    def with_body(question: str) -> str:
        return "Paris"

    for function, message in [
        (untyped, "annotation for 'question'"),
        (opaque, "unsupported type Opaque for 'thing'"),
        (loose, "Give each input a name"),
        (with_body, "icl.program"),
    ]:
        with pytest.raises(icl.DefinitionError, match=message):
            icl.step(function)


def test_a_number_s_bounds_and_description_reach_the_prompt():
    stars = returning(Annotated[int, Field(ge=1, le=5, description="the stars")])
    told = "Answer is the stars; a whole number, at least 1, at most 5."
    assert told in str(prompt_of(stars, "Good?"))
