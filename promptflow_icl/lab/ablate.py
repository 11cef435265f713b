"""What demonstrations teach (Min et al. 2022): spoil one part of them, and see what is lost."""

import functools
import itertools
import random
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from promptflow_icl.checks import check_count
from promptflow_icl.core.likelihood import Method
from promptflow_icl.demonstrate.few_shot import few_shot
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.evaluation.metrics import accuracy, label
from promptflow_icl.evaluation.pooled import macro_f1
from promptflow_icl.files import PathLike, read_text
from promptflow_icl.lab.guessing import make_step
from promptflow_icl.lab.result import Result, chosen, workspace
from promptflow_icl.lab.rows import Row, distinct, grouped, having, overlap, whiskers
from promptflow_icl.lab.task import LIMIT, SAMPLES, AnyStep, Source, Task, load_task
from promptflow_icl.lab.trials import Trial, counts, run_trials
from promptflow_icl.predict.rank import rank
from promptflow_icl.template.render import show
from promptflow_icl.template.wording import Template
from promptflow_icl.types import LM, Example

MAIN = ("none", "gold", "random")
REMAPPED = ("swapped", "renamed")
CONDITIONS = (
    *MAIN,
    *(f"correct-{share}" for share in (75, 50, 25, 0)),
    *("unrelated-inputs", "english-words", "inputs-only", "labels-only"),
    *REMAPPED,
)
_SAID = {"none": "no demonstrations", "gold": "gold labels", "random": "random labels"}
_OPTIONS = "candidates_"


def ablate(
    data: Source | None = None,
    train: Source | None = None,
    *,
    k: int | Sequence[int] | None = None,
    lm: LM | str | None = None,
    step: AnyStep | None = None,
    conditions: Sequence[str] | None = None,
    methods: Sequence[str] | None = None,
    templates: Sequence[str] | None = None,
    seeds: int | None = None,
    columns: Mapping[str, str] | None = None,
    limit: int | None = LIMIT,
    seed: int = 0,
    out: PathLike | None = None,
) -> Result:
    """Score a classification or multiple-choice task under each kind of spoilt demonstration.

    By default k is 16 with 3 seeds, and on the sample 8 with one. As in the paper, the written
    template is tried on none, gold and random alone, unless conditions or templates are named.
    """
    ks = counts((16 if data else 8) if k is None else k, least=1)
    check_count("seeds", seeds := (3 if data else 1) if seeds is None else seeds)
    task = load_task(data, train, step, columns, limit, seed, "reviews.csv")
    if not task.ranks or task.step.search:
        raise DefinitionError(
            f"ablate needs labels or choices to rank, and no search. {task.name} has neither a "
            "small set of labels nor a list of choices, or its step searches. Try `shots`."
        )
    task.need(ks[-1])
    possible = [name for name in CONDITIONS if task.labels or name not in REMAPPED]
    names = chosen(conditions, possible, "condition")
    task.warn_of_strategies("ablate")
    if any(count % 4 for count in ks) and any(name.startswith("correct-") for name in names):
        warnings.warn("k is no multiple of 4, so correct-N rounds its share.", stacklevel=2)
    model, trials = task.model(lm), []
    ways: list[Any] = chosen(methods, ("direct", "channel"), "method")
    for template, name, count, repeat, method in itertools.product(
        chosen(templates, ("minimal", "written"), "template"), names, ks, range(seeds), ways
    ):
        if template == "written" and name not in MAIN and not (conditions or templates):
            continue
        if name == "none" and (repeat or count != ks[0]):
            continue
        factors = {"condition": name, "k": 0 if name == "none" else count}
        factors |= {"method": method, "template": template}
        demos, scored = _spoilt(task, name, count, seed + repeat)
        ranked = _step(task, name, demos, scored[0], method, template)
        trials.append(Trial(factors, ranked, scored, model, repeat, fixed=True))
    metric, unit = (macro_f1, "macro-F1") if task.labels else (accuracy, "accuracy")
    with workspace(out, "ablate", model=model.info.name, seed=seed) as folder:
        rows = [row for row, _ in run_trials(trials, metric, folder, override=bool(lm))]
        draw, down = functools.partial(_draw, rows, unit), ("template", "condition", "k")
        title = task.title(model, unit=unit)
        return Result(title, rows, _finding(rows), draw, "method", down).saved(out)


