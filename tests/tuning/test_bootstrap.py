import json
import subprocess
import sys
from pathlib import Path

import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import Shelf, WordEmbedder, answer, ask, films, pairs, prompt_of, run

ALIEN, HEAT = "Where did the Alien director live?", "Where did the Heat director live?"
TRAIN = [icl.Example({"question": ALIEN}, "Tyneside"), icl.Example({"question": HEAT}, "Chicago")]
FIXTURE = Path(__file__).with_name("program-v1.json")


def teacher(prompt):
    """Right about Alien, and wrong about Heat."""
    last = prompt.rsplit("Context:", 1)[1]
    if last.endswith("Search query:"):
        return "lies Tyneside" if "grew up" in last else "Ridley Scott grew"
    return "It lies there.\nAnswer: Tyneside"


def build(index=None, pool=()):
    step = icl.knn_demos(pool, k=1, embedder=WordEmbedder())(answer)
    return icl.multihop(index or films(), hops=3)(icl.chain_of_thought()(step))


def prompts_of(program):
    return run(program, ["one", "two", "So.\nAnswer: three"], "Who made Heat?")[1].prompts


@pytest.fixture
def compiled():
    with icl.using(FakeLM(teacher)):
        return icl.bootstrap(build(pool=pairs("Who made tea?", "blue sky")), TRAIN)


def test_each_hop_gets_demonstrations_before_and_after_save_and_load(compiled, tmp_path):
    compiled.save(path := tmp_path / "qa.json")
    for program in (compiled, build().load(path)):
        hop2, hop3, final = prompts_of(program)
        assert f"{ALIEN}\nSearch query:\n\nRidley Scott grew" in hop2
        assert f"{ALIEN}\nSearch query:\n\nlies Tyneside" in hop3
        assert f"{ALIEN}\nReasoning:\n\nIt lies there.\nAnswer: Tyneside" in final
        assert final.index("A-Who made tea?") < final.index(ALIEN)
        assert HEAT not in hop2 + hop3 + final
    assert list(json.loads(path.read_text())["steps"]) == [
        "answer",
        "answer/multihop/hop2",
        "answer/multihop/hop3",
    ]


def test_a_traced_demonstration_has_two_passages_and_one_holds_the_answer(compiled):
    [demo] = compiled.learned()[""].traced
    assert [passage.title for passage in demo.inputs["context"]] == ["Alien", "Shields"]


def test_a_new_process_gives_the_same_prompts(compiled, tmp_path):
    compiled.save(path := tmp_path / "qa.json")
    script = (
        "import json, sys; from tests.tuning.test_bootstrap import build, prompts_of\n"
        "print(json.dumps(prompts_of(build().load(sys.argv[1]))))"
    )
    root = Path(__file__).parents[2]
    printed = subprocess.check_output([sys.executable, "-c", script, path], cwd=root)
    assert json.loads(printed) == prompts_of(compiled)


def test_the_first_format_still_opens():
    assert all(ALIEN in prompt for prompt in prompts_of(build().load(FIXTURE)))


def test_a_saved_program_loads_over_another_index(compiled):
    hop2 = prompts_of(build(Shelf(Other="Who knows.")).load(compiled))[0]
    assert "Ridley Scott grew" in hop2
    assert "Other: Who knows." in hop2


def test_the_original_is_unchanged():
    original = build()
    with icl.using(FakeLM(teacher)):
        icl.bootstrap(original, TRAIN)
    assert ALIEN not in "".join(prompts_of(original))


def test_a_compiled_step_keeps_its_demonstrations_inside_a_program(compiled, tmp_path):
    def around(inner):
        return icl.program(lambda question: inner(question), steps=[inner])

    around(compiled).save(path := tmp_path / "outer.json")
    assert prompts_of(around(compiled)) == prompts_of(compiled)
    assert prompts_of(around(build()).load(path)) == prompts_of(compiled)


def test_only_the_winning_sample_is_kept():
    step = icl.self_consistency(3)(icl.chain_of_thought()(ask))
    with icl.using(FakeLM(["Lost. Answer: x", "Won. Answer: A-q", "Too. Answer: A-q"])):
        prompt = str(prompt_of(icl.bootstrap(step, pairs("q")), "new"))
    assert "Won." in prompt
    assert "Lost." not in prompt


