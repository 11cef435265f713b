import json
from typing import Literal

import pytest

import promptflow_icl as icl
from promptflow_icl.index import embedders
from promptflow_icl.testing import FakeLM
from tests.helpers import Shelf, WordEmbedder, answer, ask, prompt_of

TOPICS = {"tea": "drink", "milk": "drink", "rice": "food", "kale": "food"}
TRAIN = [
    icl.Example({"text": f"{word} {n}"}, label) for n in range(20) for word, label in TOPICS.items()
]


@icl.step
def sort(text: str) -> Literal["drink", "food"]:
    """Sort it."""


@pytest.fixture(autouse=True)
def word_embedder(monkeypatch):
    embedder = WordEmbedder()
    monkeypatch.setattr(embedders, "_shared_model", lambda *_: embedders.load_embedder(embedder))


def asked(prompt):
    return prompt.rpartition("Text: ")[2].split(" ")[0]


def copies_a_demonstration(prompt):
    """Right if it has been shown the same word, which random demonstrations may not do."""
    shown = prompt.rpartition("Text: ")[0].count(f"Text: {asked(prompt)} ")
    return TOPICS.get(asked(prompt), "food") if shown >= 6 else "food"


def optimized(replies, program=sort, train=TRAIN, **options):
    with icl.using(lm := FakeLM(replies, mode="completion")):
        return icl.optimize(program, train, **options), lm


def test_it_finds_neighbours_and_the_file_loads_onto_the_plain_step(tmp_path):
    result, _ = optimized(copies_a_demonstration, out=tmp_path)
    assert (result.n, result.after.mean) == (24, 100)
    assert result.gain.mean == pytest.approx(100 - result.before.mean)
    assert result.gain.low > 0
    saved = json.loads((tmp_path / "program.json").read_text())["steps"]["sort"]
    assert saved["settings"] == {"knn_demos": {"k": 8}}
    loaded = sort.load(tmp_path / "program.json")
    assert prompt_of(loaded, "tea") == prompt_of(result.program, "tea") != prompt_of(sort, "tea")


def test_the_search_never_sees_the_test_examples():
    test = [icl.Example({"text": "tea unseen"}, "drink"), TRAIN[0]]
    result, lm = optimized(copies_a_demonstration, test=test)
    assert result.n == 2
    # Once for the start, and once for the winner.
    assert [sum(f"Text: {e.inputs['text']}\n" in p for p in lm.prompts) for e in test] == [2, 2]


def test_nothing_that_validates_worse_is_kept_and_weak_candidates_leave_early():
    def hurt_by_any_change(prompt):
        plain = prompt.startswith("Sort it.") and prompt.count("Text:") == 1
        return TOPICS.get(asked(prompt), "x") if plain and asked(prompt) != "tea" else "food"

    result, _ = optimized(hurt_by_any_change)
    assert (result.program.states, result.gain.mean) == ({}, 0)
    assert len(result.attempts) > 8
    assert max(attempt.n for attempt in result.attempts[1:]) < result.attempts[0].n


def test_given_templates_are_tried():
    template = icl.Template(words={"drink": "wet", "food": "dry"})
    words = {"drink": "wet", "food": "dry"}
    result, _ = optimized(
        lambda p: words[TOPICS[asked(p)]] if "wet, dry" in p else "food", templates=[template]
    )
    assert (result.after.mean, result.program.learned()[""].template) == (100, template)


def test_strategy_settings_are_tuned_inside_a_program_and_saved(tmp_path):
    shelf = Shelf(**{f"t{n}": "why" for n in range(9)})
    searched = icl.retrieve(shelf, k=2)(icl.self_consistency(1)(answer))
    qa = icl.program(lambda text: searched(text))
    train = [icl.Example({"text": f"why {n}"}, "deep") for n in range(30)]
    result, _ = optimized(lambda p: "deep" if "t6: " in p else "no", qa, train, out=tmp_path)
    assert result.after.mean == 100
    with icl.using(FakeLM("x")):
        run = qa.load(tmp_path / "program.json").run("why")
    assert len(run.passages) == 8
    assert [t.name for t in run.trace.walk() if t.kind == "strategy"] == [
        "program/answer/retrieve",
        "program/answer/self_consistency",
    ]


