"""The paired difference between two runs."""

from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.text import Text

from promptflow_icl.display import Shown, table
from promptflow_icl.errors import DataError
from promptflow_icl.evaluation.folder import Record, read_settings
from promptflow_icl.evaluation.pooled import POOLED
from promptflow_icl.evaluation.result import Evaluation, open_evaluation, summarise_records
from promptflow_icl.evaluation.scores import Score, difference
from promptflow_icl.files import PathLike
from promptflow_icl.template.render import show

_SHOWN = 10


@dataclass(frozen=True)
class Change:
    """An example on which the first metric differs."""

    id: str
    inputs: Any
    expected: Any
    before: Any
    after: Any
    gain: float

    def cells(self) -> list[str]:
        asked = min(map(show, self.inputs.values()), key=len, default="")
        values = asked, self.expected, self.before, self.after
        return [f"{self.gain:+.0f}", *(show(value)[:100] for value in values)]


@dataclass(frozen=True)
class Comparison(Shown):
    """Both runs on the examples that they share, and the second's gain over the first."""

    before: Evaluation
    after: Evaluation
    gains: dict[str, Score]
    # Largest loss first.
    changes: list[Change]
    unpaired: int
    names: tuple[str, str]

    def figures(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "before": self.before.figures(),
            "after": self.after.figures(),
            "difference": {name: asdict(gain) for name, gain in self.gains.items()},
            "changed": [asdict(change) for change in self.changes],
            "unpaired": self.unpaired,
        }

    def __rich__(self) -> Group:
        runs = self.before, self.after
        scores = [
            [name, *(f"{run.scores[name].mean:.1f}" for run in runs), f"{gain:+}"]
            for name, gain in self.gains.items()
        ]
        for heading in ("Failed", "Tokens each", "Seconds each"):
            scores.append([heading, *(run.cells()[heading] for run in runs)])
        name, gain = next(iter(self.gains.items()))
        better = [change for change in reversed(self.changes) if change.gain > 0]
        worse = [change for change in self.changes if change.gain < 0]
        verdict = (
            f"Of {self.before.n} examples, {len(better)} got better and {len(worse)} worse. The "
            f"difference in {name} is {'within' if gain.low <= 0 <= gain.high else 'clear of'} "
            "the noise."
        )
        changed = [change.cells() for change in (*worse[:_SHOWN], *better[:_SHOWN])]
        return Group(
            table(["", *self.names, "Gain (95% interval)"], scores),
            Text(verdict),
            *([table(["", "Input", "Expected", "Before", "After"], changed)] if changed else []),
        )


def compare(before: PathLike | Evaluation, after: PathLike | Evaluation) -> Comparison:
    """Examples are paired by their content, so the runs may have them in any order."""
    runs = [r if isinstance(r, Evaluation) else open_evaluation(Path(r)) for r in (before, after)]
    metrics = [name for name in runs[0].scores if name in runs[1].scores]
    names = ("Before", "After")
    if not any(isinstance(run, Evaluation) for run in (before, after)):
        names = str(before), str(after)
        one, other = (read_settings(Path(name)).get("metrics", {}) for name in names)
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
        names,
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
