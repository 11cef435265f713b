"""The paired difference between two runs."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from rich.console import Group
from rich.text import Text

from promptflow_icl.display import table
from promptflow_icl.errors import DataError
from promptflow_icl.evaluation.folder import Record
from promptflow_icl.evaluation.pooled import POOLED
from promptflow_icl.evaluation.result import (
    Evaluation,
    Printed,
    open_evaluation,
    summarise_records,
)
from promptflow_icl.evaluation.scores import Score, difference, scale_of
from promptflow_icl.files import PathLike
from promptflow_icl.template.render import show

# An example's record before, and after.
Pair: TypeAlias = tuple[Record, Record]

_ROWS_SHOWN, _CHARACTERS_SHOWN = 10, 100


@dataclass(frozen=True)
class Change:
    """An example on which a metric differs."""

    id: str
    inputs: Any
    expected: Any
    before: Any
    after: Any
    # That of the first metric that differs.
    gain: float
    # For each metric that differs.
    gains: dict[str, float]

    def cells(self) -> list[str]:
        gains = "\n".join(f"{gain:+.0f} {name}" for name, gain in self.gains.items())
        inputs = "\n".join(f"{name}: {_shortened(value)}" for name, value in self.inputs.items())
        return [self.id, gains, inputs, *map(_shortened, (self.expected, self.before, self.after))]


@dataclass(frozen=True)
class Comparison(Printed):
    """Both runs on the examples that they share, and the second's gain over the first."""

    before: Evaluation
    after: Evaluation
    gains: dict[str, Score]
    # On the examples that failed in neither run. Empty if there are none.
    gains_without_failures: dict[str, Score]
    # Largest loss first.
    changes: list[Change]
    unpaired: int
    names: tuple[str, str]
    # What limits the comparison, such as a run that has not finished.
    caveats: list[str]
    pairs: list[Pair] = field(repr=False)

    def figures(self) -> dict[str, Any]:
        """What `--json` prints."""
        without = self.gains_without_failures
        return {
            "before": self.before.figures(),
            "after": self.after.figures(),
            "difference": {name: asdict(gain) for name, gain in self.gains.items()},
            "difference_without_failures": {name: asdict(gain) for name, gain in without.items()},
            "changed": [asdict(change) for change in self.changes],
            "unpaired": self.unpaired,
            "caveats": self.caveats,
        }

    def verdicts(self) -> list[str]:
        """For each metric: how many examples moved, and whether the difference is real."""
        failed = sum(map(_has_failure, self.pairs))
        verdicts = []
        for name, gain in self.gains.items():
            moves = [change.gains[name] for change in self.changes if name in change.gains]
            better, others = sum(move > 0 for move in moves), self.gains_without_failures.get(name)
            if gain.low <= 0 <= gain.high:
                verdict = "is within the noise"
            elif others and (others.low > 0 if gain.mean > 0 else others.high < 0):
                verdict = "is clear of the noise"
                verdict += (
                    f": without the {failed:,} that failed it is {others:+}" if failed else ""
                )
            else:
                verdict = f"rests on the {failed:,} examples that failed"
                verdict += f": without them it is {others:+}" if others else ""
            moved = f"{better:,} got better and {len(moves) - better:,} worse"
            counts = f"of {len(self.pairs):,} examples, {moved}"
            counts = counts if name in per_example(self.gains) else "scored over the whole run"
            verdicts.append(f"{name}: {counts}. The difference {verdict}.")
        return verdicts

    def summary(self) -> list[list[str]]:
        """The rows of a table: a heading, both runs' figures, and any gain."""
        runs = self.before, self.after
        rows = [
            [name, *(f"{run.scores[name].mean:.1f}" for run in runs), f"{gain:+}"]
            for name, gain in self.gains.items()
        ]
        costs = ("Failed", "Tokens each", "Seconds each")
        return rows + [[heading, *(run.cells()[heading] for run in runs), ""] for heading in costs]

    def __rich__(self) -> Group:
        parts: list[Any] = [table(["", *self.names, "Gain (95% interval)"], self.summary())]
        parts += [Text(caveat, "yellow") for caveat in self.caveats]
        parts += map(Text, self.verdicts())
        worse = [change for change in self.changes if change.gain < 0][:_ROWS_SHOWN]
        better = [change for change in reversed(self.changes) if change.gain > 0][:_ROWS_SHOWN]
        if shown := [change.cells() for change in (*worse, *better)]:
            parts.append(table(["Id", "Gain", "Inputs", "Expected", "Before", "After"], shown))
        if len(shown) < len(self.changes):
            parts.append(
                Text(
                    f"These are {len(shown)} of {len(self.changes):,} changed examples. "
                    "icl compare --html shows them all."
                )
            )
        return Group(*parts)


def compare(before: PathLike | Evaluation, after: PathLike | Evaluation) -> Comparison:
    """Examples are paired by their content, so the runs may have them in any order."""
    names = ("Before", "After")
    if not any(isinstance(run, Evaluation) for run in (before, after)):
        names = str(before), str(after)
    return compare_visiting(before, after, names, lambda side, record: None)


