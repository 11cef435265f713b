import itertools
import re

import pandas as pd
import polars as pl
import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import WordEmbedder, answer, ask, films, pairs, prompt_of, returning

POOL = pairs("red apple pie", "red apple", "blue sky", "red")


def knn(examples, k, **options):
    return icl.knn_demos(examples, k=k, embedder=WordEmbedder(), **options)


def shown(step, *args):
    return re.findall(r"A-(.*)", str(prompt_of(step, *args, mode="completion")))


@pytest.mark.parametrize("strategy", [icl.few_shot, knn])
@pytest.mark.parametrize(("k", "count"), [(0, 0), (2, 2), (99, 4)])
def test_k_gives_that_many_or_the_pool(strategy, k, count):
    assert len(shown(strategy(POOL, k=k)(ask), "red")) == count


def test_few_shot_draws_from_all_of_a_sorted_pool():
    step = icl.few_shot(pairs(*(f"{label}{n}" for label in "ab" for n in range(100))), k=8)(ask)
    assert {text[0] for text in shown(step, "x")} == {"a", "b"}
    assert shown(step, "x") == shown(step, "y")


def test_fixed_demonstrations_come_first_and_the_nearest_last():
    edits = [knn(POOL, 3), icl.few_shot(pairs("fixed")), icl.chain_of_thought()]
    prompts = set()
    for order in itertools.permutations([*edits, icl.retrieve(films())]):
        step = answer
        for strategy in order:
            step = strategy(step)
        assert shown(step, "red apple pie tin") == ["fixed", "red", "red apple", "red apple pie"]
        prompts.add(prompt_of(step, "Alien"))
    assert len(prompts) == 1


def test_knn_goes_by_the_callers_text_unless_told_otherwise():
    @icl.step
    def rate(context: str, question: str, tone: str = "blue sky") -> str: ...

    assert shown(knn(POOL, 1)(rate), "blue sky blue sky", "red") == ["red"]
    pool = [icl.Example({"context": c, "question": q}, f"A-{c}") for c, q in ["xy", "yx"]]
    assert shown(knn(pool, 1, on="context")(rate), "x", "x") == ["x"]


@pytest.mark.parametrize("strategy", [icl.few_shot, knn])
def test_an_evaluated_example_is_never_its_own_demonstration(strategy):
    inner = strategy([*POOL, *pairs("Red  apple")], k=3)(ask)
    with icl.using(lm := FakeLM("x", mode="completion")):
        icl.evaluate(
            icl.program(lambda text: inner(text)), [icl.Example({"text": "red apple"}, "")]
        )
    demos = re.findall(r"A-(.*)", lm.prompts[0])
    assert sorted(demos) == ["blue sky", "red", "red apple pie"]


def test_a_demonstration_that_only_shares_one_input_with_the_example_stays():
    @icl.few_shot([icl.Example({"sentence": "Dog", "language": "French"}, "Chien")])
    @icl.step
    def translate(sentence: str, language: str) -> str: ...

    program = icl.program(lambda text, language: translate(text, language))
    with icl.using(lm := FakeLM("Chat")):
        icl.evaluate(program, [icl.Example({"text": "Cat", "language": "French"}, "Chat")])
    assert "Chien" in lm.prompts[0]


def test_an_examples_output_takes_the_steps_type():
    examples = [icl.Example({"question": 1}, "1,000"), icl.Example({"question": "b"}, [2, "two"])]
    prompt = str(prompt_of(icl.few_shot(examples)(returning(int)), "c", mode="completion"))
    assert "Question: 1\nAnswer: 1000\n\nQuestion: b\nAnswer: 2\n" in prompt


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_examples_may_be_a_dataframe(frame):
    rows = frame({"Question": ["blue sky", "red wine"], "answer": ["azure", "claret"]})
    nearest = icl.knn_demos(rows, k=1, embedder=WordEmbedder())
    assert "Question: red wine\nAnswer:\n\nclaret" in str(prompt_of(nearest(ask), "wine"))
    assert "azure" in str(prompt_of(icl.few_shot(rows)(ask), "wine"))


def test_demonstrations_may_be_given_as_a_file(tmp_path):
    (path := tmp_path / "train.csv").write_text("Question;Answer\nWho?;Ann\n")
    turns = prompt_of(icl.few_shot(path)(ask), "Why?").messages
    assert [turn.content for turn in turns[-3:-1]] == ["Question: Who?\nAnswer:", "Ann"]