def _spoilt(task: Task, condition: str, k: int, seed: int) -> tuple[list[Example], list[Example]]:
    """The demonstrations and the examples to score, each with its candidates, all as text.

    One seed gives the same inputs under every condition, so only what was spoilt differs.
    """
    drawn = random.Random(seed).sample(task.train, len(task.train))[:k]
    chance, write = random.Random(f"spoil {seed}"), task.predictor.form.outputs[0].codec.write
    words = own = [write(value) for value in task.labels]
    english = [w for w in read_text(SAMPLES / "words.txt").split() if w not in map(label, own)]
    if condition == "swapped":
        words = [*own[1:], own[0]]
    elif condition in ("renamed", "english-words"):
        english = _some(english, len(own) or k, chance, "English words")
        words = english if condition == "renamed" else own
    names = dict(zip(own, words, strict=True))

    def as_text(example: Example) -> Example:
        given = {**task.step.declared.defaults, **example.inputs}
        options = given.pop(task.choices) if task.choices else sorted(words)
        inputs = {name: show(value) for name, value in given.items()} | {_OPTIONS: options}
        output = write(example.output)
        return Example(inputs, names.get(output, output), id=example.id)

    demos = list(map(as_text, drawn))
    if condition in ("random", "unrelated-inputs", "labels-only"):
        demos = [replace(demo, output=chance.choice(demo.inputs[_OPTIONS])) for demo in demos]
    if condition == "english-words":
        # The candidates stay the true labels: what is taken away is the sight of them.
        demos = [replace(demo, output=chance.choice(english)) for demo in demos]
    if condition.startswith("correct-"):
        right = round(k * int(condition.removeprefix("correct-")) / 100)
        for place in chance.sample(range(k), k)[right:]:
            demo = demos[place]
            wrong = [option for option in demo.inputs[_OPTIONS] if option != demo.output]
            demos[place] = replace(demo, output=chance.choice(wrong or [demo.output]))
    if condition == "unrelated-inputs":
        lines = read_text(SAMPLES / "unrelated.txt").splitlines()
        texts = [name for name in demos[0].inputs if name != _OPTIONS]
        lines = _some(lines, max(k * len(texts), len(lines) // 2), chance, "unrelated sentences")
        for place, name in itertools.product(range(k), texts):
            size = len((demo := demos[place]).inputs[name])
            lines.remove(line := min(lines, key=lambda line: abs(len(line) - size)))
            demos[place] = replace(demo, inputs={**demo.inputs, name: line})
    return [] if condition == "none" else demos, list(map(as_text, task.data))


def _some(stock: list[str], count: int, chance: random.Random, what: str) -> list[str]:
    if count > len(stock):
        raise DataError(
            f"This needs {count} {what}, and the lab has {len(stock)}. "
            "Lower k, or name the other conditions with --condition."
        )
    return chance.sample(stock, count)


def _step(
    task: Task, condition: str, demos: list[Example], first: Example, method: Method, template: str
) -> AnyStep:
    """Its result is any text, so that a demonstration can hold what no label is."""
    form = task.predictor.form
    # Channel scoring takes the last text, so the task's own goes there.
    shown = [field for field in form.inputs if field.name != task.choices]
    shown.sort(key=lambda field: field.name == task.text)
    labels = {field.name: field.label for field in shown} | {"output": form.outputs[0].label}
    if template == "minimal":
        wording = Template("", labels | {task.text: "Input", "output": "Output"})
    else:
        about = {n: text for n, text in form.template.descriptions.items() if n in labels}
        about |= {"output": f"one of: {', '.join(first.inputs[_OPTIONS])}"} if task.labels else {}
        wording = Template(form.instructions, labels, about)
    if condition.endswith("-only"):
        # Half a pair is no demonstration to a step, so these go in as plain text.
        kept = [field.name for field in shown] if condition == "inputs-only" else ["output"]
        halves = [
            "\n".join(f"{wording.labels[name]}: {d.inputs.get(name, d.output)}" for name in kept)
            for d in demos
        ]
        wording = replace(wording, instructions="\n\n".join([wording.instructions or "", *halves]))
        demos = []
    step = make_step({field.name: str for field in shown} | {_OPTIONS: list[str]}, str, wording)
    ranked = rank(method, choices=_OPTIONS, normalize="none" if task.labels else "token")(step)
    return few_shot(demos)(ranked)


def _finding(rows: list[Row]) -> str:
    """For the method and template under which gold labels do best."""
    best = max(having(rows, condition="gold") or rows, key=lambda row: row["score"])
    beside = having(rows, method=best["method"], template=best["template"])
    others = [row for row in beside if row["k"] in (0, best["k"]) and row is not best]
    others = [row for row in others if row["condition"] in MAIN] or others[:2]
    said = [
        f"{_SAID.get(r['condition'], r['condition'])} {r['score']:.0f}" for r in (best, *others)
    ]
    unsure = bool(others) and all(overlap(row, best) for row in others)
    return (
        f"With {best['method']} scoring and the {best['template']} template, the scores are: "
        f"{', '.join(said)}{'; the intervals overlap' if unsure else ''}."
    )


def _draw(rows: list[Row], unit: str, figure: Any) -> None:
    lines, methods = list(grouped(rows, "template", "condition", "k")), distinct(rows, "method")
    figure.set_size_inches(7.5, 1.6 + 0.24 * len(lines))
    panels = figure.subplots(1, len(methods), sharey=True, squeeze=False)[0]
    for axes, method in zip(panels, methods, strict=True):
        for (template,), own in grouped(having(rows, method=method), "template").items():
            places = [lines.index((template, row["condition"], row["k"])) for row in own]
            style = {"label": f"{template} template", "alpha": 0.55, "error_kw": {"lw": 0.7}}
            axes.barh(places, [row["score"] for row in own], xerr=whiskers(own), **style)
            for place, row in zip(places, own, strict=True):
                axes.plot(row["repeats"], [place] * len(row["repeats"]), "k.", markersize=3.5)
        axes.set(title=method, xlabel=f"{unit} (a dot for each seed)", xlim=(0, 100))
        axes.grid(axis="x", alpha=0.25)
    panels[0].set_yticks(range(len(lines)), [f"{name}, k={k}" for _, name, k in lines])
    panels[0].set_ylim(len(lines) - 0.4, -0.6)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
