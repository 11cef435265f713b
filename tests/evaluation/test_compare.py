import io

import pytest
from rich.console import Console

import promptflow_icl as icl
from tests.evaluation.helpers import RIGHT, evaluated
from tests.helpers import pairs

MANY = pairs(*(f"q{number}." for number in range(49)))


def printed(comparison):
    console = Console(file=io.StringIO(), width=200)
    console.print(comparison)
    return console.file.getvalue()


def right(prompt):
    return "A-" + prompt.partition("Question: ")[2].split()[0]


def test_every_metric_counts_and_a_shortened_list_says_so():
    options = {"examples": MANY, "metric": [icl.exact_match, icl.f1]}
    before, _ = evaluated("no", **options)
    after, _ = evaluated(lambda prompt: f"{right(prompt)} perhaps", **options)
    text = printed(icl.compare(before, after))
    assert "exact_match: of 49 examples, 0 got better and 0 worse. The difference is within" in text
    assert "f1: of 49 examples, 49 got better and 0 worse. The difference is clear of" in text
    assert "These are 10 of 49 changed examples" in text


def test_a_difference_that_is_only_failed_calls_is_not_called_real():
    before, _ = evaluated(lambda p: icl.LMError("502") if "q1" in p else right(p), examples=MANY)
    found = icl.compare(before, evaluated(right, examples=MANY)[0])
    assert found.gains["exact_match"].low > 0
    assert found.gains_without_failures["exact_match"].mean == 0
    assert "rests on the 11 examples that failed: without them it is +0.0" in printed(found)
    assert "clear of" not in printed(found)


def test_a_changed_row_shows_its_id_and_each_input_by_name():
    def entails(answer):
        return icl.program(lambda premise, hypothesis: answer)

    example = icl.Example({"premise": "A long premise", "hypothesis": "Short"}, "yes", id="snli-7")
    text = printed(icl.compare(*(icl.evaluate(entails(said), [example]) for said in ("no", "yes"))))
    assert "snli-7" in text
    assert 0 < text.index("premise: A long premise") < text.index("hypothesis: Short")


def test_a_run_that_has_not_finished_is_named(tmp_path):
    evaluated(RIGHT, out=tmp_path / "whole")
    with pytest.raises(icl.LMUnavailable):
        evaluated(RIGHT | {"six": icl.LMUnavailable("down")}, out=tmp_path / "cut", concurrency=1)
    found = icl.compare(tmp_path / "whole", tmp_path / "cut")
    assert "cut has 2 of 4 examples" in " ".join(printed(found).split())
    assert [found.figures()[side]["planned"] for side in ("before", "after")] == [2, 4]


def test_a_metric_that_has_changed_under_its_name_is_pointed_out():
    runs = [evaluated(RIGHT, metric=lambda *_, score=score: score)[0] for score in (0, 1)]
    assert "gives 4 unchanged predictions another score" in icl.compare(*runs).caveats[0]
    runs = [evaluated(RIGHT, metric={"score": metric})[0] for metric in (icl.f1, icl.accuracy)]
    with pytest.raises(icl.DataError, match="no metric in common"):
        icl.compare(*runs)


def test_a_real_difference_that_failures_enlarge_is_also_given_without_them():
    def reply(prompt):
        return icl.LMError("502") if "q1" in prompt else "no" if "q2" in prompt else right(prompt)

    found = icl.compare(evaluated(reply, examples=MANY)[0], evaluated(right, examples=MANY)[0])
    assert "clear of the noise: without the 11 that failed it is +28.9" in printed(found)


def test_the_built_in_print_shows_the_tables():
    before, after = evaluated("no")[0], evaluated(RIGHT)[0]
    assert "100.0 (51.0–100.0)" in str(after)
    assert "4 got better and 0 worse" in str(icl.compare(before, after))


def test_a_metric_of_the_whole_run_has_no_gain_on_one_example():
    metric = [icl.accuracy, icl.macro_f1]
    found = icl.compare(evaluated("no", metric=metric)[0], evaluated(RIGHT, metric=metric)[0])
    assert [change.gains for change in found.changes] == [{"accuracy": 100}] * 4
    assert "macro_f1: scored over the whole run." in printed(found)