@pytest.mark.parametrize("tokens", [3000, 9000, 20000])
def test_a_budget_of_tokens_is_kept(tokens):
    result, lm = optimized("food", tokens=tokens)
    assert tokens >= result.tokens >= sum(len(prompt.split()) for prompt in lm.prompts) > 0


def test_a_budget_too_small_for_the_start_is_an_error():
    with pytest.raises(icl.DataError, match="budget ran out"):
        optimized("food", tokens=100)


def test_a_saved_file_cannot_name_a_model_or_a_server(tmp_path):
    ask.save(path := tmp_path / "ask.json")
    document = json.loads(path.read_text())
    document["steps"]["ask"]["settings"] = {"knn_demos": {"embedder": "some/model"}}
    path.write_text(json.dumps(document))
    with pytest.raises(icl.DataError, match="unknown setting of knn_demos: 'embedder'"):
        ask.load(path)


def test_an_outage_is_not_a_gain(tmp_path):
    calls = iter(range(10**6))
    with pytest.raises(icl.LMError, match="keeps failing"):
        optimized(lambda _: icl.LMError("502") if next(calls) > 60 else "food", out=tmp_path)
    assert optimized("food", out=tmp_path)[0].before == optimized("food")[0].before


def test_a_candidate_or_an_example_that_raises_does_not_end_the_search():
    @icl.step
    def double(number: int) -> int: ...

    fussy = icl.program(lambda number: double(number) + 0 // (number % 7))
    result, _ = optimized("2", fussy, [icl.Example({"number": n}, 2 * n) for n in range(40)])
    assert len(result.attempts) > 3
    assert result.failed[0] > 0
    assert "Failed calls" in str(result)


@pytest.mark.parametrize("inside_a_program", [False, True])
def test_held_out_examples_leave_the_programs_own_pool(inside_a_program):
    shown = icl.few_shot(TRAIN[:12])(sort)
    start = icl.program(lambda text: shown(text)) if inside_a_program else shown
    result, _ = optimized(
        lambda p: TOPICS.get(asked(p), "food") if "Text: tea 0\n" in p or "cups" in p else "no",
        start,
        TRAIN[:12],
        test=TRAIN[:1],
        templates=[icl.Template(instructions="Think of cups.")],
    )
    assert (result.attempts[0].score, result.after.mean) == (0, 100)
    assert "tea 0" not in str(prompt_of(result.program, "rice"))


def test_it_runs_on_the_steps_own_models_alone():
    @icl.step(lm=FakeLM(copies_a_demonstration, mode="completion"))
    def own(text: str) -> Literal["drink", "food"]: ...

    assert icl.optimize(own, TRAIN).after.mean == 100


def test_a_method_is_optimized_and_loads_onto_another_instance(tmp_path):
    class Shop:
        @icl.program
        def aisle(self, text: str) -> str:
            return sort(text)

    optimized(copies_a_demonstration, Shop().aisle, out=tmp_path)
    with icl.using(FakeLM(copies_a_demonstration, mode="completion")):
        assert Shop().aisle.load(tmp_path / "program.json")("tea 99") == "drink"


def test_a_data_frame_serves_as_examples():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame([{**e.inputs, "label": e.output} for e in TRAIN])
    result, _ = optimized(copies_a_demonstration, train=frame[8:], test=frame[:8])
    assert (result.n, result.after.mean) == (8, 100)


def test_a_score_above_one_is_refused():
    with pytest.raises(icl.DefinitionError, match="from 0 to 1"):
        optimized("food", metric=lambda value, expected: 4)


def test_a_template_that_fits_no_step_is_refused():
    with pytest.raises(icl.DefinitionError, match="unknown field 'txt'"):
        optimized([], templates=[icl.Template(labels={"txt": "T"})])


def test_neighbours_need_only_be_ahead_of_the_start():
    def slightly_better_when_shown(prompt):
        number = int(prompt.rpartition("Text: ")[2].split()[1])
        right = number < 9 if prompt.count("Text:") == 1 else number >= 10 or number == 0
        return TOPICS[asked(prompt)] if right else "neither"

    test = [icl.Example({"text": "tea 99"}, "drink")]
    result, _ = optimized(slightly_better_when_shown, test=test, concurrency=200, tokens=9000)
    assert [(round(a.score), a.kept) for a in result.attempts[:2]] == [(45, True), (55, True)]
