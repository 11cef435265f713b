"""Demonstrations, replaced by one vector in the residual stream (Hendel et al. 2023)."""

import functools
import random
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from promptflow_icl.checks import check_count
from promptflow_icl.engines.engine import EmbeddedLM
from promptflow_icl.errors import ContextOverflow, DefinitionError, LMError
from promptflow_icl.evaluation.scores import summarise
from promptflow_icl.files import PathLike, as_data_error, read_toml
from promptflow_icl.lab.guessing import make_step
from promptflow_icl.lab.result import Result, chosen, workspace
from promptflow_icl.lab.rows import (
    Row,
    having,
    row_of,
    whiskers,
)
from promptflow_icl.lab.task import LIMIT, SAMPLES, AnyStep, Source, Task, load_task
from promptflow_icl.lm.cache import CachedLM
from promptflow_icl.lm.connect import kind_of
from promptflow_icl.plain import digest
from promptflow_icl.progress import progress
from promptflow_icl.template.render import render, write_reply
from promptflow_icl.template.wording import Template
from promptflow_icl.types import LM, Example

if TYPE_CHECKING:
    from promptflow_icl.engines.residual import ResidualStream

CONDITIONS = ("baseline", "vector", "regular")

_DEVELOPMENT = 10
_NO_SERVER = "Task vectors need the embedded engine (--lm hf:MODEL): a server hides its layers."


def task_vectors(
    data: Source | None = None,
    train: Source | None = None,
    *,
    k: int = 5,
    lm: LM | str | None = None,
    step: AnyStep | None = None,
    tasks: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    limit: int | None = LIMIT,
    seed: int = 0,
    out: PathLike | None = None,
) -> Result:
    """Score each task with no demonstrations, with their vector, and with k of them.

    The vector's layer is chosen on training examples. With no data, built-in mappings are run.
    """
    check_count("k", k)
    if isinstance(lm, str) and kind_of(lm) != "hf":
        raise LMError(_NO_SERVER)  # Before a `vllm:` server is started for nothing.
    if data is None and train is None and step is None:
        loaded = _mappings(tasks, limit, seed)
    elif tasks:
        raise DefinitionError("--task chooses among the built-in tasks, so it takes no --data.")
    else:
        own = load_task(data, train, step, columns, limit, seed, "")
        own.warn_of_strategies("task-vectors")
        loaded = {own.name: own}
    for task in loaded.values():
        task.need(k + 2, f"k={k}, with a dummy query and one to choose the layer by,")
    model = task.model(lm)
    model = model.inner if isinstance(model, CachedLM) else model
    if not isinstance(model, EmbeddedLM):
        raise LMError(_NO_SERVER)
    stream = model.residual_stream()
    cases = {name: _cases(task, k, seed) for name, task in loaded.items()}
    every = [case for pair in cases.values() for own in pair for case in own]
    longest = max(len(stream.encode(text)) for a, _, b, c in every for text in (a, b + c))
    if longest > (model.info.context or longest):
        raise ContextOverflow(
            f"With k={k}, a prompt has {longest:,} tokens, and {model.info.name} takes "
            f"{model.info.context:,}. Lower k."
        )
    with workspace(out, "task-vectors", model=model.info.name, seed=seed) as folder:
        rows, found = [], {}
        with progress("Tasks", len(cases)) as advance:
            for name, (development, test) in cases.items():
                kept = folder and folder / f"{digest([model.identity, development, test])}.npz"
                found[name] = measured = _measure(stream, development, test, kept)
                for condition, shown in zip(CONDITIONS, (0, k, k), strict=True):
                    score = summarise(measured[condition].astype(float).tolist())
                    rows.append(row_of(condition, shown, score, len(test), task=name))
                sweep = [round(100 * share, 1) for share in measured["sweep"].tolist()]
                rows[-2] |= {"layer": int(measured["layer"]), "by_layer": sweep}
                advance(1)
        title = f"{model.info.name}: accuracy with task vectors"
        draw = functools.partial(_draw, rows, {name: own["vectors"] for name, own in found.items()})
        return Result(title, rows, _finding(rows), draw, "condition", ("task",)).saved(out)


def _mappings(names: Sequence[str] | None, limit: int | None, seed: int) -> dict[str, Task]:
    tables = read_toml(SAMPLES / "mappings.toml")
    step = make_step({"text": str}, str, Template("", {"text": "Input", "output": "Output"}))
    tasks = {}
    for name in chosen(names, tables, "task"):
        pairs = (pair.split(":") for pair in tables[name].split())
        examples = [Example({"text": given}, wanted) for given, wanted in pairs]
        tasks[name] = load_task(examples, None, step, None, limit, seed, "")
    return tasks


# The prompt that gives the vector, the query alone, the query after demonstrations, and its answer.
Case = tuple[str, str, str, str]


