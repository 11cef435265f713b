import re

import pytest

import promptflow_icl as icl
from promptflow_icl.lab.task import SAMPLES
from tests.helpers import pairs


@pytest.fixture
def shown(pets):
    """From a condition to the inputs and outputs in a prompt, and the candidates."""

    def run(condition, **options):
        lm = icl.testing.FakeLM("cat", mode="completion")
        options = {"k": 8, "seeds": 1, "methods": "direct", "templates": "minimal", **options}
        icl.lab.ablate(**pets, lm=lm, conditions=condition, limit=1, **options)
        run.prompt = lm.prompts[-1]
        inputs, outputs = (
            re.findall(f"{label}: (.+)", run.prompt) for label in ("Input", "Output")
        )
        return inputs[:-1], outputs, lm.requests[-1].candidates

    return run


@pytest.mark.parametrize(("condition", "right"), [("gold", 8), ("correct-75", 6), ("correct-0", 0)])
def test_the_share_of_right_labels_is_exact_over_the_same_inputs(shown, condition, right):
    inputs, outputs, _ = shown(condition)
    assert sum(map(str.startswith, inputs, outputs)) == right
    assert inputs == shown("random")[0]


def test_unrelated_inputs_and_halves_keep_the_other_part(shown):
    inputs, labels, _ = shown("random")
    unrelated, kept, _ = shown("unrelated-inputs")
    assert kept == labels != shown("gold")[1]
    assert len(set(unrelated) & set((SAMPLES / "unrelated.txt").read_text().splitlines())) == 8
    assert shown("inputs-only")[:2] == (inputs, [])
    assert shown("labels-only")[:2] == ([], labels)


def test_english_words_hide_the_labels_that_are_still_ranked(shown):
    _, outputs, candidates = shown("english-words")
    assert (len(set(outputs) - {"cat", "dog"}), candidates) == (2, ("cat", "dog"))


def test_only_the_written_template_describes_the_task(shown):
    assert shown("none")[:2] == ([], [])
    assert shown.prompt.startswith("Input: ")
    shown("none", templates="written")
    assert shown.prompt.startswith("Classify the text.\nLabel is one of: cat, dog.\n\nText: ")
    shown("gold", methods="channel")
    assert re.fullmatch(r"(Output: \w+\nInput: .+\n\n){8}Output: \w+\nInput:", shown.prompt)


def test_a_model_that_follows_demonstrations_is_right_under_remapped_labels(pets, copier, tmp_path):
    names = ["none", "gold", "correct-0", "swapped", "renamed"]
    options = {"methods": "direct", "templates": "minimal", "seeds": 2, "out": tmp_path}
    result = icl.lab.ablate(**pets, lm=copier, conditions=names, **options)
    assert [row["score"] for row in result.rows] == [33.33, 100, 0, 100, 100]
    assert [(row["k"], len(row["repeats"])) for row in result.rows[:2]] == [(0, 1), (16, 2)]
    assert "gold labels 100, no demonstrations 33" in result.finding


def test_a_random_label_in_multiple_choice_is_one_of_the_examples_own():
    rows = [
        icl.Example({"question": f"q{n}", "choices": [f"a{n}", f"b{n}"]}, f"a{n}")
        for n in range(20)
    ]
    lm = icl.testing.FakeLM("a0", mode="completion")
    result = icl.lab.ablate(
        rows[:1], rows[1:], lm=lm, conditions="random", methods="direct", seeds=1
    )
    found = re.findall(r"q(\d+)\n\w+: (\w)(\d+)", lm.prompts[-1])
    assert [own for own, _, _ in found] == [own for _, _, own in found]
    assert (len(found), {letter for _, letter, _ in found}) == (16, {"a", "b"})
    assert [(row["template"], row["score"]) for row in result.rows] == [
        ("minimal", 100),
        ("written", 100),
    ]


def test_open_questions_are_refused(copier):
    with pytest.raises(icl.DefinitionError, match="needs labels or choices"):
        icl.lab.ablate(pairs("a", "b", "c", "d"), lm=copier, k=1)
