"""In-context learning as Bayesian inference (Xie et al. 2021), on text whose source is known."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptflow_icl.core.threads import check_count
from promptflow_icl.errors import DefinitionError, needs_extra
from promptflow_icl.evaluation.scores import summarise
from promptflow_icl.files import PathLike
from promptflow_icl.lab.result import (
    Result,
    Row,
    chosen,
    distinct,
    draw_curves,
    grouped,
    having,
    row_of,
    workspace,
)
from promptflow_icl.progress import progress

if TYPE_CHECKING:
    from promptflow_icl.lab.markov import Mixture

CONDITIONS = ("ginc", "one-concept", "random-transitions", "unseen-concepts")
COUNTS = (0, 1, 2, 4, 8, 16, 32, 64)
LENGTHS = (3, 5, 8, 10)
SIZES = {
    "transformer": {"layers": 3, "width": 64, "steps": 4000, "window": 128, "documents": 250},
    "lstm": {"layers": 1, "width": 128, "steps": 4000, "window": 128, "documents": 250},
}
_CONCEPTS, _DOCUMENT_TOKENS = 5, 10_240


def ginc(
    learner: str = "bayes",
    *,
    vocabulary: int | Sequence[int] | None = None,
    conditions: Sequence[str] | None = None,
    prompts: int = 200,
    layers: int | None = None,
    width: int | None = None,
    steps: int | None = None,
    window: int | None = None,
    documents: int | None = None,
    seed: int = 0,
    out: PathLike | None = None,
) -> Result:
    """Accuracy over 0 to 64 examples, for the Bayes predictor or a network that is trained here.

    By default `bayes` runs every vocabulary and ablation, and a network what one training serves.
    """
    chosen(learner, ("bayes", *SIZES), "learner")
    given = {
        "layers": layers,
        "width": width,
        "steps": steps,
        "window": window,
        "documents": documents,
    }
    size = SIZES.get(learner, {}) | {name: n for name, n in given.items() if n is not None}
    exact = learner == "bayes"
    if exact and size:
        raise DefinitionError(f"bayes is not trained, so it takes no {min(size)}.")
    for name, value in {**size, "prompts": prompts}.items():
        check_count(name, value, most=_DOCUMENT_TOKENS - 1 if name == "window" else None)
    check_count("seed", seed, least=0)
    if learner == "transformer" and size["width"] % 4:
        raise DefinitionError("A transformer's width must be a multiple of its 4 heads.")
    vocabularies = [vocabulary] if isinstance(vocabulary, int) else list(vocabulary or ())
    vocabularies = sorted(set(vocabularies)) or ([50, 100, 150] if exact else [50])
    for words in vocabularies:
        check_count("vocabulary", words, least=2, most=10_000)
    usual = None if exact else ("ginc", "unseen-concepts")
    names = chosen(conditions or usual, CONDITIONS, "condition")

    with workspace(out, "ginc", learner=learner, seed=seed, **size) as folder:
        from promptflow_icl.lab import markov

        rows = []
        for words in vocabularies:
            world = markov.generate(words, seed)
            known, unseen = world[:_CONCEPTS], world[_CONCEPTS:]
            sources = {"one-concept": known[:1], "random-transitions": known.scrambled()}
            learned: dict[str, Callable[[Any], tuple[Any, Any]]] = {}
            for name in names:
                source = name if name in sources else "ginc"
                checkpoint = folder and folder / f"{source}-{words}.safetensors"
                if source not in learned:
                    learned[source] = _learn(
                        learner, sources.get(name, known), size, seed, checkpoint
                    )
                asked = unseen if name == "unseen-concepts" else known
                rows += _score(name, learned[source], asked, prompts, seed)
        title = f"GINC, {learner}: accuracy on {prompts} prompts"
        shown = functools.partial(_draw, rows)
        return Result(
            title, rows, _finding(rows), shown, "k", ("vocabulary", "condition", "length")
        ).saved(out)


def _learn(
    learner: str, source: "Mixture", size: dict[str, int], seed: int, checkpoint: Path | None
) -> Callable[[Any], tuple[Any, Any]]:
    """From a prompt's examples to the scores of their last tokens, and any posterior."""
    import numpy as np

    from promptflow_icl.lab import markov

    if learner == "bayes":
        return functools.partial(markov.bayes, source)
    with needs_extra("Training a network"):
        from promptflow_icl.lab import learners
    concepts = np.arange(size["documents"]) % len(source.starts)
    text = source.sample(concepts, _DOCUMENT_TOKENS, np.random.default_rng(seed))
    network = learners.build(learner, source.vocabulary, size["width"], size["layers"], seed)
    learners.train(network, text, size["steps"], size["window"], seed, checkpoint)
    return lambda examples: (learners.predict(network, examples), None)