def compare_visiting(
    before: PathLike | Evaluation,
    after: PathLike | Evaluation,
    names: tuple[str, str],
    visit: Callable[[int, Record], None],
) -> Comparison:
    """`visit` is given 0 or 1 for the run, and each record with its trace, which is not kept."""
    old_run, olds = _read(before, lambda record: visit(0, record))
    new_run, news = _read(after, lambda record: visit(1, record))
    metrics = _common_metrics(old_run, new_run)
    if not (pairs := [(record, news[key]) for key, record in olds.items() if key in news]):
        raise DataError("The runs have no example in common.")
    scales = {name: scale_of(r["scores"][name] for p in pairs for r in p) for name in metrics}
    unpaired = len(olds) + len(news) - 2 * len(pairs)
    caveats = [
        run.unfinished(name)
        for name, run in zip(names, (old_run, new_run), strict=True)
        if run.is_partial
    ]
    if unpaired:
        caveats.append(f"Left out: {unpaired:,} examples that only one of the runs has.")
    caveats += _changed_metrics(old_run, new_run, metrics, pairs)
    row_scales = {name: scales[name] for name in per_example(scales)}
    changes = [change for pair in pairs if (change := _change(*pair, row_scales))]
    return Comparison(
        _on_shared(old_run, [old for old, _ in pairs]),
        _on_shared(new_run, [new for _, new in pairs]),
        _gains(pairs, scales),
        _gains([pair for pair in pairs if not _has_failure(pair)], scales),
        sorted(changes, key=lambda change: change.gain),
        unpaired,
        names,
        caveats,
        pairs,
    )


def per_example(metrics: Collection[str]) -> list[str]:
    """One example has no macro-F1. Its own score stands in only where no other metric has one."""
    return [name for name in metrics if name not in POOLED] or list(metrics)


def _read(
    run: PathLike | Evaluation, visit: Callable[[Record], None]
) -> tuple[Evaluation, dict[tuple[str, int], Record]]:
    """A file may hold an example twice, so each record is keyed by its number among the copies."""
    records: list[Record] = []

    def keep(record: Record) -> None:
        visit(record)
        records.append({k: v for k, v in record.items() if k not in ("trace", "judge_traces")})

    if isinstance(run, Evaluation):
        for record in run.iter_records():
            keep(record)
    else:
        run = open_evaluation(Path(run), keep)
    keyed, copies = {}, Counter[str]()
    for record in sorted(records, key=lambda record: record["position"]):
        copies[record["example"]] += 1
        keyed[record["example"], copies[record["example"]]] = record
    return run, keyed


def _common_metrics(one: Evaluation, other: Evaluation) -> list[str]:
    names = [name for name in one.scores if name in other.scores]
    # The formats describe a metric's function in different ways.
    if one.manifest.version == other.manifest.version:
        ours, theirs = (run.manifest.settings.get("metrics", {}) for run in (one, other))
        names = [name for name in names if ours.get(name) == theirs.get(name)]
    if not names:
        named = " and ".join(", ".join(run.scores) for run in (one, other))
        raise DataError(f"The runs have no metric in common, by name and function: {named}.")
    return names


def _changed_metrics(
    one: Evaluation, other: Evaluation, metrics: list[str], pairs: list[Pair]
) -> list[str]:
    """A metric that scores one prediction in two ways is no fair measure of two programs."""
    listed = [run.manifest.settings.get("metrics_that_read_the_run") for run in (one, other)]
    if listed == [None, None]:
        return []
    alike = [p for p in pairs if not _has_failure(p) and p[0]["prediction"] == p[1]["prediction"]]
    return [
        f"{name} gives {count:,} unchanged predictions another score. Has the metric changed?"
        for name in metrics
        if not any(name in names for names in listed if names)
        and (count := sum(old["scores"][name] != new["scores"][name] for old, new in alike))
    ]


def _gains(pairs: Sequence[Pair], scales: dict[str, int]) -> dict[str, Score]:
    def gain(name: str) -> Score:
        if all(name in record.get("counts", {}) for record in pairs[0]):
            olds, news = ([pair[side]["counts"][name] for pair in pairs] for side in (0, 1))
            return POOLED[name].score(news, minus=olds)
        moves = [new["scores"][name] - old["scores"][name] for old, new in pairs]
        return difference(moves, scales[name])

    return {name: gain(name) for name in scales} if pairs else {}


def _change(old: Record, new: Record, scales: dict[str, int]) -> Change | None:
    gains = {
        name: scale * move
        for name, scale in scales.items()
        if (move := new["scores"][name] - old["scores"][name])
    }
    if not gains:
        return None
    before, after = (record.get("error") or record["prediction"] for record in (old, new))
    first = next(iter(gains.values()))
    return Change(new["id"], new["inputs"], new["expected"], before, after, first, gains)


def _on_shared(run: Evaluation, records: list[Record]) -> Evaluation:
    """A finished run is not made partial by the examples that the other one lacks."""
    planned = run.planned if run.is_partial else len(records)
    return summarise_records(records.__iter__, replace(run.manifest, planned=planned))


def _has_failure(pair: Pair) -> bool:
    return any("error" in record for record in pair)


def _shortened(value: Any) -> str:
    text = show(value)
    return text if len(text) <= _CHARACTERS_SHOWN else text[:_CHARACTERS_SHOWN] + "…"
