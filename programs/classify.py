"""Classify any labelled file: by a model, by the nearest examples' vote, and by both together."""

import random
from pathlib import Path
from typing import Any, Literal

import promptflow_icl as icl
from promptflow_icl.cli.task import Public, Task, main

WORDING = Path(__file__).resolve().parents[1] / "templates" / "classify.toml"
PUBLIC = {
    "banking77": Public("mteb/banking77", "train.jsonl", "test.jsonl", {"output": "label_text"}),
    "sst2": Public("SetFit/sst2", "train.jsonl", "dev.jsonl", {"output": "label_text"}),
    "trec": Public("SetFit/TREC-QC", "train.jsonl", "test.jsonl", {"output": "label_coarse_text"}),
}
WEIGHING_EXAMPLES = 100


def classifier(labels: list[str] | None) -> icl.Step[[str], Any]:
    def classify(text: str) -> str:
        raise NotImplementedError

    if labels:
        classify.__annotations__["return"] = Literal[tuple(labels)]
    return icl.step(template=WORDING)(classify)


def best_weight(
    model: icl.Step[[str], Any], vote: icl.Step[[str], Any], train: list[icl.Example]
) -> float:
    """The neighbours' share of the say that gets the most training examples right."""

    @icl.program
    def right_at(text: str) -> list[str]:
        ours, theirs = model.run(text).probabilities, vote.run(text).probabilities
        return [max(theirs, key=lambda x: w * theirs[x] + (1 - w) * ours[x]) for w in weights]

    # Of equals the first wins, and neighbours cost less.
    weights = [1.0, 0.9, 0.7, 0.5, 0.3, 0.0]
    metrics = {str(w): lambda p, e, at=at: icl.accuracy(p[at], e) for at, w in enumerate(weights)}
    scores = icl.evaluate(right_at, train, metrics).scores
    return float(max(scores, key=lambda weight: scores[weight].mean))


def build(task: Task) -> dict[str, icl.Step[[str], Any]]:
    if task.votes:
        raise icl.DefinitionError("classify scores each label once, so it takes no --votes.")
    # A label may be spelt in more than one way: "Positive", "positive".
    spellings = {str(e.output).casefold(): str(e.output) for e in [*task.data, *task.train]}
    step = classifier(sorted(spellings.values()))
    if not task.train or task.k == 0:
        return {"model": icl.rank("calibrated")(step)}
    shown = icl.knn_demos(task.train, k=task.k or 8)(step)
    model, vote = icl.rank()(shown), icl.rank(vote=1)(shown)
    sample = random.Random(task.seed).sample(task.train, min(WEIGHING_EXAMPLES, len(task.train)))
    weight = best_weight(model, vote, sample)
    both = {0.0: model, 1.0: vote}.get(weight) or icl.rank(vote=weight)(shown)
    return {"model": model, "neighbours": vote, "combined": both}


if __name__ == "__main__":
    main(
        "classify",
        __doc__,
        build,
        reads=classifier(None),
        metrics=[icl.accuracy, icl.macro_f1],
        public=PUBLIC,
    )
