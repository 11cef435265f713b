import dataclasses

import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import answer, ask, films, pairs, prompt_of, run


@dataclasses.dataclass(frozen=True)
class shouting(icl.BaseStrategy):
    marks: int = 1

    search_space = {"marks": (1, 3)}  # noqa: RUF012

    def edit(self, draft):
        return dataclasses.replace(draft, instructions="Shout.")

    def around(self, call):
        return call.proceed() + "!" * self.marks


def with_settings(step, tmp_path, settings):
    state = dataclasses.replace(step.learned()[""], settings=settings)
    dataclasses.replace(step, states={"": state}).save(path := tmp_path / "step.json")
    return step.load(path)


def test_a_strategy_is_a_value_that_edits_and_wraps():
    result, lm = run(dataclasses.replace(shouting(), marks=2)(ask), "Hi")
    assert result.value == "Hi!!"
    assert lm.prompts[0].startswith("Shout.")
    assert icl.self_consistency(5) == dataclasses.replace(icl.self_consistency(), n=5)
    with pytest.raises(icl.DefinitionError, match="n must be"):
        dataclasses.replace(icl.self_consistency(), n=0)


def test_saved_settings_reach_classes_and_tunable_functions(tmp_path):
    @icl.tunable(times=(1, 2))
    def repeated(separator, times=1):
        return icl.wrapping("repeated", lambda call: separator.join([call.proceed()] * times))

    step = repeated("-")(shouting()(ask))
    tuned = with_settings(step, tmp_path, {"shouting": {"marks": 3}, "repeated": {"times": 2}})
    assert (run(step, "a")[0].value, run(tuned, "a")[0].value) == ("a!", "a!!!-a!!!")
    with pytest.raises(icl.DataError, match="unknown setting of repeated"):
        with_settings(step, tmp_path, {"repeated": {"separator": "+"}})


def test_proceed_refuses_an_argument_that_the_step_lacks():
    with pytest.raises(icl.DefinitionError, match="Did you mean 'question'"):
        run(icl.wrapping("own", lambda call: call.proceed(qestion="x"))(ask), "x")


def test_a_users_strategy_can_score_candidates():
    def likeliest(call):
        assert call.score(["Lyon", "Paris"]) == [-5.0, -0.1]
        return "Paris"

    step = icl.wrapping("likeliest", likeliest)
    result, _ = run(icl.retrieve(films())(step(answer)), "Paris", "Alien?")
    assert result.trace.last_step.value == "Paris"
    with pytest.raises(icl.DefinitionError, match="goes below retrieve"):
        run(step(icl.retrieve(films())(answer)), "Paris", "Alien?")


def pipeline(inner, **options):
    return icl.program(lambda question: inner(question), **options)


def test_a_programs_steps_are_saved_once_they_are_declared_or_seen(tmp_path):
    inner, path = icl.few_shot(pairs("shown"))(ask), tmp_path / "program.json"
    with pytest.raises(icl.DefinitionError, match=r"steps=\["):
        pipeline(inner).save(path)
    run(called := pipeline(inner), "x")
    for program in (called, pipeline(inner, steps=[inner])):
        program.save(path)
        assert "A-shown" in str(prompt_of(pipeline(icl.few_shot([])(ask)).load(path), "new"))


def test_a_renamed_step_does_not_lose_its_state_in_silence(tmp_path):
    with icl.using(FakeLM("A-q")):
        icl.bootstrap(pipeline(ask), pairs("q")).save(path := tmp_path / "program.json")
    renamed = ask.named("reply")
    with pytest.raises(icl.DataError, match="'program/ask', which has no place"):
        pipeline(renamed, steps=[renamed]).load(path)
    with pytest.warns(UserWarning, match="name='ask'"):
        run(pipeline(renamed).load(path), "x")


def first_of_two(call):
    first = call.proceed()
    call.proceed()
    return first


@pytest.mark.parametrize(
    ("around", "value"), [(first_of_two, "Ann"), (lambda call: call.sample(2)[1].value, "Bob")]
)
def test_the_result_that_a_strategy_returns_is_the_one_explained_and_learned(around, value):
    step = icl.wrapping("pick", around)(icl.chain_of_thought()(ask))
    with icl.using(FakeLM(["For Ann.\nAnswer: Ann", "For Bob.\nAnswer: Bob"] * 2)):
        assert step.run("Who?").rationale == f"For {value}."
        learned = icl.bootstrap(step, [icl.Example({"question": "Who?"}, value)]).learned()
    assert [demo.output for demo in learned[""].traced] == [value]


def test_a_critic_hides_no_vote_and_a_discarded_draft_is_no_demonstration():
    critic = ask.named("critic")

    def revise(call):
        draft = call.proceed()
        if (better := critic(draft)) == "Fine":
            return draft
        call.discard()
        return better

    step = icl.wrapping("revise", revise, steps=[critic])(icl.self_consistency(2)(ask))
    assert run(step, ["Ann", "Ann", "Fine"])[0].votes == {"Ann": 2}
    with icl.using(FakeLM(["Ann", "Ann", "Bob"])):
        learned = icl.bootstrap(step, [icl.Example({"question": "Who?"}, "Bob")]).learned()
    assert [demo.output for state in learned.values() for demo in state.traced] == ["Bob"]


def test_a_strategy_cannot_go_to_the_model_past_a_search():
    step = icl.wrapping("direct", lambda call: call.ask(call.draft))(icl.retrieve(films())(answer))
    with pytest.raises(icl.DefinitionError, match="goes below retrieve"):
        run(step, "x")


def test_a_search_goes_by_the_default_of_an_argument_that_it_names():
    @icl.retrieve(films(), on=["question", "topic"])
    @icl.step
    def about(context: list[icl.Passage], question: str, topic: str = "films") -> str: ...

    assert run(about, "x", "Alien?")[0].trace.children[0].queries == ["Alien?\nfilms"]
