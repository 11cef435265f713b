"""The report of a run, of two runs side by side, or of a folder of runs."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from promptflow_icl.evaluation.compare import Comparison, compare_visiting, per_example
from promptflow_icl.evaluation.folder import MANIFEST, Record, holds_run, read_manifest
from promptflow_icl.evaluation.page.file import writing_page
from promptflow_icl.evaluation.page.labels import label_tables, labels_of
from promptflow_icl.evaluation.page.views import detail_view, row_views
from promptflow_icl.evaluation.result import Evaluation, NoRecords, open_evaluation
from promptflow_icl.files import PathLike
from promptflow_icl.plain import digest

_LISTED = ("id", "position", "inputs", "expected", "prediction", "scores", "usage")


def write_report(
    run: PathLike, path: PathLike | None = None, *, before: PathLike | None = None
) -> Path:
    """Write a run's report, by default into its folder.

    With `before`, the two runs are set side by side. For a folder of runs, their scores are
    plotted against their tokens.
    """
    if before is not None:
        return report_comparison(Path(before), Path(run), path)[0]
    if methods_in(Path(run)):
        return report_methods(Path(run), path)[0]
    return report_run(Path(run), path)[0]


def report_run(folder: Path, path: PathLike | None) -> tuple[Path, Evaluation]:
    """The figures and the rows come from one reading, so they agree while the run goes on."""
    read_manifest(folder)  # A mistyped folder is refused before anything is written into it.
    target, records = Path(path or folder / "report.html"), list[Record]()
    with writing_page(target) as add:

        def visit(record: Record) -> None:
            _add_detail(add, 0, record)
            records.append(_listed(0, record) | {"labels": labels_of(record)})

        result = open_evaluation(folder, visit)
        records.sort(key=lambda record: record["position"])
        settings = dict(result.manifest.settings)
        settings |= {"models": list(result.usage_by_model)} if result.usage_by_model else {}
        page = {
            "title": folder.resolve().name,
            "caveats": [result.unfinished("This run")] if result.is_partial else [],
            "cards": _cards(result),
            "settings": json.dumps(settings, ensure_ascii=False, indent=2),
            "labels": label_tables(records),
            "sides": [""],
        }
        add("page", page | row_views([[record] for record in records], list(result.scores)))
    return target, result


def report_comparison(before: Path, after: Path, path: PathLike | None) -> tuple[Path, Comparison]:
    read_manifest(after)
    target = Path(path or after / "comparison.html")
    with writing_page(target) as add:
        names = _short_names(before.resolve(), after.resolve())
        found = compare_visiting(before, after, names, functools.partial(_add_detail, add))
        pairs = [[_listed(0, old), _listed(1, new)] for old, new in found.pairs]
        page = {
            "title": " → ".join(found.names),
            "caveats": found.caveats,
            "summary": found.summary(),
            "verdicts": found.verdicts(),
            "sides": found.names,
        }
        add("page", page | row_views(pairs, per_example(found.gains)))
    return target, found


def _short_names(*folders: Path) -> tuple[str, str]:
    """Only as much of each path as tells them apart, since the page may be shared."""
    for depth in range(1, max(len(folder.parts) for folder in folders) + 1):
        one, other = (Path(*folder.parts[-depth:]).as_posix() for folder in folders)
        if one != other:
            return one, other
    return folders[0].name, folders[1].name


def methods_in(folder: Path) -> list[Path]:
    """The runs directly inside a folder that is not itself a run."""
    if holds_run(folder):
        return []
    return sorted(path.parent for path in folder.glob(f"*/{MANIFEST}") if holds_run(path.parent))


def report_methods(folder: Path, path: PathLike | None) -> tuple[Path, dict[str, Evaluation]]:
    results, caveats = dict[str, Evaluation](), list[str]()
    examples, example_sets = list[str](), set[str]()
    for method in methods_in(folder):
        examples.clear()
        try:
            result = open_evaluation(method, lambda record: examples.append(record["example"]))
        except NoRecords:
            caveats.append(f"{method.name} has no records yet.")
            continue
        results[method.name] = result
        if result.is_partial:
            caveats.append(result.unfinished(method.name))
        else:
            example_sets.add(digest(sorted(examples)))
    if not results:
        raise NoRecords(f"No run in {folder} has any records yet.")
    if len(example_sets) > 1:
        caveats.append("These runs were not all scored on the same examples.")
    methods = [
        {
            "name": name,
            "scores": {metric: asdict(score) for metric, score in result.scores.items()},
            "tokens": result.usage.total_tokens / result.n,
            "cells": result.cells(),
        }
        for name, result in results.items()
    ]
    metrics = list(dict.fromkeys(name for result in results.values() for name in result.scores))
    with writing_page(target := Path(path or folder / "report.html")) as add:
        title = folder.resolve().name
        add("page", {"title": title, "caveats": caveats, "methods": methods, "metrics": metrics})
    return target, results


def _detail_name(side: int, record: Record) -> str:
    return f"detail-{side}-{digest(record['id'])}"


def _add_detail(add: Callable[[str, Any], None], side: int, record: Record) -> None:
    """Written at once, so that no trace stays in memory."""
    add(_detail_name(side, record), detail_view(record))


def _listed(side: int, record: Record) -> Record:
    return {name: record[name] for name in _LISTED} | {
        "error": record.get("error"),
        "missed": any(not gold["found"] for gold in record.get("gold_passages", [])),
        "detail": _detail_name(side, record),
    }


def _cards(result: Evaluation) -> Sequence[Sequence[str]]:
    cells = result.cells()
    scores = [
        [name, f"{score.mean:.1f}", f"95%: {score.low:.1f} to {score.high:.1f}"]
        for name, score in result.scores.items()
    ]
    return [
        *scores,
        ["examples", cells["Examples"], f"{result.failed:,} with errors"],
        ["tokens", cells["Tokens each"], "an example"],
        *([heading, cell, ""] for heading, cell in result.cells_by_model().items()),
        ["seconds", cells["Seconds each"], "an example"],
    ]
