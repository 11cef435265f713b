import math
from concurrent.futures import Future
from typing import Literal

import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from promptflow_icl.types import Reply
from tests.helpers import WordEmbedder, answer, ask, films, returning, run

Mood = Literal["good", "bad"]
DEMOS = [icl.Example({"question": "Dull."}, "bad")]


class Table(FakeLM):
    """Gives `logprobs(prompt, candidate)`."""

    def __init__(self, logprobs, **options):
        super().__init__("", mode="completion", **options)
        self.logprobs = logprobs

    def submit(self, request, on_text=None):
        self.requests.append(request)
        prompt, future = str(request.prompt), Future()
        scored = (icl.Completion(c, logprobs=self.logprobs(prompt, c)) for c in request.candidates)
        future.set_result(Reply(tuple(scored)))
        return future


def ranked(step, logprobs, *args, **options):
    with icl.using(lm := Table(logprobs, **options)):
        return step.run(*args), lm


@icl.step
def pick(question: str, options: list[str]) -> str: ...


def test_direct_scoring_gives_probabilities_in_one_request():
    odds = {"good": 0.1, "bad": 0.3}
    result, lm = ranked(icl.rank()(returning(Mood)), lambda _, c: (math.log(odds[c]),), "Meh.")
    assert result.value == "bad"
    assert result.probabilities == pytest.approx({"bad": 0.75, "good": 0.25})
    assert len(lm.requests) == 1


def test_label_words_are_what_is_scored():
    step = icl.rank()(returning(bool, template=icl.Template(words={"true": "aye", "false": "nay"})))
    result, lm = run(step, "nay")
    assert (result.value, lm.requests[0].candidates) == (False, ("aye", "nay"))


def test_calibration_divides_by_an_empty_input_which_is_scored_once():
    def biased(prompt, label):
        return (
            math.log(
                {"good": 0.9, "bad": 0.1}[label]
                if "N/A" in prompt
                else 0.6
                if label == "good"
                else 0.4
            ),
        )

    step = icl.rank("calibrated")(icl.few_shot(DEMOS)(returning(Mood)))
    with icl.using(lm := Table(biased)):
        assert step.run("Meh.").probabilities == pytest.approx({"bad": 6 / 7, "good": 1 / 7})
        assert step("Blah.") == "bad"
    assert [prompt.count("N/A") for prompt in lm.prompts] == [0, 1, 0]
    assert "Dull." in lm.prompts[1]


def test_channel_scoring_puts_the_label_first():
    step = icl.few_shot(DEMOS)(icl.rank("channel")(returning(Mood)))
    result, lm = ranked(
        step, lambda p, _: (-1, -1) if p.endswith("bad\nQuestion:") else (-1, -3), "Meh."
    )
    assert result.value == "bad"
    assert lm.prompts[0] == "Answer: bad\nQuestion: Dull.\n\nAnswer: good\nQuestion:"
    assert {request.candidates for request in lm.requests} == {("Meh.",)}


@pytest.mark.parametrize(
    ("normalize", "winner"), [("none", "a"), (None, "b b b"), ("unconditional", "c")]
)
def test_choices_given_as_an_input_are_normalised(normalize, winner):
    def logprobs(prompt, choice):
        if prompt == "Answer:":
            return {"a": (-1,), "b b b": (-1, -1, -1), "c": (-9,)}[choice]
        return {"a": (-2,), "b b b": (-1, -1, -1), "c": (-4,)}[choice]

    result, lm = ranked(
        icl.rank(normalize=normalize)(pick), logprobs, "Which?", ["a", "b b b", "c"]
    )
    assert result.value == winner
    assert lm.prompts[0] == "Question: Which?\nAnswer:"


def test_with_many_labels_the_neighbours_make_a_shortlist():
    names = tuple(f"label{n}" for n in range(30))
    pool = [
        icl.Example({"question": f"word{n} topic{n // 2}"}, name) for n, name in enumerate(names)
    ]
    knn = icl.knn_demos(pool, k=2, embedder=WordEmbedder())
    result, lm = run(icl.rank()(knn(returning(Literal[names]))), "label7", "topic3")
    assert (result.value, lm.requests[0].candidates) == ("label7", ("label6", "label7"))
    assert "label20" not in lm.prompts[0]


@pytest.mark.parametrize(
    ("strategies", "message"),
    [
        ((icl.rank(), icl.chain_of_thought()), "rank and chain_of_thought"),
        ((icl.chain_of_thought(), icl.rank()), "rank and chain_of_thought"),
        ((icl.rank(), icl.self_consistency()), "rank and self_consistency"),
        ((icl.self_consistency(), icl.rank()), "rank and self_consistency"),
        ((icl.rank(), icl.rank("channel")), "rank and rank"),
        ((icl.beam_search(), icl.best_of(2, len)), "beam_search and best_of"),
    ],
)
def test_strategies_that_cannot_work_together_are_refused(strategies, message):
    with pytest.raises(icl.DefinitionError, match=message):
        strategies[1](strategies[0](returning(Mood)))


def test_rank_needs_candidates():
    with pytest.raises(icl.DefinitionError, match="needs candidates"):
        icl.rank()(ask)
    with pytest.raises(icl.DefinitionError, match="method is one of"):
        icl.rank("noisy")
    with pytest.raises(icl.DataError, match="nothing to rank"):
        run(icl.rank()(pick), "x", "Which?", [])


def test_best_of_keeps_the_sample_with_the_highest_reward():
    def grounded(value, context):
        return sum(value in passage.text for passage in context)

    step = icl.retrieve(films())(icl.best_of(3, grounded)(icl.chain_of_thought()(answer)))
    result, lm = run(
        step, ["Hm. Answer: Lucas", "Said so. Answer: Scott", "Eh. Answer: X"], "Alien?"
    )
    assert (result.value, result.rationale, lm.requests[0].n) == ("Scott", "Said so.", 3)


def test_a_step_can_be_the_reward_without_becoming_the_answer():
    @icl.step
    def marks(essay: str) -> int: ...

    def replies(prompt, drafts=iter(["Why. Answer: short", "So. Answer: long"])):  # noqa: B008
        return str(9 if "long" in prompt else 1) if "Essay" in prompt else next(drafts)

    result, _ = run(icl.best_of(2, marks)(icl.chain_of_thought()(ask)), replies)
    assert (result.value, result.rationale, result.usage.requests) == ("long", "So.", 3)


@pytest.mark.parametrize(
    ("vote", "good", "requests"), [(0, 0.9, 1), (0.5, 0.45 + 1 / 6, 1), (1, 1 / 3, 0)]
)
def test_the_neighbours_get_their_share_of_the_say(vote, good, requests):
    pool = [
        icl.Example({"question": f"so {n}"}, mood) for n, mood in enumerate(["bad", "bad", "good"])
    ]
    step = icl.rank(vote=vote)(icl.knn_demos(pool, k=3, embedder=WordEmbedder())(returning(Mood)))
    result, lm = ranked(step, lambda _, label: (math.log(0.9 if label == "good" else 0.1),), "so")
    assert (result.probabilities["good"], len(lm.requests)) == (pytest.approx(good), requests)
