import json

import pytest
from pydantic import SecretStr

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from promptflow_icl.types import ToolCall
from tests.helpers import pairs, returning

STEP = returning(str, max_tokens=8)
TRAIN = [icl.Example({"question": f"q{n}"}, "ok") for n in range(8)]


@pytest.mark.parametrize("kind", ["llama", "gpt2", "t5"])
@pytest.mark.usefixtures("each_device")
def test_a_student_learns_the_accepted_runs_and_loads_through_hf(tiny, tmp_path, kind):
    result = icl.distill(
        icl.few_shot(pairs("shown"))(STEP),
        TRAIN,
        out=tmp_path,
        student=str(tiny(kind)[0]),
        teacher=FakeLM({"Question: q": "ok", "q7": "wrong"}),
        epochs=40,
        learning_rate=0.02,
    )
    assert result.calls == 7
    assert result.losses[-1] < result.losses[0] / 2
    assert not any(text in result.traces.read_text() for text in ("shown", "wrong"))
    assert json.loads((result.adapter / "adapter_config.json").read_text())["peft_type"] == "LORA"
    with icl.connect(result.lm) as student, icl.using(student):
        assert result.program("q1") == "ok"
        assert result.program.prompt("q1") == STEP.prompt("q1")


def test_a_reward_needs_no_labels_and_a_rerun_reuses_the_traces(tiny, tmp_path):
    def reward(value, question):
        return question < "q2"

    unlabelled = [icl.Example(example.inputs) for example in TRAIN]
    options = {"out": tmp_path, "student": str(tiny("llama")[0]), "reward": reward, "epochs": 0}
    result = icl.distill(STEP, unlabelled, teacher=FakeLM("ok", identity="t"), **options)
    assert [json.loads(line)["messages"] for line in result.traces.read_text().splitlines()] == [
        [
            {"role": "user", "content": f"Question: q{n}\nAnswer:"},
            {"role": "assistant", "content": "ok"},
        ]
        for n in (0, 1)
    ]
    assert icl.distill(STEP, unlabelled, teacher=FakeLM([], identity="t"), **options).calls == 2


def test_nothing_accepted_is_an_error(tiny, tmp_path):
    with pytest.raises(icl.DataError, match="nothing to learn"):
        icl.distill(STEP, TRAIN, out=tmp_path, student=str(tiny("llama")[0]), teacher=FakeLM("no"))


def test_an_outage_keeps_the_finished_runs_and_a_rerun_does_the_rest(tiny, tmp_path):
    options = {"out": tmp_path, "student": str(tiny("llama")[0]), "epochs": 0, "concurrency": 1}
    with pytest.raises(icl.LMError, match="5 of 8 runs failed"):
        icl.distill(STEP, TRAIN, teacher=FakeLM(["ok"] * 3, identity="t"), **options)
    assert icl.distill(STEP, TRAIN, teacher=FakeLM(["ok"] * 5, identity="t"), **options).calls == 8


def test_a_rerun_trains_again_only_after_a_change_and_keeps_the_earlier_result(tiny, tmp_path):
    def distilled(word):
        options = {"student": str(tiny("llama")[0]), "epochs": 40, "learning_rate": 0.02}
        result = icl.distill(
            STEP, TRAIN, lambda *_: 1, out=tmp_path, teacher=FakeLM(word), **options
        )
        with icl.using(result.lm):
            return result.program("q1"), result.losses

    first = distilled("ok")
    assert distilled("ok") == first
    assert not (tmp_path / "earlier").exists()
    with pytest.warns(UserWarning, match="The earlier one is now"):
        assert (first[0], distilled("no")[0]) == ("ok", "no")
    assert '"ok"' in (tmp_path / "earlier/1/traces.jsonl").read_text()
    assert (tmp_path / "earlier/1/adapter/adapter_config.json").is_file()


def test_inner_steps_lose_their_demonstrations_and_their_own_model(tiny, tmp_path):
    inner = icl.few_shot(pairs("shown"))(returning(str, lm=(own := FakeLM("own"))))
    program = icl.program(lambda question: inner(question))
    options = {"out": tmp_path, "student": str(tiny("llama")[0]), "epochs": 0}
    result = icl.distill(program, TRAIN, teacher=FakeLM("ok"), **options)
    with icl.using(student := FakeLM("student")):
        assert result.program("q1") == "student"
    assert (own.requests, student.prompts) == ([], ["Question: q1\nAnswer:"])


def test_no_secret_is_written(tiny, tmp_path):
    @icl.step
    def check(password: SecretStr) -> str: ...

    train = [icl.Example({"password": SecretStr("hunter2")}, "")]
    options = {"out": tmp_path, "student": str(tiny("llama")[0]), "epochs": 0}
    result = icl.distill(check, train, lambda *_: 1, teacher=FakeLM("hunter2 is weak"), **options)
    assert "is weak" in result.traces.read_text()
    assert "hunter2" not in "".join(path.read_text() for path in tmp_path.iterdir())


def test_an_answer_that_rests_on_tools_is_refused(tiny, tmp_path):
    def now() -> str:
        """The time."""
        return "noon"

    teacher = FakeLM([ToolCall("1", "now", "{}"), "ok"])
    options = {"out": tmp_path, "student": str(tiny("llama")[0]), "teacher": teacher}
    with pytest.raises(icl.DefinitionError, match="calls tools"):
        icl.distill(icl.react([now])(STEP), TRAIN[:1], **options)
