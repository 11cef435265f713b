"""The command line that gsm8k.py, open_squad.py and classify.py share."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from promptflow_icl.cli.flags import (
    ColumnFlag,
    ConcurrencyFlag,
    LoadFlag,
    OptimizeFlag,
    OutFlag,
    SaveFlag,
    SeedFlag,
    columns_of,
    optimized,
)
from promptflow_icl.cli.output import (
    JsonFlag,
    LMFlag,
    err,
    new_app,
    new_table,
    open_lm,
    out,
    print_json,
    run_app,
)
from promptflow_icl.core.scope import using
from promptflow_icl.core.step import Step
from promptflow_icl.errors import DefinitionError
from promptflow_icl.evaluation.evaluate import Evaluation, evaluate
from promptflow_icl.evaluation.examples import load_examples, sampled
from promptflow_icl.evaluation.hub import fetch
from promptflow_icl.evaluation.metrics import Metric
from promptflow_icl.files import bundled
from promptflow_icl.lm.connect import DEFAULT_MODEL
from promptflow_icl.types import Example


@dataclass(frozen=True)
class Public:
    """A data set on the Hugging Face hub."""

    repo: str
    train: str
    test: str
    columns: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Task:
    """What a program is built from. `data` is the whole file, whatever --limit is."""

    train: list[Example]
    data: list[Example]
    k: int | None
    votes: int | None
    seed: int


def main(
    name: str,
    about: str,
    build: Callable[[Task], Mapping[str, Step[..., Any]]],
    *,
    reads: Step[..., Any],
    metrics: Sequence[Metric],
    public: Mapping[str, Public],
    prepare: Callable[[Example], Example] = lambda example: example,
    most_train: int | None = None,
    default_lm: str = DEFAULT_MODEL,
) -> None:
    """`build` gives the programs to score, the main one last. Files are read as for `reads`."""
    app = new_app()

    @app.command(help=f"{about}\n\nExample: icl run {name} --data {next(iter(public))} --limit 100")
    def run(
        data: Annotated[
            str | None,
            typer.Option(
                help=f"A labelled file, or from the hub: {', '.join(public)}. Default: a sample."
            ),
        ] = None,
        train: Annotated[
            Path | None, typer.Option(help="A file to draw demonstrations from.")
        ] = None,
        column: ColumnFlag = None,
        limit: Annotated[int | None, typer.Option(min=1, help="A random sample of N.")] = None,
        lm: LMFlag = None,
        k: Annotated[int | None, typer.Option(min=0, help="Demonstrations or passages.")] = None,
        votes: Annotated[int | None, typer.Option(min=1, help="Answers to vote among.")] = None,
        seconds: OptimizeFlag = None,
        save: SaveFlag = None,
        load: LoadFlag = None,
        seed: SeedFlag = 0,
        concurrency: ConcurrencyFlag = 32,
        folder: OutFlag = None,
        as_json: JsonFlag = False,
    ) -> None:
        columns = columns_of(column)
        if data is None and train:
            raise DefinitionError("--train needs --data: the sample has labels of its own.")
        if data is None:
            source = bundled(f"programs/samples/{name}.jsonl")
            train = bundled(f"programs/samples/{name}-train.jsonl")
        elif (known := public.get(data)) and not Path(data).is_file():
            source, columns = fetch(known.repo, known.test), {**known.columns, **columns}
            train = train or fetch(known.repo, known.train)
        else:
            source = Path(data)
        examples, pool = (
            list(map(prepare, load_examples(path, reads, columns=columns))) if path else []
            for path in (source, train)
        )
        pool = sampled(pool, most_train, seed)
        if seconds and not pool:
            raise DefinitionError("--optimize needs examples to learn from. Give --train.")
        with using(open_lm(lm, default_lm)[0], seed=seed):
            programs = dict(build(Task(pool, examples, k, votes, seed)))
            last = next(reversed(programs))
            programs[last] = programs[last].load(load) if load else programs[last]
            programs[last] = optimized(programs[last], pool, metrics[0], seconds, folder, seed)
            if save:
                programs[last].save(save)
            asked, results = sampled(examples, limit, seed), {}
            for title, program in programs.items():
                place = folder / title if folder and len(programs) > 1 else folder
                results[title] = evaluate(
                    program, asked, metrics, out=place, concurrency=concurrency
                )
        _report(results, as_json)
        if data is None:
            err.print(
                f"This is a model-written sample. For real data, add: --data {next(iter(public))}"
            )
        if any(result.failed == result.n for result in results.values()):
            sys.exit(1)

    run_app(app)


def _report(results: Mapping[str, Evaluation], as_json: bool) -> None:
    figures = {title: result.figures() for title, result in results.items()}
    *_, last = results.values()
    if as_json:
        print_json(last.figures() | (figures if len(figures) > 1 else {}))
    else:
        table = new_table("", *last.scores, "Tokens", "Seconds")
        table.caption = f"{last.n} examples; 95% intervals"
        for title, own in figures.items():
            scores = map(str, results[title].scores.values())
            table.add_row(
                title,
                *scores,
                f"{own['tokens_per_example']:,.0f}",
                f"{own['seconds_per_example']:.2f}",
            )
        out.print(table)
    for title, result in results.items():
        if result.failed:
            err.print(
                f"{title}: {result.failed} failed. The first: {result.first_error}", style="yellow"
            )
