import copy
import json

import pytest
import sacrebleu

import promptflow_icl as icl
from promptflow_icl.evaluation.feedback import Feedback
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
    feedback = Feedback(0.5, "Too long.")
    assert (feedback + 1, str(feedback), json.dumps(feedback)) == (1.5, "0.5", "0.5")
    assert (copy.deepcopy(feedback).text, feedback.score) == ("Too long.", 0.5)
    with pytest.raises(TypeError, match="a number and then a text"):
        Feedback("Too long.", 0.5)
