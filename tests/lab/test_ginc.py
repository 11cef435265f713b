import itertools

import numpy as np
import pytest

import promptflow_icl as icl
from promptflow_icl.lab import markov


def chance(mixture, concept, text):
    """By adding up every path of hidden states."""
    total = 0.0
    for path in itertools.product(range(len(mixture.tokens)), repeat=len(text)):
        if list(mixture.tokens[list(path)]) == list(text):
            moves = [mixture.moves[concept, a, b] for a, b in itertools.pairwise(path)]
            total += mixture.starts[concept, path[0]] * np.prod(moves)
    return total


@pytest.mark.parametrize("examples", [1, 3])
def test_bayes_equals_enumeration(examples):
    mixture = markov.generate(3, seed=1, concepts=3, entities=2, properties=3)
    prompt, _ = markov.draw_prompt(mixture, 1, examples, 3, np.random.default_rng(0))
    evidence = np.array([np.prod([chance(mixture, c, e) for e in prompt[:-1]]) for c in range(3)])
    last = [[chance(mixture, c, [*prompt[-1, :-1], t]) for t in range(3)] for c in range(3)]
    odds, posterior = markov.bayes(mixture, prompt[None])
    assert odds[0] == pytest.approx(evidence @ last / (evidence @ last).sum(), abs=1e-12)
    assert posterior[0] == pytest.approx(evidence / evidence.sum(), abs=1e-12)


def test_text_follows_its_concepts_odds():
    mixture = markov.generate(3, seed=1, concepts=2, entities=2, properties=3)
    texts = mixture.sample(np.ones(20_000, int), 2, np.random.default_rng(0))
    for text in itertools.product(range(3), repeat=2):
        assert (texts == text).all(1).mean() == pytest.approx(chance(mixture, 1, text), abs=0.01)


def test_accuracy_rises_with_length_and_count_and_the_ablations_remove_the_gain():
    rows = icl.lab.ginc(vocabulary=50, prompts=20).rows
    score = {(row["condition"], row["length"], row["k"]): row["score"] for row in rows}
    assert score["ginc", 3, 0] < score["ginc", 5, 0] <= score["ginc", 10, 0] == 100
    assert score["ginc", 3, 64] >= score["ginc", 3, 0] + 20
    assert [rows[0]["posterior"], rows[7]["posterior"] > 95] == [20, True]
    for name in ("one-concept", "random-transitions", "unseen-concepts"):
        assert score[name, 3, 64] <= score[name, 3, 0] + 10


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["transformer", "lstm"])
def test_training_learns_and_resumes_to_the_same_weights(learner, tmp_path, monkeypatch):
    from promptflow_icl.lab import learners

    text = np.tile([1, 2, 3, 0], (1, 10))
    whole, broken, resumed = (learners.build(learner, 4, 16, 1, 0) for _ in range(3))
    learners.train(whole, text, 120, 8, 0, None)
    passes = itertools.count()
    broken.register_forward_hook(lambda *_: 1 / 0 if next(passes) == 110 else None)
    with pytest.raises(ZeroDivisionError):
        learners.train(broken, text, 120, 8, 0, tmp_path / "kept")
    left = []
    resumed.register_forward_hook(lambda *_: left.append(1))
    learners.train(resumed, text, 120, 8, 0, tmp_path / "kept")
    assert len(left) == 20
    prompt = np.array([[[1, 2, 3], [1, 2, 0]]])
    assert learners.predict(resumed, prompt) == pytest.approx(learners.predict(whole, prompt))
    assert learners.predict(resumed, prompt).argmax() == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learner": "lsmt"}, "'lstm'"),
        ({"steps": 5}, "not trained"),
        ({"vocabulary": 1}, "least 2"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(icl.DefinitionError, match=message):
        icl.lab.ginc(**options)
