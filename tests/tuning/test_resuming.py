import itertools
import json

import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM

TRAIN = [icl.Example({"number": n}, 2 * n) for n in range(20)]
WORDING = icl.Template(instructions="Double it.")


@icl.step
def double(number: int) -> int: ...


def doubles_when_told(prompt):
    number = prompt.rpartition("Number: ")[2].split()[0]
    return str(int(number) * (2 if "Double" in prompt else -1)) if number.isdigit() else "Try."


def optimized(out, replies=doubles_when_told, program=double, train=TRAIN, weights="a", **options):
    with icl.using(lm := FakeLM(replies, identity=weights)):
        return icl.optimize(program, train, out=out, **{"templates": [WORDING]} | options), lm


def test_a_killed_search_pays_only_for_the_rest(tmp_path):
    whole, uninterrupted = optimized(None)
    calls = itertools.count()
    with pytest.raises(icl.LMUnavailable):
        optimized(
            tmp_path,
            lambda p: doubles_when_told(p) if next(calls) < 25 else icl.LMUnavailable("killed"),
            concurrency=1,
        )
    with (tmp_path / "replies.jsonl").open("a") as log:
        log.write('{"for": "torn')
    resumed, lm = optimized(tmp_path)
    assert len(lm.requests) == len(uninterrupted.requests) - 25
    assert (resumed.attempts, resumed.gain) == (whole.attempts, whole.gain)
    assert resumed.tokens == whole.tokens


def test_a_rerun_of_a_finished_search_asks_nothing_and_spends_the_same(tmp_path):
    first, _ = optimized(tmp_path, templates=[], tokens=4000)
    again, lm = optimized(tmp_path, templates=[], tokens=4000)
    assert (lm.requests, again.attempts, again.tokens) == ([], first.attempts, first.tokens)
    assert not (tmp_path / "earlier").exists()


@pytest.mark.parametrize("change", ["code", "labels", "metric", "weights"])
def test_a_rerun_after_a_change_gives_the_new_result_and_keeps_the_old(tmp_path, change):
    offset = [0]
    program = icl.program(lambda number: double(number) + offset[0])
    assert optimized(tmp_path, program=program)[0].after.mean == 100
    first = (tmp_path / "program.json").read_text()
    offset[0] = 1000 * (change == "code")
    options = {
        "code": {},
        "labels": {"train": [icl.Example(example.inputs, -99) for example in TRAIN]},
        "metric": {"metric": lambda value, expected: 0.0},
        "weights": {"replies": "-99", "weights": "b"},
    }[change]
    with pytest.warns(UserWarning, match="The earlier one is now"):
        assert optimized(tmp_path, program=program, **options)[0].after.mean == 0
    assert (tmp_path / "earlier/1/program.json").read_text() == first
    assert "Double it." not in (tmp_path / "program.json").read_text()


def test_a_model_with_no_identity_is_asked_again(tmp_path):
    optimized(tmp_path)
    with pytest.warns(UserWarning) as caught:
        result, _ = optimized(tmp_path, lambda _: "-99", weights=None)
    assert result.after.mean == 0
    assert "does not say which weights" in str(caught[0].message)


def test_a_step_that_a_candidate_leaves_alone_is_not_paid_for_again():
    @icl.step
    def spell(digits: int) -> str: ...

    program = icl.program(lambda number: (spell(number), double(number))[1])
    result, lm = optimized(None, lambda p: "x" if "Digits" in p else doubles_when_told(p), program)
    assert result.after.mean == 100
    assert sum("Digits" in prompt for prompt in lm.prompts) == len(TRAIN)


def test_a_folder_of_the_first_format_keeps_its_files(tmp_path):
    settings = {"step": {"double": "(number: int) -> int"}, "budget": [60, None]}
    manifest = {"format": "promptflow_icl search", "version": 1, "settings": settings}
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    (tmp_path / "trials.jsonl").write_text(journal := '["a1", [[[1.0, 0, null]], 9, 0.1]]\n')
    double.save(tmp_path / "program.json")
    released = (tmp_path / "program.json").read_text()
    with pytest.warns(UserWarning, match="The earlier one is now"):
        optimized(tmp_path)
    assert json.loads((tmp_path / "run.json").read_text()) == manifest
    assert (tmp_path / "trials.jsonl").read_text() == journal
    assert (tmp_path / "earlier/1/program.json").read_text() == released


def test_another_programs_folder_is_refused(tmp_path):
    optimized(tmp_path)
    with pytest.raises(icl.DataError, match="holds work on 'double'"):
        optimized(tmp_path, program=double.named("twice"))
