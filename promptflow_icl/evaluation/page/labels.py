"""Scores for each label, and the confusion table."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from promptflow_icl.evaluation.folder import Record
from promptflow_icl.evaluation.metrics import label, label_pair

# With more, the values are hardly labels, and the table would have more cells than the run rows.
_MOST_LABELS = 200
# What a failed example is counted as predicting.
_FAILED = ""


def labels_of(record: Record) -> dict[str, list[str]] | None:
    """A step that returns plain text gives labels too, if they are scored as such."""
    if "labels" in record:
        return dict(record["labels"])
    if not {"accuracy", "macro_f1"} & record["scores"].keys():
        return None
    prediction = _FAILED if "error" in record else record["prediction"]
    predicted, expected = map(sorted, label_pair(prediction, record["expected"]))
    return {"expected": expected, "predicted": predicted}


def label_tables(records: Sequence[Record]) -> dict[str, Any] | None:
    pairs = [(r["labels"]["expected"], r["labels"]["predicted"]) for r in records if r["labels"]]
    expected = Counter(name for gold, _ in pairs for name in gold)
    predicted = Counter(name for _, guesses in pairs for name in guesses)
    right = Counter(name for gold, guesses in pairs for name in gold if name in guesses)
    if not 0 < len(expected) <= _MOST_LABELS:
        return None
    golds = sorted(expected)
    others = [name for name, _ in predicted.most_common() if name not in expected][:_MOST_LABELS]
    scores = [
        [
            name,
            f"{expected[name]:,}",
            _percent(right[name], predicted[name]),
            _percent(right[name], expected[name]),
            _percent(2 * right[name], expected[name] + predicted[name]),
        ]
        for name in (*golds, *(other for other in others if other != _FAILED))
    ]
    tables: dict[str, Any] = {"names": _spellings(records), "scores": scores}
    if all(len(gold) == len(guesses) == 1 for gold, guesses in pairs):
        confused = Counter((gold[0], guesses[0]) for gold, guesses in pairs)
        counts = [[confused[gold, guess] for guess in (*golds, *others)] for gold in golds]
        tables["confusion"] = {"expected": golds, "predicted": golds + others, "counts": counts}
    return tables


def _spellings(records: Sequence[Record]) -> dict[str, str]:
    """Labels are compared without case or underscores, and shown as the user wrote them."""
    values = (record[part] for part in ("prediction", "expected") for record in records)
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    return {label(item): item for item in items if isinstance(item, str)} | {_FAILED: "(none)"}


def _percent(part: int, whole: int) -> str:
    return f"{100 * part / whole:.1f}" if whole else "–"