def _score(
    name: str, predict: Callable[[Any], tuple[Any, Any]], asked: "Mixture", count: int, seed: int
) -> list[Row]:
    from promptflow_icl.lab import markov

    rows = []
    with progress(f"{name}, vocabulary {asked.vocabulary}", count * len(LENGTHS)) as advance:
        for length in LENGTHS:
            prompts = markov.draw_prompts(asked, count, COUNTS[-1] + 1, length, seed)
            right, beliefs = [], []
            for examples, labels, concept in zip(
                prompts.examples, prompts.labels, prompts.concepts, strict=True
            ):
                scores, posterior = predict(examples)
                right.append(scores.argmax(-1) == labels)
                if posterior is not None and name == "ginc":
                    beliefs.append(posterior[:, concept])
                advance(1)
            for k in COUNTS:
                score = summarise([float(own[k]) for own in right])
                row = row_of(name, k, score, count, length=length, vocabulary=asked.vocabulary)
                if beliefs:
                    row["posterior"] = round(100 * float(sum(own[k] for own in beliefs)) / count, 2)
                rows.append(row)
    return rows


def _finding(rows: list[Row]) -> str:
    curves = grouped(having(rows, vocabulary=rows[0]["vocabulary"]), "condition", "length")
    gains = {key: own[-1]["score"] - own[0]["score"] for key, own in curves.items()}
    first, *others = distinct(rows, "condition")
    by_length = ", ".join(f"{gains[first, length]:+.0f}" for length in LENGTHS)
    ablated = [
        f"; {name} by at most {max(gains[name, n] for n in LENGTHS):+.0f}" for name in others
    ]
    return (
        f"At vocabulary {rows[0]['vocabulary']}, 64 examples of length 3, 5, 8 and 10 change the "
        f"accuracy of {first} by {by_length} points{''.join(ablated)}."
    )


def _draw(rows: list[Row], figure: Any) -> None:
    """A panel for each vocabulary, for each ablation at the first, and for the posterior."""
    first = rows[0]
    panels = {
        f"{name}, vocabulary {words}": own
        for (name, words), own in sorted(
            grouped(rows, "condition", "vocabulary").items(),
            key=lambda pair: CONDITIONS.index(pair[0][0]),
        )
        if name == first["condition"] or words == first["vocabulary"]
    }
    if "posterior" in first:
        own = having(rows, condition="ginc", vocabulary=first["vocabulary"])
        beliefs = [
            row | {"score": row["posterior"], "interval": [row["posterior"]] * 2} for row in own
        ]
        panels["posterior of the true concept, %"] = beliefs
    down, across = -(-len(panels) // 4), min(len(panels), 4)
    figure.set_size_inches(max(2.6 * across, 7), 1 + 2.5 * down)
    for number, (title, own) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, across, number)
        draw_curves(axes, {f"length {n}": having(own, length=n) for n in LENGTHS}, COUNTS)
        axes.set(title=title, xlabel="examples", ylabel="" if (number - 1) % 4 else "accuracy")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
