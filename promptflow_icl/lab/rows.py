"""An experiment's rows, and how they are picked and drawn."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from promptflow_icl.evaluation.scores import Score

# `condition`, `k`, `score`, `interval` and `n`, with whatever else tells it from the other rows.
Row: TypeAlias = dict[str, Any]


def row_of(condition: str, k: int, score: Score, n: int, **others: Any) -> Row:
    mean, *ends = (round(figure, 2) for figure in (score.mean, score.low, score.high))
    return {"condition": condition, "k": k, "score": mean, "interval": ends, "n": n, **others}


def overlap(one: Row, other: Row) -> bool:
    return bool(
        one["interval"][0] <= other["interval"][1] and other["interval"][0] <= one["interval"][1]
    )


def distinct(rows: Iterable[Row], key: str) -> list[Any]:
    return list(dict.fromkeys(row[key] for row in rows))


def grouped(rows: Iterable[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def having(rows: Iterable[Row], **values: Any) -> list[Row]:
    return [row for row in rows if values.items() <= row.items()]


def whiskers(rows: Sequence[Row]) -> list[list[float]]:
    """The intervals, as matplotlib's error bars take them."""
    return [[abs(row["interval"][end] - row["score"]) for row in rows] for end in (0, 1)]


def draw_curves(
    axes: Any, curves: Mapping[str, Sequence[Row]], key: str, ticks: Sequence[Any]
) -> None:
    """Score against `key`. Curves are set a little apart, so that their intervals can be read."""
    for number, (name, rows) in enumerate(curves.items()):
        places = [ticks.index(row[key]) + (number - (len(curves) - 1) / 2) / 18 for row in rows]
        style = {"label": name, "marker": "o", "markersize": 3.5, "elinewidth": 0.6}
        axes.errorbar(places, [row["score"] for row in rows], whiskers(rows), **style)
    axes.set_xticks(range(len(ticks)), ticks)
    axes.set_ylim(-2, 102)
    axes.grid(axis="y", alpha=0.25)
