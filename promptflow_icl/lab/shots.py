"""How many demonstrations, and which (Brown et al. 2020; Liu et al. 2021)."""

import functools
import itertools
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from promptflow_icl.core.custom import editing
from promptflow_icl.core.draft import Draft
from promptflow_icl.core.likelihood import Normalisation
from promptflow_icl.core.strategy import Strategy
from promptflow_icl.demonstrate.few_shot import few_shot
from promptflow_icl.demonstrate.knn_demos import knn_demos
from promptflow_icl.errors import DefinitionError
from promptflow_icl.evaluation.result import Evaluation
from promptflow_icl.evaluation.scores import difference
from promptflow_icl.files import PathLike
from promptflow_icl.lab.guessing import make_step
from promptflow_icl.lab.result import Result, chosen, workspace
from promptflow_icl.lab.rows import Row, distinct, draw_curves, having
from promptflow_icl.lab.task import LIMIT, AnyStep, Source, Task, load_task
from promptflow_icl.lab.trials import Trial, counts, run_trials
from promptflow_icl.plain import digest
from promptflow_icl.predict.rank import rank
from promptflow_icl.search.retrieve import retrieve
from promptflow_icl.types import LM, Embedder, Example, Passage, Retriever

CONDITIONS = ("random", "no-description", "knn", "vote", "retrieval", "orders")

_BEAMS, _PASSAGES, _ORDERS = 4, 3, 4


def shots(
    data: Source | None = None,
    train: Source | None = None,
    *,
    k: int | Sequence[int] = (4, 8),
    lm: LM | str | Sequence[LM | str] | None = None,
    step: AnyStep | None = None,
    conditions: Sequence[str] | None = None,
    index: Retriever | None = None,
    normalize: Normalisation | None = None,
    embedder: Embedder | str | None = None,
    columns: Mapping[str, str] | None = None,
    limit: int | None = LIMIT,
    seed: int = 0,
    out: PathLike | None = None,
) -> Result:
    """Score each model with 0, 1 and k demonstrations, chosen in each of several ways."""
    ks = counts([0, 1, *counts(k)]) if counts(k)[-1] else [0]
    task = load_task(data, train, step, columns, limit, seed, "tickets.csv")
    task.need(ks[-1])
    lacks = {
        "vote": (not task.labels or ks[-1] < 1) and "a classification and a k above 0",
        "retrieval": index is None and "an index",
        "knn": ks[-1] < 1 and "a k above 0",
        "orders": ks[-1] < 2 and "a k above 1",
    }
    names = chosen(conditions, CONDITIONS, "condition")
    if conditions and (name := next(filter(lacks.get, names), None)):
        raise DefinitionError(f"The condition '{name}' needs {lacks[name]}.")
    specs: Any = lm if isinstance(lm, list | tuple) and lm else [lm]
    models = list(map(task.model, specs))
    if len({model.info.name for model in models}) < len(models):
        raise DefinitionError("Two of the models have the same name. Give each once.")

    def steps(name: str, count: int) -> list[AnyStep]:
        plain = task.undescribed() if name == "no-description" else task.step
        plain = _searching(task, index) if index is not None and name == "retrieval" else plain
        answering = task.answering(plain, _BEAMS, normalize)
        if name == "vote":
            bare = replace(plain, strategies=(plain.search,) if plain.search else ())
            answering = rank(vote=1)(bare)
        if name in ("knn", "vote"):
            return [knn_demos(task.train, count, embedder=embedder)(answering)] if count else []
        if name == "orders":
            orders = _orders(task, count, seed) if count == ks[-1] else []
            return [few_shot(order)(answering) for order in orders]
        return [_drawn(task.train if count else [], count, seed)(answering)]

    trials = []
    for model, name, count in itertools.product(models, names, ks):
        factors = {"condition": name, "k": count, "model": model.info.name}
        for repeat, own in enumerate([] if lacks.get(name) else steps(name, count)):
            trials.append(Trial(factors, own, task.data, model, repeat, fixed=name == "orders"))
    with workspace(out, "shots", seed=seed) as folder:
        measured = run_trials(trials, task.metric, folder, override=bool(lm))
        rows, finding = [row for row, _ in measured], _finding(measured)
        draw, down = functools.partial(_draw, rows, task.unit), ("model", "condition")
        return Result(task.title(*models), rows, finding, draw, "k", down).saved(out)


