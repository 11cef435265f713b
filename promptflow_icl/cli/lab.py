"""`icl lab`: the experiments on what demonstrations do."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from promptflow_icl import lab
from promptflow_icl.cli.flags import (
    ColumnFlag,
    JsonFlag,
    RunFlag,
    SeedFlag,
    ServerFlag,
    ThinkingFlag,
    TimeoutFlag,
    columns_of,
    listed,
    new_run,
)
from promptflow_icl.cli.models import needs_model
from promptflow_icl.cli.output import err, new_app, out, print_json
from promptflow_icl.cli.targets import load_program
from promptflow_icl.core.likelihood import Normalisation
from promptflow_icl.core.step import Step
from promptflow_icl.errors import needs_extra
from promptflow_icl.lab.task import LIMIT
from promptflow_icl.lm.connect import connect, environment_spec
from promptflow_icl.types import LM

lab_app = new_app(
    no_args_is_help=True,
    help="Find out what demonstrations do, on your own task and model.\n\nExample: icl lab shots",
)

# An experiment makes thousands of calls, so its model is smaller than other commands'.
_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
_LM_HELP = "URL, URL#MODEL, vllm:MODEL or hf:MODEL. Default: ICL_LM, or SmolLM2-135M-Instruct."
_TASK_HELP = "next-letter, upper-case, plural, past-tense, antonym, french-to-english or capital."


def _several(flag: str, about: str, metavar: str = "NAME") -> Any:
    return typer.Option(flag, metavar=metavar, help=f"{about} Repeat it, or use commas.")


Data = Annotated[Path | None, typer.Option(help="The examples to score. Default: a small sample.")]
Train = Annotated[Path | None, typer.Option(help="Demonstrations. Default: half of --data.")]
Ks = Annotated[list[str] | None, _several("--k", "The number of demonstrations.", "N")]
Limit = Annotated[int, typer.Option(min=1, help="Score a random sample of at most N.")]
Model = Annotated[str | None, typer.Option("--lm", help=_LM_HELP)]
Target = Annotated[
    str | None, typer.Option("--step", metavar="FILE.py:NAME", help="Your own step.")
]
Conditions = Annotated[list[str] | None, _several("--condition", "Run only this condition.")]


@lab_app.command()
def shots(
    data: Data = None,
    train: Train = None,
    k: Ks = None,
    limit: Limit = LIMIT,
    lm: Annotated[list[str] | None, typer.Option(help=f"{_LM_HELP} May be repeated.")] = None,
    timeout: TimeoutFlag = None,
    thinking: ThinkingFlag = None,
    step: Target = None,
    condition: Conditions = None,
    index: Annotated[Path | None, typer.Option(help="Also try retrieval from this index.")] = None,
    embedder: ServerFlag = None,
    normalize: Annotated[
        Normalisation | None, typer.Option(help="Of likelihoods. Default for choices: token.")
    ] = None,
    column: ColumnFlag = None,
    seed: SeedFlag = 0,
    folder: RunFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Score 0, 1 and k demonstrations, chosen in several ways.

    Conditions: random, no-description, knn, vote, retrieval, orders. Default k: 4 and 8.

    Example: icl lab shots --train train.csv --data test.csv --k 8 --condition random,knn
    """
    options = _reading(data, train, k, limit, step, column)
    models = [_model(spec, options["step"], timeout, thinking) for spec in lm or [""]]
    options["lm"] = models if lm else models[0]
    if index:
        with needs_extra("--index"):
            from promptflow_icl.index.index import Index
        options["index"] = Index.open(index, embedder=embedder)
    options |= {"conditions": _names(condition), "normalize": normalize}
    _run(lab.shots, folder, as_json, seed=seed, **options)


