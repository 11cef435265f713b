"""Classify any labelled file: by a model, by the nearest examples' vote, and by both together."""

import random
import shutil
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

from typer import Option

import promptflow_icl as icl
from promptflow_icl import datasets, runner

SAMPLE = runner.bundled("programs/samples/classify.jsonl")
HUB = {
    "banking77": datasets.HubSet(
        "mteb/banking77", "train.jsonl", "test.jsonl", {"output": "label_text"}
    ),
    "sst2": datasets.HubSet("SetFit/sst2", "train.jsonl", "dev.jsonl", {"output": "label_text"}),
    "trec": datasets.HubSet(
        "SetFit/TREC-QC", "train.jsonl", "test.jsonl", {"output": "label_coarse_text"}
    ),
}
WEIGHING_EXAMPLES = 100
Classifier: TypeAlias = icl.Step[[str], Any]


@dataclass(frozen=True)
class Flags(runner.FileFlags):
    k: Annotated[int, Option(min=0, help="Nearest examples to show.")] = 8


def classifier(examples: list[icl.Example]) -> Classifier:
    """A step that gives one of the examples' labels, or any text if there are none."""

    def classify(text: str) -> str:
        raise NotImplementedError

    # A label may be spelt in more than one way: "Positive", "positive".
    if labels := {str(each.output).casefold(): str(each.output) for each in examples}:
        classify.__annotations__["return"] = Literal[tuple(sorted(labels.values()))]
    return icl.step(template=runner.bundled("templates/classify.toml"))(classify)


def methods(step: Classifier, train: list[icl.Example], flags: Flags) -> dict[str, Classifier]:
    """The last is the main one."""
    if not (train and flags.k):
        return {"model": icl.rank("calibrated")(step)}
    shown = icl.knn_demos(train, k=flags.k)(step)
    model, vote = icl.rank()(shown), icl.rank(vote=1)(shown)
    sample = random.Random(flags.seed).sample(train, min(WEIGHING_EXAMPLES, len(train)))
    with runner.replaying(flags.out):
        weight = best_weight(model, vote, sample)
    both = {0.0: model, 1.0: vote}.get(weight) or icl.rank(vote=weight)(shown)
    return {"model": model, "neighbours": vote, "combined": both}


def best_weight(model: Classifier, vote: Classifier, train: list[icl.Example]) -> float:
    """The weight of the neighbours' vote that gets the most training examples right."""
    # Of equals the first wins, and neighbours cost less.
    weights = [1.0, 0.9, 0.7, 0.5, 0.3, 0.0]

    @icl.program
    def label_at_each_weight(text: str) -> list[str]:
        ours, theirs = model.run(text).probabilities, vote.run(text).probabilities
        return [max(theirs, key=lambda x: w * theirs[x] + (1 - w) * ours[x]) for w in weights]

    metrics = {str(w): lambda p, e, at=at: icl.accuracy(p[at], e) for at, w in enumerate(weights)}
    scores = icl.evaluate(label_at_each_weight, train, metrics).scores
    return float(max(scores, key=lambda weight: scores[weight].mean))


def main(flags: Flags) -> None:
    """Classify a labelled file in three ways. With no --data it runs on a small sample.

    Example: icl run classify --data banking77 --limit 100
    """
    examples, train = flags.examples(classifier([]), SAMPLE, HUB)
    asked = datasets.sampled(examples, flags.limit, flags.seed)
    results: dict[str, icl.Evaluation] = {}
    with flags.model():
        programs = methods(classifier([*examples, *train]), train, flags)
        *others, last = programs
        folders = {n: flags.out / n if flags.out and others else flags.out for n in programs}
        programs[last] = flags.prepared(programs[last], train, icl.accuracy, folders[last])
        for name, program in programs.items():
            # Where one of the two has all the weight, its run stands for the combination.
            twin = next((other for other in results if programs[other] is program), None)
            if twin and not flags.out:
                results[name] = results[twin]
                continue
            if twin and flags.out and not (flags.out / name).exists():
                shutil.copytree(flags.out / twin, flags.out / name)
            results[name] = icl.evaluate(
                program,
                asked,
                [icl.accuracy, icl.macro_f1],
                out=folders[name],
                concurrency=flags.at_once,
            )
    figures = {name: result.figures() for name, result in results.items()}
    flags.report(results, figures[last] | (figures if others else {}))


if __name__ == "__main__":
    runner.run(main, Flags)
