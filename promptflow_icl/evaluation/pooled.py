"""Metrics that are not a mean of examples' scores, but a function of their summed counts."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from promptflow_icl.errors import needs_extra
from promptflow_icl.evaluation.metrics import accuracy, aliases, label_pair, without_markers
from promptflow_icl.evaluation.scores import Score
from promptflow_icl.template.render import show

Counts: TypeAlias = Mapping[str, float]

_RESAMPLES = 1000


@dataclass(frozen=True)
class Pooled:
    """Called on one example, it gives that example's own score, for reports and bootstrapping."""

    name: str
    single: Callable[[Any, Any], float]
    count: Callable[[Any, Any], Counts]
    total: Callable[[Counts], float]

    def __call__(self, prediction: Any, expected: Any) -> float:
        return self.single(prediction, expected)

    def score(self, counts: Sequence[Counts], minus: Sequence[Counts] | None = None) -> Score:
        """With a bootstrap interval. Given `minus`, the paired difference from those counts."""
        import numpy as np

        # Records come in the order in which they ended, and the draws must not depend on that.
        sides = [[sorted(row.items()) for row in side] for side in (counts, minus or counts)]
        order = sorted(range(len(counts)), key=lambda at: (sides[0][at], sides[1][at]))

        def totals(rows: Sequence[Counts]) -> Any:
            names = {name: at for at, name in enumerate(sorted({n for row in rows for n in row}))}
            cells = [(names[n], at, v) for at, i in enumerate(order) for n, v in rows[i].items()]
            name_of, row_of, values = map(np.array, zip(*cells, strict=True))
            # Each side of a difference gets the same draws.
            random, chance = np.random.default_rng(0), np.full(len(rows), 1 / len(rows))
            weights = (random.multinomial(len(rows), chance) for _ in range(_RESAMPLES))
            sums = (
                np.bincount(name_of, values * each[row_of])
                for each in itertools.chain([np.ones(len(rows))], weights)
            )
            return np.array([self.total(dict(zip(names, s.tolist(), strict=True))) for s in sums])

        whole, *resampled = 100 * (totals(counts) - (totals(minus) if minus else 0))
        low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
        if low == high:  # No example differs, and the rule of three bounds how many unseen could.
            unseen = 300 / len(counts)
            low, high = max(low - unseen, -100 if minus else 0), min(high + unseen, 100)
        return Score(float(whole), min(low, whole), max(high, whole))


def _count_labels(prediction: Any, expected: Any) -> Counts:
    predicted, gold = label_pair(prediction, expected)
    return (
        {f"gold {name}": 1 for name in gold}
        | {f"guess {name}": 1 for name in predicted}
        | {f"right {name}": int(name in predicted) for name in gold}
    ) or {"unlabelled": 1}


def _mean_f1(counts: Counts) -> float:
    """Over the labels that are expected, so that an invented one is only a miss."""
    labels = [name[5:] for name, count in counts.items() if name.startswith("gold ") and count]
    if not labels:
        return float(not any(count for name, count in counts.items() if name.startswith("guess ")))
    return sum(
        2 * counts[f"right {name}"] / (counts[f"gold {name}"] + counts.get(f"guess {name}", 0))
        for name in labels
    ) / len(labels)


def _sentence_bleu(prediction: Any, expected: Any) -> Any:
    with needs_extra("BLEU"):
        import sacrebleu
    references = [show(alias) for alias in aliases(prediction, expected)]
    return sacrebleu.sentence_bleu(show(without_markers(prediction)), references)


def _count_ngrams(prediction: Any, expected: Any) -> Counts:
    found = _sentence_bleu(prediction, expected)
    right = {f"right {n}": count for n, count in enumerate(found.counts)}
    written = {f"all {n}": count for n, count in enumerate(found.totals)}
    return right | written | {"length": found.sys_len, "reference": found.ref_len}


def _corpus_bleu(counts: Counts) -> float:
    from sacrebleu.metrics.bleu import BLEU

    right, written = ([int(counts[f"{kind} {n}"]) for n in range(4)] for kind in ("right", "all"))
    lengths = int(counts["length"]), int(counts["reference"])
    return float(BLEU.compute_bleu(right, written, *lengths, smooth_method="exp").score) / 100


macro_f1 = Pooled("macro_f1", accuracy, _count_labels, _mean_f1)
bleu = Pooled(
    "bleu", lambda *pair: min(_sentence_bleu(*pair).score / 100, 1), _count_ngrams, _corpus_bleu
)
POOLED = {metric.name: metric for metric in (macro_f1, bleu)}