@lab_app.command()
def ablate(
    data: Data = None,
    train: Train = None,
    k: Ks = None,
    limit: Limit = LIMIT,
    lm: Model = None,
    timeout: TimeoutFlag = None,
    thinking: ThinkingFlag = None,
    step: Target = None,
    condition: Conditions = None,
    method: Annotated[list[str] | None, _several("--method", "direct or channel.")] = None,
    template: Annotated[list[str] | None, _several("--template", "minimal or written.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Sets of demonstrations.")] = None,
    column: ColumnFlag = None,
    seed: SeedFlag = 0,
    folder: RunFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Spoil the demonstrations' labels, inputs or format.

    Conditions: none, gold, random, correct-75, correct-50, correct-25, correct-0,
    unrelated-inputs, english-words, inputs-only, labels-only, swapped, renamed.
    Default: k 16 with 3 seeds; on the sample, 8 with one.

    Example: icl lab ablate --train train.csv --data test.csv --condition none,gold,random
    """
    options = _reading(data, train, k, limit, step, column)
    options["lm"] = _model(lm, options["step"], timeout, thinking)
    options |= {"conditions": _names(condition), "methods": _names(method)}
    _run(lab.ablate, folder, as_json, templates=_names(template), seeds=seeds, seed=seed, **options)


@lab_app.command()
def ginc(
    learner: Annotated[str, typer.Option(help="bayes, transformer or lstm.")] = "bayes",
    vocabulary: Annotated[list[str] | None, _several("--vocabulary", "Its size.", "N")] = None,
    condition: Conditions = None,
    prompts: Annotated[int, typer.Option(min=1, help="For each length of example.")] = 200,
    layers: Annotated[int | None, typer.Option(min=1, help="Of the network.")] = None,
    width: Annotated[int | None, typer.Option(min=1, help="Of its hidden state.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Of training.")] = None,
    window: Annotated[int | None, typer.Option(min=1, help="Tokens in a training row.")] = None,
    documents: Annotated[int | None, typer.Option(min=1, help="To train on.")] = None,
    seed: SeedFlag = 0,
    folder: RunFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Watch in-context learning arise on synthetic text.

    Conditions: ginc, one-concept, random-transitions, unseen-concepts.

    Example: icl lab ginc --learner lstm
    """
    options: dict[str, Any] = {"learner": learner, "prompts": prompts, "documents": documents}
    options |= {"layers": layers, "width": width, "steps": steps, "window": window}
    options |= {"vocabulary": _numbers(vocabulary, "--vocabulary"), "conditions": _names(condition)}
    _run(lab.ginc, folder, as_json, seed=seed, **options)


@lab_app.command()
def task_vectors(
    data: Data = None,
    train: Train = None,
    k: Annotated[int, typer.Option(min=1, help="The number of demonstrations.")] = 5,
    limit: Limit = LIMIT,
    lm: Annotated[str | None, typer.Option(help="hf:MODEL. A server cannot do this.")] = None,
    timeout: TimeoutFlag = None,
    thinking: ThinkingFlag = None,
    step: Target = None,
    task: Annotated[list[str] | None, _several("--task", _TASK_HELP)] = None,
    column: ColumnFlag = None,
    seed: SeedFlag = 0,
    folder: RunFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Replace the demonstrations by one vector inside the model.

    Example: icl lab task-vectors --task antonym,capital
    """
    options = _reading(data, train, None, limit, step, column)
    options["lm"] = _model(lm, options["step"], timeout, thinking)
    _run(lab.task_vectors, folder, as_json, k=k, tasks=_names(task), seed=seed, **options)


@lab_app.command()
def frequency(
    data: Data = None,
    train: Train = None,
    corpus: Annotated[Path | None, typer.Option(help="A file or folder to count terms in.")] = None,
    counts: Annotated[Path | None, typer.Option(help="Or a table of term and count.")] = None,
    k: Ks = None,
    limit: Limit = LIMIT,
    lm: Model = None,
    timeout: TimeoutFlag = None,
    thinking: ThinkingFlag = None,
    step: Target = None,
    column: ColumnFlag = None,
    seed: SeedFlag = 0,
    folder: RunFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Score examples by how often their terms occur in text.

    Example: icl lab frequency --data questions.csv --corpus docs/
    """
    options = _reading(data, train, k, limit, step, column)
    options["lm"] = _model(lm, options["step"], timeout, thinking)
    _run(lab.frequency, folder, as_json, corpus=corpus, table=counts, seed=seed, **options)


def _names(given: list[str] | None) -> list[str]:
    return [name.lower() for name in listed(given)]


def _numbers(given: list[str] | None, flag: str) -> list[int]:
    try:
        return list(map(int, _names(given)))
    except ValueError:
        raise typer.BadParameter("it takes whole numbers, as in 4,8.", param_hint=flag) from None


def _reading(
    data: Path | None,
    train: Path | None,
    k: list[str] | None,
    limit: int,
    target: str | None,
    column: list[str] | None,
) -> dict[str, Any]:
    """The arguments of every experiment that reads examples."""
    # What the user's code prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        step = load_program(target) if target else None
    options = {"data": data, "train": train, "step": step, "limit": limit}
    return options | {"columns": columns_of(column)} | ({"k": _numbers(k, "--k")} if k else {})


def _model(
    spec: str | None, step: Step[..., Any] | None, timeout: float | None, thinking: bool | None
) -> LM | str | None:
    """None where the step brings its own model."""
    if not spec and step and not needs_model(step):
        return None
    spec = spec or environment_spec() or _MODEL
    # A bare spec is connected later, so that a bad file fails before a server is started.
    if timeout is None and thinking is None:
        return spec
    return connect(spec, timeout=timeout, thinking=thinking)


def _run(
    experiment: Callable[..., lab.Result], folder: Path | None, as_json: bool, **options: Any
) -> None:
    folder = folder or new_run(experiment.__name__)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            result = experiment(**options, out=folder)
    except KeyboardInterrupt:
        err.print(f"To go on from here, run it again with --out {folder}")
        raise
    if as_json:
        print_json({**result.figures(), "out": str(folder)})
    else:
        out.print(result)
        err.print(f"Wrote {folder / 'rows.json'} and {folder / 'plot.png'}")
