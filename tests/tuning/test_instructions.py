import json
from typing import Literal

import pytest
from pydantic import SecretStr

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from promptflow_icl.types import Completion
from tests.helpers import Shelf, answer

TRAIN = [icl.Example({"number": n}, f"{('even', 'odd')[n % 2]}!") for n in range(30)]


@icl.step
def route(number: int) -> Literal["left", "right"]:
    """Pick a side."""


@icl.step
def left(note: str) -> str:
    """Say even."""


@icl.step
def right(note: str) -> str:
    """Say something."""


def desk():
    """No example fits an inner step, so only instructions and bootstrapping can help."""

    @icl.program
    def desk(number: int) -> str:
        """Name the parity."""
        return {"left": left, "right": right}[route(number)](f"note {number}")

    return desk


def worker(prompt):
    if "Number: " in prompt:
        is_odd = int(prompt.rpartition("Number: ")[2].split()[0]) % 2
        return "right" if is_odd and "Odd goes right." in prompt else "left"
    if "Say even." in prompt:
        return "even!"
    return "odd!" if "Say odd." in prompt else "something"


def revision(text):
    return json.dumps({"problem": "It is vague.", "new_instruction": text})


def optimized(writer, program=None, student=worker, train=TRAIN, **options):
    """The teacher writes instructions, and gets every bootstrapped run wrong."""
    teacher = FakeLM(lambda p: writer(p) if "Old instruction:" in p else "left")
    with icl.using(FakeLM(student, identity="student")):
        result = icl.optimize(program or desk(), train, teacher=teacher, **options)
    return result, [prompt for prompt in teacher.prompts if "Old instruction:" in prompt]


def instructions(result):
    return {path: state.template.instructions for path, state in result.program.states.items()}


def test_a_router_is_mended_and_then_the_step_that_it_never_reached():
    def writer(prompt):
        if "Step: route" in prompt:
            return revision("Odd goes right.")
        return revision("Say odd." if "Step: right" in prompt else "Be good.")

    def partly_right(value, expected):
        return 1 if value == expected else 0.3 if value == "something" else 0

    result, _ = optimized(writer, metric=partly_right)
    assert instructions(result) == {"/route": "Odd goes right.", "/right": "Say odd."}
    assert result.after.mean == 100 > result.before.mean
    assert "Kept: desk/route: new instruction; desk/right: new instruction." in str(result)


def test_each_step_is_shown_its_own_call_and_the_metrics_words():
    def metric(value, expected):
        return icl.Feedback(value == expected, "Mind the remainder.")

    _, prompts = optimized(lambda _: revision("Be good."), metric=metric)
    of_route, of_left = prompts[:2]
    assert "Old instruction: Pick a side." in of_route
    assert "Literal['left', 'right']" in of_route
    assert "The step wrote: left\n  The program then gave: even!" in of_route
    assert "note:" not in of_route
    assert "Old instruction: Say even." in of_left
    assert "- note: note " in of_left
    assert all("Feedback: Mind the remainder." in prompt for prompt in prompts)


def test_a_bare_score_is_explained_by_the_expected_output():
    _, prompts = optimized(lambda _: revision("Be good."), metric=lambda a, b: float(a == b))
    assert "It scored 0 out of 1. The right result is: odd!" in prompts[0]


@pytest.mark.parametrize("metric", [icl.f1, icl.passage_recall])
def test_the_step_that_writes_queries_learns_which_passage_was_missed(metric):
    def student(prompt):
        if "Look for the director." in prompt:
            return "director"
        return "Scott" if "Ridley: " in prompt else "nothing"

    search = icl.multihop(Shelf(Alien="film", Ridley="director"), k=2)
    gold = {"passages": ["Alien", "Ridley"]}
    train = [icl.Example({"question": f"film {n}"}, "Scott", metadata=gold) for n in range(12)]
    program = icl.program(lambda question: search(answer)(question))
    result, prompts = optimized(
        lambda _: revision("Look for the director."), program, student, train, metric=metric
    )
    assert "Step: hop2" in prompts[0]
    assert prompts[0].count('The searches did not find "Ridley".') == prompts[0].count("Feedback:")
    assert (result.before.mean < 100, result.after.mean) == (True, 100)


