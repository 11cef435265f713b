"""Prompts and a saved file, as release 0.1.0 wrote them in pinned-v1.json."""

import json
from pathlib import Path
from typing import Literal

import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import WordEmbedder, answer, films, pairs, returning

PINNED = Path(__file__).with_name("pinned-v1.json")
MODES = ["chat", "completion", "seq2seq"]
# A chat model that is shown no rationale gets this in place of the label.
REASON_FIRST = "\nReason step by step before you answer."


def with_released_wording(stack, folder):
    """A saved program keeps the wording of its hops, though the default has changed."""
    file = json.loads(PINNED.read_text("utf-8"))["saved"]
    for step in file["steps"].values():
        step["traced"] = []
    (folder / "released.json").write_text(json.dumps(file), "utf-8")
    return stack.load(folder / "released.json")


@icl.step(template=PINNED.with_name("self_ask-v1.toml"), stop="\n")
def released_follow_up(question: str, known: str) -> str: ...


def stacks():
    knn = icl.knn_demos(pairs("Who made Heat?", "blue sky"), k=1, embedder=WordEmbedder())
    demonstrated = icl.few_shot(pairs("a", "b", "c", "d"), k=2, seed=3)(knn(answer))
    reasoned = icl.self_consistency(2)(icl.chain_of_thought()(demonstrated))
    label = returning(Literal["film", "book"])
    return {
        "multihop": icl.multihop(films(), k=3)(reasoned),
        "self_ask": icl.self_ask(films(), 1, k=2, query=released_follow_up)(answer),
        "channel": icl.rank("channel")(label),
        "calibrated": icl.rank("calibrated")(label),
    }


def reply(prompt):
    wants_reasons = prompt.endswith(("Reasoning:", REASON_FIRST))
    return "It is so.\nAnswer: Scott" if wants_reasons else "Ridley Scott"


def prompts(stack, mode):
    with icl.using(lm := FakeLM(reply, mode=mode)):
        stack("Who made Alien?")
    return sorted(lm.prompts)


def saved(path):
    train = [icl.Example({"question": "Who made Alien?"}, "Scott")]
    with icl.using(FakeLM(reply)):
        icl.bootstrap(with_released_wording(stacks()["multihop"], path.parent), train).save(path)
    return json.loads(path.read_text("utf-8"))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", stacks())
def test_prompts_are_as_released(name, mode, tmp_path):
    released = json.loads(PINNED.read_text("utf-8"))["prompts"][name][mode]
    if mode == "chat":
        released = [prompt.replace("Reasoning:", REASON_FIRST) for prompt in released]
    stack = stacks()[name]
    if name == "multihop":
        stack = with_released_wording(stack, tmp_path)
    assert prompts(stack, mode) == released


def test_a_chat_model_that_is_shown_a_rationale_gets_only_its_label():
    shown = icl.few_shot([icl.Example({"question": "a"}, "b", rationale="c")])(answer)
    with icl.using(lm := FakeLM(reply, mode="chat")):
        icl.chain_of_thought()(shown)([], "Who made Alien?")
    assert lm.prompts[0].endswith("Question: Who made Alien?\nReasoning:")


def test_a_saved_program_is_as_released(tmp_path):
    assert saved(tmp_path / "answer.json") == json.loads(PINNED.read_text("utf-8"))["saved"]