def _cases(task: Task, k: int, seed: int) -> tuple[list[Case], list[Case]]:
    """Those that choose the layer, and those that are scored. A vector never sees its query."""
    form, chance = task.undescribed().predictor.form, random.Random(seed)
    form = form.rearranged([f for f in form.inputs if f.name != task.choices], form.outputs[0])
    write = functools.partial(render, form, "completion", instructions="")
    train = list(map(form.conform, task.train))

    def case(query: Example) -> Case:
        others = [own for own in chance.sample(train, k + 2) if own is not query]
        dummy, *demos = others[: k + 1]
        source, regular = (write(own.inputs, demos).text for own in (dummy, query))
        alone = write(query.inputs, []).text
        return source, alone, regular, f" {write_reply(form, query.output)}"

    development = [case(query) for query in chance.sample(train, min(_DEVELOPMENT, len(train)))]
    return development, [case(form.conform(query)) for query in task.data]


def _measure(
    stream: "ResidualStream", development: list[Case], test: list[Case], kept: Path | None
) -> Mapping[str, Any]:
    import numpy as np

    if kept and kept.exists():
        with np.load(kept) as stored:
            return dict(stored)
    sources, queries, _, answers = zip(*development, strict=True)
    _, vectors = stream.run(sources, [""] * len(sources))
    patches = ((layer, vectors[:, layer]) for layer in range(stream.layers))
    sweep = np.array([stream.run(queries, answers, patch)[0].mean() for patch in patches])
    # On so few examples layers tie, and then the one with the better neighbours is the safer.
    layer = int((sweep + np.convolve(np.pad(sweep, 1), [1e-3] * 3, "valid")).argmax())
    sources, queries, prompts, answers = zip(*test, strict=True)
    _, vectors = stream.run(sources, [""] * len(sources))
    measured = {"sweep": sweep, "layer": np.array(layer), "vectors": vectors}
    measured["baseline"] = stream.run(queries, answers)[0]
    measured["vector"] = stream.run(queries, answers, (layer, vectors[:, layer]))[0]
    measured["regular"] = stream.run(prompts, answers)[0]
    if kept:
        with as_data_error(kept):
            np.savez(draft := kept.with_suffix(".tmp.npz"), allow_pickle=False, **measured)
            draft.replace(kept)
    return measured


def _finding(rows: list[Row]) -> str:
    scores = zip(
        *([r["score"] for r in having(rows, condition=c)] for c in CONDITIONS), strict=True
    )
    able = [own for own in scores if own[2] >= 50 and own[2] > own[0]]
    if not able:
        return "Demonstrations bring no task to 50, so there is little for a vector to recover."
    baseline, vector, regular = map(statistics.fmean, zip(*able, strict=True))
    return (
        f"Where demonstrations reach 50 ({len(able)} of {len(rows) // 3} tasks), one vector "
        f"recovers {(vector - baseline) / (regular - baseline):.0%} of their gain: {baseline:.0f} "
        f"with none, {vector:.0f} with the vector and {regular:.0f} with {rows[-1]['k']}."
    )


def _draw(rows: list[Row], vectors: Mapping[str, Any], figure: Any) -> None:
    import numpy as np

    figure.set_size_inches(11, 4)
    bars, layers, plane = figure.subplots(1, 3, width_ratios=(4, 3, 3))
    for number, shade in enumerate(("0.8", "#222255", "0.55")):
        own = having(rows, condition=CONDITIONS[number])
        places, scores = np.arange(len(own)) + (number - 1) / 3.6, [row["score"] for row in own]
        style = {"label": CONDITIONS[number], "color": shade, "error_kw": {"lw": 0.6}}
        bars.bar(places, scores, 0.27, yerr=whiskers(own), **style)
    bars.set_xticks(range(len(vectors)), list(vectors), rotation=30, ha="right")
    bars.set(ylabel="accuracy", ylim=(0, 102))
    bars.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
    patched = having(rows, condition="vector")
    layer = int(np.mean([row["by_layer"] for row in patched], 0).argmax())
    points = np.concatenate([own[:, layer] for own in vectors.values()])
    centre = points.mean(0)
    directions = np.resize(np.linalg.svd(points - centre, full_matrices=False)[2], (2, len(centre)))
    for row in patched:
        layers.plot(row["by_layer"], linewidth=1.2)
        flat = (vectors[row["task"]][:, layer] - centre) @ directions.T
        plane.scatter(*flat.T, s=12, label=row["task"])
    layers.set(title="the vector on training examples", xlabel="layer", ylim=(-2, 102))
    plane.set(title=f"vectors at layer {layer}", xticks=[], yticks=[])
    plane.set(xlabel="first principal component", ylabel="second")
    plane.legend(loc="center left", bbox_to_anchor=(1, 0.5))
