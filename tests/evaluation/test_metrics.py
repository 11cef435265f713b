import copy
import json
from typing import Literal

import pytest
import sacrebleu
from pydantic import BaseModel

import promptflow_icl as icl
from promptflow_icl.template.cited import Cited
from promptflow_icl.testing import FakeLM
from tests.helpers import answer, films


def scored(metric, predictions, expected):
    @icl.program
    def replay(n: int) -> str:
        return predictions[n]

    return icl.evaluate(replay, [icl.Example({"n": n}, e) for n, e in enumerate(expected)], metric)


@pytest.mark.parametrize(
    ("metric", "prediction", "expected", "score"),
    [
        (icl.accuracy, "Card arrival", "card_arrival", 1),
        (icl.accuracy, "A+", "A-", 0),
        (icl.accuracy, 3, "3", 1),
        (icl.numeric_match, "So she makes $1,234.50.", 1234.5, 1),
        (icl.numeric_match, 18, "9 * 2 = 18\n#### 18", 1),
        (icl.numeric_match, "−5", "5", 0),
        (icl.numeric_match, "pages 3-5", 5, 1),
        (icl.numeric_match, 2500.0, "2.5E+3", 1),
        (icl.numeric_match, "1/4", ".25", 1),
        (icl.numeric_match, 1234567, 1234568, 0),
        (icl.numeric_match, "no idea", 0, 0),
        (icl.numeric_match, Cited("It costs 12 [1]."), 12, 1),
        (icl.f1, Cited("Lima [2]"), "Lima", 1),
    ],
)
def test_single_scores(metric, prediction, expected, score):
    assert metric(prediction, expected) == score


def test_macro_f1_weighs_each_label_alike_and_counts_failures():
    # The fifth example has no prediction, so it fails.
    result = scored(icl.macro_f1, ["a", "a", "a", "a"], ["a", "a", "a", "b", "b"])
    assert (result.failed, result.score) == (1, pytest.approx(100 * (6 / 7 + 0) / 2))
    assert result.scores["macro_f1"].low < result.score < result.scores["macro_f1"].high


def test_a_failure_is_not_the_label_none_and_a_perfect_score_has_an_interval():
    assert scored(icl.macro_f1, ["None"], ["None", "None"]).score == pytest.approx(200 / 3)
    assert scored(icl.macro_f1, ["a"] * 12, ["a"] * 12).scores["macro_f1"].low == 75


def test_a_pooled_interval_does_not_depend_on_the_order_of_the_records():
    guesses, labels = "aabbcabcacbbca" * 2, "abbbcaacccbaca" * 2
    one, other = (scored(icl.macro_f1, guesses[::way], labels[::way]) for way in (1, -1))
    assert one.scores == other.scores


def test_bleu_is_sacrebleus_corpus_score():
    ours = ["the cat sat on the mat today", "a dog barked at the moon", "hello"]
    theirs = ["the cat sat on the mat", "the dog barked at the moon .", "good morning to you"]
    assert scored(icl.bleu, ours, theirs).score == pytest.approx(
        sacrebleu.corpus_bleu(ours, [theirs]).score
    )


def test_passage_recall_goes_by_named_passages_or_else_by_the_answer():
    asked = {"question": "Alien"}
    examples = [
        icl.Example(asked, "x", metadata={"passages": ["alien", "Scott"]}),
        icl.Example(asked, "Ridley Scott"),
        icl.Example(asked, "Chicago"),
    ]
    with icl.using(FakeLM("x")):
        result = icl.evaluate(icl.retrieve(films())(answer), examples, [icl.passage_recall, icl.f1])
    assert [record["scores"]["passage_recall"] for record in result.records] == [0.5, 1, 0]


def test_a_label_is_read_as_the_prediction_s_type():
    assert [icl.accuracy(*pair) for pair in [(False, 0), (3.0, 3), (True, 0)]] == [1, 1, 0]
    assert icl.macro_f1.count(True, 0) == {"gold false": 1, "guess true": 1, "right false": 0}


def test_feedback_is_a_number_that_keeps_its_words():
    feedback = icl.Feedback(0.5, "Too long.")
    assert (feedback + 1, str(feedback), json.dumps(feedback)) == (1.5, "0.5", "0.5")
    assert (copy.deepcopy(feedback).text, feedback.score) == ("Too long.", 0.5)
    with pytest.raises(TypeError, match="a number and then a text"):
        icl.Feedback("Too long.", 0.5)


class Invoice(BaseModel):
    number: str
    total: int


@pytest.mark.parametrize(
    ("metric", "prediction", "expected", "text"),
    [
        (icl.exact_match, "Lima", "lima", ""),
        (
            icl.exact_match,
            "Brno",
            ["Prague", "Praha"],
            'Expected "Prague" or "Praha", and got "Brno".',
        ),
        (
            icl.f1,
            "It is Lima",
            "Lima",
            'Expected "Lima", and got "It is Lima". '
            "The answer has the expected words, and others that it should leave out.",
        ),
        (icl.accuracy, ["bug", "ui"], ["billing", "bug"], "Missing: billing. Not expected: ui."),
        (icl.numeric_match, "many", 3, "The answer holds no number. Expected 3."),
        (
            icl.exact_match,
            Invoice(number="7", total=5),
            Invoice(number="7", total=50),
            "'total' should be 50, not 5.",
        ),
    ],
)
def test_a_built_in_metric_says_what_was_wrong(metric, prediction, expected, text):
    assert metric(prediction, expected).text == text


def test_passage_recall_names_the_missing_passage_and_the_record_says_where_each_ranked():
    example = icl.Example({"question": "Alien"}, "x", metadata={"passages": ["alien", "Scott"]})
    with icl.using(FakeLM("x")):
        [record] = icl.evaluate(
            icl.retrieve(films())(answer), [example], icl.passage_recall
        ).records
    assert record["feedback"] == {"passage_recall": 'The searches did not find "Scott".'}
    assert record["gold_passages"] == [
        {"name": "alien", "found": True, "ranks": [{"query": "Alien", "rank": 1}]},
        {"name": "Scott", "found": False, "ranks": []},
    ]


def test_labels_may_come_in_any_order_and_other_lists_may_not():
    @icl.program
    def tags(n: int) -> list[Literal["bug", "billing", "ui"]]:
        return [["billing", "bug"], ["bug"]][n]

    examples = [icl.Example({"n": n}, ["bug", "billing"]) for n in range(3)]
    result = icl.evaluate(tags, examples, [icl.exact_match, icl.accuracy, icl.f1, icl.macro_f1])
    means = [score.mean for score in result.scores.values()]
    assert means == pytest.approx([100 / 3, 100 / 3, 100 * (1 + 2 / 3) / 3, 100 * (0.8 + 0.5) / 2])
    assert icl.exact_match({"b", "a"}, ["a", "b"]) == 1
    assert icl.exact_match(["second", "first"], ["first", "second"]) == 0


def test_a_label_s_accent_may_be_a_character_of_its_own():
    assert icl.accuracy("Caf\u00e9", "Cafe\u0301") == 1
