"""The paired difference between two runs."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from promptflow_icl.errors import DataError
from promptflow_icl.evaluation.folder import Record, read_settings
from promptflow_icl.evaluation.pooled import POOLED
from promptflow_icl.evaluation.result import Evaluation, open_evaluation, summarise_records
from promptflow_icl.evaluation.scores import Score, difference
from promptflow_icl.files import PathLike


@dataclass(frozen=True)
class Change:
    """An example on which the first metric differs."""

    id: str
    inputs: Any
    expected: Any
    before: Any
    after: Any
    gain: float


@dataclass(frozen=True)
class Comparison:
    """Both runs on the examples that they share, and the second's gain over the first."""

    before: Evaluation
    after: Evaluation
    gains: dict[str, Score]
    # Largest loss first.
    changes: list[Change]
    unpaired: int


def compare(before: PathLike | Evaluation, after: PathLike | Evaluation) -> Comparison:
    """Examples are paired by their content, so the runs may have them in any order."""
    runs = [r if isinstance(r, Evaluation) else open_evaluation(Path(r)) for r in (before, after)]
    metrics = [name for name in runs[0].scores if name in runs[1].scores]
    if not any(isinstance(run, Evaluation) for run in (before, after)):
        one, other = (read_settings(Path(str(run))).get("metrics", {}) for run in (before, after))
        metrics = [name for name in metrics if one.get(name) == other.get(name)]
    if not metrics:
        named = " and ".join(", ".join(run.scores) for run in runs)
        raise DataError(f"The runs have no metric in common, by name and code: {named}.")
    first, second = map(_by_content, runs)
    shared = [key for key in first if key in second]
    if not shared:
        raise DataError("The runs have no example in common.")
    olds, news = [first[key] for key in shared], [second[key] for key in shared]
    pairs, lead = list(zip(olds, news, strict=True)), metrics[0]

    def gain(name: str) -> Score:
        if all(name in record.get("counts", {}) for record in pairs[0]):
            return POOLED[name].score(*([r["counts"][name] for r in run] for run in (news, olds)))
        return difference([new["scores"][name] - old["scores"][name] for old, new in pairs])

    changes = [
        Change(new["id"], new["inputs"], new["expected"], _outcome(old), _outcome(new), 100 * moved)
        for old, new in pairs
        if (moved := new["scores"][lead] - old["scores"][lead])
    ]
    return Comparison(
        summarise_records(lambda: olds),
        summarise_records(lambda: news),
        {name: gain(name) for name in metrics},
        sorted(changes, key=lambda change: change.gain),
        len(first) + len(second) - 2 * len(shared),
    )


def _by_content(run: Evaluation) -> dict[tuple[str, int], Record]:
    """A file may hold an example twice, so each is numbered among its copies."""
    records: dict[tuple[str, int], Record] = {}
    copies = Counter[str]()
    for record in run.iter_records():
        copy = copies[record["example"]] = copies[record["example"]] + 1
        records[record["example"], copy] = {k: v for k, v in record.items() if k != "trace"}
    return records


def _outcome(record: Record) -> Any:
    return record.get("error") or record["prediction"]