def _drawn(pool: list[Example], k: int, seed: int) -> Strategy:
    """A new draw for each input, as GPT-3 was evaluated: no lucky set decides the score."""

    def change(draft: Draft) -> Draft:
        asked = {name: value for name, value in draft.inputs.items() if isinstance(value, str)}
        chance = random.Random(digest([seed, asked]))
        return replace(draft, demos=tuple(chance.sample(draft.examples, k)))

    return editing("drawn", change, examples=pool, k=k, seed=seed)


def _orders(task: Task, k: int, seed: int) -> list[list[Example]]:
    """One set of demonstrations, in orders that all differ."""
    chance, orders = random.Random(seed), dict[tuple[int, ...], None]()
    demos = chance.sample(task.train, k)
    while len(orders) < (_ORDERS if k > 2 else 2):
        orders[tuple(chance.sample(range(k), k))] = None
    return [[demos[place] for place in order] for order in orders]


def _searching(task: Task, index: Retriever) -> AnyStep:
    """The task's step with passages before its inputs."""
    body, signature = task.predictor, task.step.declared
    if signature.passage_inputs:
        raise DefinitionError(f"'{task.step.name}' already takes passages. Leave out the index.")
    wording = replace(body.form.template, instructions=body.form.instructions)
    reading = make_step({"passages": list[Passage], **signature.types}, signature.output, wording)
    form = reading.predictor.form
    reading = replace(reading, body=replace(body, form=form), strategies=task.step.strategies)
    return retrieve(index, _PASSAGES, on=task.text)(reading)


def _finding(measured: list[tuple[Row, list[Evaluation]]]) -> str:
    """For the last model. Differences are paired by example."""
    last = measured[-1][0]["model"]
    top = max(row["k"] for row, _ in measured)
    own = {(r["condition"], r["k"]): (r, runs[0]) for r, runs in measured if r["model"] == last}

    def gain(before: tuple[str, int], after: tuple[str, int]) -> str:
        old, new = (
            [sum(r["scores"].values()) for r in own[key][1].records] for key in (before, after)
        )
        moved = difference([b - a for a, b in zip(old, new, strict=True)])
        return f"{moved.mean:+z.0f} ({moved.low:+z.0f} to {moved.high:+z.0f})"

    base, parts = ("random", top), []
    if base in own and top:
        parts.append(
            f"at k={top}, random demonstrations change the score by {gain(('random', 0), base)}"
        )
    for name, said in (("knn", "taking the nearest instead"), ("retrieval", "retrieval")):
        if base in own and (name, top) in own:
            parts.append(f"{said} by {gain(base, (name, top))}")
    if ("orders", top) in own:
        scores = own["orders", top][0]["repeats"]
        parts.append(f"one set scores {min(scores):.0f} to {max(scores):.0f} by its order alone")
    best = max((row for row, _ in own.values()), key=lambda row: row["score"])
    parts = parts or ["the best is {condition} at k={k}, with {score:.0f}".format_map(best)]
    return f"For {last}, {'; '.join(parts)}."


def _draw(rows: list[Row], unit: str, figure: Any) -> None:
    models, ks = distinct(rows, "model"), sorted(distinct(rows, "k"))
    figure.set_size_inches(3.5 + 3.5 * len(models), 4)
    panels = figure.subplots(1, len(models), sharey=True, squeeze=False)[0]
    for axes, model in zip(panels, models, strict=True):
        names = distinct(rows, "condition")
        draw_curves(
            axes, {name: having(rows, model=model, condition=name) for name in names}, "k", ks
        )
        for row in having(rows, model=model, condition="orders"):
            places = [len(ks) - 1 + (len(names) + 1) / 36] * len(row["repeats"])
            axes.plot(places, row["repeats"], "k_", label="each order")
        axes.set(title=model if models[1:] else "", xlabel="demonstrations")
    panels[0].set_ylabel(unit)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