def test_an_example_is_not_its_own_demonstration_in_any_step(compiled):
    with icl.using(lm := FakeLM(teacher)):
        icl.bootstrap(icl.few_shot(TRAIN)(compiled), TRAIN[:1])
        icl.evaluate(compiled, TRAIN[:1])
    assert [prompt.count(ALIEN) for prompt in lm.prompts] == [1] * 6


def test_bootstrap_stops_at_k_and_warns_when_nothing_is_right():
    train = [icl.Example({"question": str(n)}, "x") for n in range(20)]
    with icl.using(lm := FakeLM("x")):
        assert len(icl.bootstrap(ask, train, k=2).learned()[""].traced) == len(lm.requests) == 2
    with pytest.warns(UserWarning, match="none of 20"):
        icl.bootstrap(ask, train, teacher=FakeLM("y"))


def test_one_failed_request_does_not_end_bootstrapping():
    with icl.using(FakeLM({"good": "A-good", "bad": icl.LMError("400")})):
        assert len(icl.bootstrap(ask, pairs("good", "bad")).learned()[""].traced) == 1


def test_save_overwrites_only_a_saved_program(tmp_path):
    (path := tmp_path / "data.json").write_text("[1]")
    with pytest.raises(icl.DataError, match="is not a saved program"):
        ask.save(path)
    assert path.read_text() == "[1]"
    for step in (ask, icl.few_shot(pairs("newer"))(ask)):
        step.save(tmp_path / "ask.json")
    assert "newer" in (tmp_path / "ask.json").read_text()


def test_steps_made_at_run_time_are_found_by_tracing(tmp_path):
    @icl.program
    def late(question: str) -> str:
        @icl.step
        def inner(question: str) -> str: ...

        return inner(question)

    with icl.using(FakeLM("A-q")):
        icl.bootstrap(late, pairs("q")).save(path := tmp_path / "late.json")
    assert "A-q" in str(prompt_of(late.load(path), "new"))


def test_load_fails_with_the_reason(compiled, tmp_path):
    @icl.step(name="answer")
    def counts(context: list[icl.Passage], question: str) -> int: ...

    compiled.save(path := tmp_path / "qa.json")
    knn = icl.knn_demos([], embedder=WordEmbedder())
    for program, message in [
        (icl.multihop(films(), 3)(counts), r"was \(context: .*\) -> str, and is .* -> int"),
        (icl.multihop(films(), 2)(knn(answer)), "'answer/multihop/hop3', which has no place"),
        (icl.multihop(films(), 3)(answer), "examples for knn_demos"),
        (ask, "holds the program 'answer'"),
    ]:
        with pytest.raises(icl.DataError, match=message):
            program.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "Upgrade"), ({"format": "x"}, "is not a"), ({"steps": [1]}, "not a valid")],
)
def test_a_file_of_another_kind_is_refused(tmp_path, change, message):
    (path := tmp_path / "qa.json").write_text(json.dumps(json.loads(FIXTURE.read_text()) | change))
    with pytest.raises(icl.DataError, match=message):
        build().load(path)


def test_wild_settings_in_a_file_are_refused_or_cost_nothing(tmp_path):
    def loaded(settings):
        document = json.loads(FIXTURE.read_text())
        document["steps"]["answer"]["settings"] = settings
        (path := tmp_path / "qa.json").write_text(json.dumps(document))
        return build().load(path)

    assert prompts_of(loaded({"multihop": {"k": 10**12}})) == prompts_of(loaded({}))
    for settings in ({"few_shot": {"seed": [1]}}, {"multihop": {"queries": 10**9}}):
        with pytest.raises(icl.DataError, match="saved step 'answer' does not fit"):
            loaded(settings)


def test_two_steps_with_one_name_are_refused(tmp_path):
    one, other = icl.few_shot(pairs("a"))(ask), icl.few_shot(pairs("b"))(ask)
    with pytest.raises(icl.DefinitionError, match="Two different steps"):
        icl.program(lambda q: one(q) + other(q), steps=[one, other]).save(tmp_path / "x.json")


def test_a_knn_pool_is_embedded_once_through_bootstrapping():
    class Counting(WordEmbedder):
        pools = 0

        def embed_queries(self, texts):
            self.pools += len(texts) > 1
            return super().embed_queries(texts)

    step = icl.knn_demos(pairs("a", "b"), k=1, embedder=(embedder := Counting()))(ask)
    with icl.using(FakeLM("A-q")):
        icl.bootstrap(step, pairs("q"))("new")
    assert embedder.pools == 1