TWO_LINES = "Pick one of {these}:\nOdd goes right. Even goes left."


@pytest.mark.parametrize(
    "reply",
    [
        revision(TWO_LINES),
        revision(f"Here is an improved instruction:\n{TWO_LINES}"),
        f"Here is an improved instruction:\n\n```json\n{revision(TWO_LINES)}\n```",
        TWO_LINES,
        f"Here's an improved instruction for the step:\n{TWO_LINES}",
        f"Here is an improved instruction:\n\n{TWO_LINES}",
        f'Sure! Here is the instruction that I would use:\n\n"{TWO_LINES}"',
        f"**New instruction:**\n```text\n{TWO_LINES}\n```\nI hope that this helps.",
    ],
)
def test_a_proposal_is_whole_and_has_no_preamble(reply):
    sides = [icl.Example({"number": n}, ("left", "right")[n % 2]) for n in range(12)]
    result, _ = optimized(lambda _: reply, route, train=sides)
    assert instructions(result) == {"": TWO_LINES}


@pytest.mark.parametrize(
    "opening", ["If it asks for assembly instructions: ask.", "Follow this instruction:\n\nAsk."]
)
def test_a_proposal_may_itself_speak_of_instructions(opening):
    sides = [icl.Example({"number": n}, ("left", "right")[n % 2]) for n in range(12)]
    result, _ = optimized(lambda _: revision(f"{opening} {TWO_LINES}"), route, train=sides)
    assert instructions(result) == {"": f"{opening} {TWO_LINES}"}


def test_a_proposal_that_was_cut_off_is_not_used():
    sides = [icl.Example({"number": n}, ("left", "right")[n % 2]) for n in range(12)]
    result, prompts = optimized(
        lambda _: Completion("Odd goes right. And", cut=True), route, train=sides
    )
    assert prompts
    assert instructions(result) == {}


def test_a_writer_that_cannot_be_reached_is_an_error():
    with pytest.raises(icl.LMUnavailable, match="no such host"):
        optimized(lambda _: icl.LMUnavailable("no such host"))


def test_with_no_other_model_a_steps_own_writes_its_instruction():
    lm = FakeLM(lambda p: revision("Odd goes right.") if "Old instruction:" in p else worker(p))

    @icl.step(lm=lm)
    def own(number: int) -> Literal["left", "right"]: ...

    sides = [icl.Example({"number": n}, ("left", "right")[n % 2]) for n in range(12)]
    assert instructions(icl.optimize(own, sides)) == {"": "Odd goes right."}


def test_the_writer_and_the_folder_get_no_secret(tmp_path):
    @icl.step
    def check(text: str) -> str: ...

    @icl.program
    def login(user: int, password: SecretStr) -> str:
        return check(f"{user} {password.get_secret_value()}")

    train = [icl.Example({"user": n, "password": SecretStr(f"hunter{n}")}, "in") for n in range(12)]
    echo = lambda prompt: prompt.rpartition("Text: ")[2].splitlines()[0]  # noqa: E731
    _, prompts = optimized(lambda _: revision("Be good."), login, echo, train, out=tmp_path)
    written = [path.read_text() for path in tmp_path.iterdir()]
    assert prompts
    assert "hunter" not in "".join(prompts + written)


def test_nothing_is_printed_and_only_json_is_written(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    optimized(lambda _: revision("Odd goes right."), out="search")
    assert capfd.readouterr() == ("", "")
    names = {path.name for path in tmp_path.rglob("*")} - {".lock"}
    assert names == {"search", "run.json", "replies.jsonl", "program.json"}
