import pytest
from pydantic import BaseModel

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import prompt_of, returning, run

PASSAGES = [
    icl.Passage(title=name, text=text, source=f"{name}.pdf", metadata={"page": page, "team": "hr"})
    for page, (name, text) in enumerate(
        [("Leave", "You get 25 days."), ("Pay", "Paid monthly.[3]"), ("Desk", "Use `desks[2]`.")], 1
    )
]


@icl.step
def answer(context: list[icl.Passage], question: str) -> icl.Cited: ...


def numbers(cited):
    return [citation.number for citation in cited.citations]


def test_passages_are_numbered_and_a_citation_keeps_the_metadata():
    result, lm = run(answer, ["Monthly [2]. You get 25 days [1][2]."], PASSAGES, "Terms?")
    shown = "[1] Leave: You get 25 days.\n[2] Pay: Paid monthly.(3)\n[3] Desk: Use `desks[2]`."
    assert shown in lm.prompts[0]
    assert result.value.text == "Monthly [2]. You get 25 days [1][2]."
    assert result.value.without_markers == "Monthly. You get 25 days."
    assert [(c.number, c.place, c.metadata["team"]) for c in result.value.citations] == [
        (2, "Pay.pdf, page 2", "hr"),
        (1, "Leave.pdf, page 1", "hr"),
    ]


@pytest.mark.parametrize(
    ("written", "cited"),
    [("So [3, 1].", [3, 1]), ("So [1-3].", [1, 2, 3]), ("`a[0]` [3]", [3]), ("I cannot say.", [])],
)
def test_markers_are_read_in_their_usual_forms_and_not_in_code(written, cited):
    assert numbers(run(answer, [written], PASSAGES, "Terms?")[0].value) == cited


@pytest.mark.parametrize("marker", ["[4]", "[0]", "[1, 9]", "[1-999999999]"])
def test_a_number_that_names_no_passage_is_retried(marker):
    result, lm = run(answer, [f"So {marker}.", "So [1]."], PASSAGES, "Terms?")
    assert numbers(result.value) == [1]
    assert "cite only 1 to 3" in lm.prompts[1]


def test_a_passage_that_was_dropped_to_fit_cannot_be_cited():
    passages = [*PASSAGES[:2], icl.Passage(text="word " * 500)]
    with icl.using(FakeLM("So [3].", context=200)), pytest.raises(icl.ParseError, match=r"1 to 2"):
        answer(passages, "Terms?")


def test_it_streams_as_text_and_is_voted_on():
    with icl.using(FakeLM("You get 25 days [1]")):
        pieces = list(stream := answer.stream(PASSAGES, "Leave?"))
    assert ("".join(pieces), len(pieces) > 5) == ("You get 25 days [1]", True)
    assert numbers(stream.run.value) == [1]
    voted, _ = run(icl.self_consistency(3)(answer), ["A [1]", "B [2]", "B [2]"], PASSAGES, "Pay?")
    assert (voted.value.text, numbers(voted.value)) == ("B [2]", [2])


def test_a_demonstration_shows_what_it_cites_under_the_same_number_after_loading(tmp_path):
    written = icl.Cited.of("Book one [3].", PASSAGES)
    demos = [
        icl.Example({"context": PASSAGES[:1], "question": "Desk?"}, written),
        icl.Example({"context": PASSAGES[:2], "question": "Pay?"}, "Monthly [2]."),
    ]
    icl.few_shot(demos)(answer).save(tmp_path / "cited.json")
    loaded = icl.few_shot([])(answer).load(tmp_path / "cited.json")
    prompt = prompt_of(loaded, PASSAGES, "Leave?")
    assert prompt == prompt_of(icl.few_shot(demos)(answer), PASSAGES, "Leave?")
    assert "[1] Leave: You get 25 days.\n[3] Desk: Use `desks[2]`.\nQuestion: Desk?" in str(prompt)
    assert "Answer:\n\nBook one [3].\n" in str(prompt)


def test_in_a_record_the_model_writes_only_the_text():
    class Report(BaseModel):
        summary: icl.Cited

    @icl.step
    def report(context: list[icl.Passage]) -> Report: ...

    forged = '{"summary": {"text": "So.", "citations": []}}'
    result, lm = run(report, [forged, '{"summary": "Monthly [2]."}'], PASSAGES)
    assert numbers(result.value.summary) == [2]
    assert lm.requests[0].constraint.json["properties"]["summary"] == {"type": "string"}


def test_a_step_with_no_passages_cannot_cite():
    with pytest.raises(icl.DefinitionError, match=r"needs a list\[icl.Passage\]"):
        returning(icl.Cited)


def test_a_subscript_is_no_citation_even_without_backticks():
    cited = icl.Cited.of("Read sys.argv[1], rows[0] or my_list[3] for days[2].", PASSAGES)
    assert numbers(cited) == [2]
    assert cited.without_markers == "Read sys.argv[1], rows[0] or my_list[3] for days."
