"""In-context learning as Bayesian inference (Xie et al. 2021), on text whose source is known."""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptflow_icl.checks import check_count
from promptflow_icl.errors import DefinitionError, needs_extra
from promptflow_icl.evaluation.scores import summarise
from promptflow_icl.files import PathLike
from promptflow_icl.lab.result import Result, chosen, workspace
from promptflow_icl.lab.rows import Row, distinct, draw_curves, grouped, having, row_of
from promptflow_icl.progress import progress

if TYPE_CHECKING:
    from promptflow_icl.lab.markov import Mixture

CONDITIONS = ("ginc", "one-concept", "random-transitions", "unseen-concepts")
COUNTS = (0, 1, 2, 4, 8, 16, 32, 64)
LENGTHS = (3, 5, 8, 10)
SIZES = {
    "transformer": {"layers": 3, "width": 64, "steps": 1100, "window": 512, "documents": 500},
    "lstm": {"layers": 1, "width": 128, "steps": 4000, "window": 512, "documents": 500},
}
_CONCEPTS, _DOCUMENT_TOKENS, _BATCH = 5, 10_240, 10

# From prompts to the scores of their next tokens and, for Bayes, the posteriors over concepts.
Predict = Callable[[Any], tuple[Any, ...]]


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

    Ablations run at the smallest vocabulary. By default a network runs what one training serves.
    """
    chosen(learner, ("bayes", *SIZES), "learner")
    given = zip(SIZES["lstm"], (layers, width, steps, window, documents), strict=True)
    size = SIZES.get(learner, {}) | {name: value for name, value in given if value is not None}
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
            learned: dict[str, Predict] = {}
            for name in names if words == vocabularies[0] else names[:1]:
                text = name if name in sources else "ginc"
                kept = folder and folder / f"{text}-{words}.safetensors"
                if text not in learned:
                    learned[text] = _learn(learner, sources.get(name, known), size, seed, kept)
                asked = unseen if name == "unseen-concepts" else known
                rows += _score(name, learned[text], asked, prompts, seed)
        title = f"GINC, {learner}: accuracy on {prompts} prompts"
        draw, down = functools.partial(_draw, rows), ("vocabulary", "condition", "length")
        return Result(title, rows, _finding(rows), draw, "k", down, (0, 1, 64)).saved(out)


def _learn(
    learner: str, source: "Mixture", size: dict[str, int], seed: int, checkpoint: Path | None
) -> Predict:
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
    return lambda prompts: (learners.predict(network, prompts),)


def _score(name: str, predict: Predict, asked: "Mixture", count: int, seed: int) -> list[Row]:
    import numpy as np

    from promptflow_icl.lab import markov

    rows, concepts = [], [number % _CONCEPTS for number in range(count)]
    title = f"{name}, vocabulary {asked.vocabulary}"
    with progress(title, len(LENGTHS) * len(COUNTS)) as advance:
        for length in LENGTHS:
            random = np.random.default_rng([seed, length])
            drawn = [markov.draw_prompt(asked, c, COUNTS[-1] + 1, length, random) for c in concepts]
            prompts, labels = map(np.stack, zip(*drawn, strict=True))
            # Every count asks the same questions, so that a curve moves only with its examples.
            for k in COUNTS:
                parts = np.split(prompts[:, -k - 1 :], range(_BATCH, count, _BATCH))
                scores, *posterior = map(np.concatenate, zip(*map(predict, parts), strict=True))
                score = summarise((scores.argmax(-1) == labels).astype(float).tolist())
                row = row_of(name, k, score, count, length=length, vocabulary=asked.vocabulary)
                if posterior and name == "ginc":
                    row["posterior"] = round(
                        100 * posterior[0][range(count), concepts].mean().item(), 2
                    )
                rows.append(row)
                advance(1)
    return rows


def _finding(rows: list[Row]) -> str:
    curves = grouped(having(rows, vocabulary=rows[0]["vocabulary"]), "condition", "length")
    gains = {key: own[-1]["score"] - own[0]["score"] for key, own in curves.items()}
    first, *others = distinct(rows, "condition")
    by_length = ", ".join(f"{gains[first, length]:+z.0f}" for length in LENGTHS)
    ablated = [
        f"; {name} by at most {max(gains[name, n] for n in LENGTHS):+z.0f}" for name in others
    ]
    return (
        f"At vocabulary {rows[0]['vocabulary']}, 64 examples of length 3, 5, 8 and 10 change the "
        f"accuracy of {first} by {by_length} points{''.join(ablated)}."
    )


def _draw(rows: list[Row], figure: Any) -> None:
    """A panel for each vocabulary, for each ablation at the first, and for the posterior."""
    panels = {
        f"{name}, vocabulary {words}": own
        for name in CONDITIONS
        for (words,), own in grouped(having(rows, condition=name), "vocabulary").items()
    }
    if "posterior" in rows[0]:
        panels["posterior of the true concept"] = [
            row | {"score": row["posterior"], "interval": [row["posterior"]] * 2}
            for row in next(iter(panels.values()))
        ]
    down, across = math.ceil(len(panels) / 4), min(len(panels), 4)
    figure.set_size_inches(max(2.6 * across, 7), 1 + 2.5 * down)
    for number, (title, own) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, across, number)
        draw_curves(axes, {f"length {n}": having(own, length=n) for n in LENGTHS}, "k", COUNTS)
        axes.set(title=title, xlabel="examples", ylabel="" if (number - 1) % 4 else "accuracy, %")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
