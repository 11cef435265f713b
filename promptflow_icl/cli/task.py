"""The command line that gsm8k.py, open_squad.py and classify.py share."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import typer

from promptflow_icl.cli.flags import (
    ColumnFlag,
    ConcurrencyFlag,
    JsonFlag,
    LimitFlag,
    LMFlag,
    LoadFlag,
    OptimizeFlag,
    OutFlag,
    SaveFlag,
    SeedFlag,
    columns_of,
)
from promptflow_icl.cli.models import open_lm
from promptflow_icl.cli.output import err, new_app, print_json, run_app
from promptflow_icl.cli.results import conclude, optimized, print_columns
from promptflow_icl.core.scope import using
from promptflow_icl.core.step import Step
from promptflow_icl.datasets.examples import load_examples, sampled
from promptflow_icl.datasets.hub import fetch
from promptflow_icl.errors import DefinitionError
from promptflow_icl.evaluation.evaluate import evaluate
from promptflow_icl.evaluation.metrics import Metric, check_labels
from promptflow_icl.evaluation.result import Evaluation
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
    app, example = new_app(), f"--data {next(iter(public))} --limit 100"

    about += " With no --data it runs on a small sample."

    @app.command(help=f"{about}\n\nExample: icl run {name} {example}")
    def run(
        data: Annotated[
            str | None, typer.Option(help=f"A labelled file, or the hub's {', '.join(public)}.")
        ] = None,
        train: Annotated[Path | None, typer.Option(help="A file of demonstrations.")] = None,
        column: ColumnFlag = None,
        limit: LimitFlag = None,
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
        check_labels(metrics, [*examples, *pool])
        pool = sampled(pool, most_train, seed)
        if seconds and not pool:
            raise DefinitionError("--optimize needs examples to learn from. Give --train.")
        asked, results = sampled(examples, limit, seed), dict[str, Evaluation]()
        with using(open_lm(lm, default_lm, concurrency)[0], seed=seed):
            programs = dict(build(Task(pool, examples, k, votes, seed)))
            *others, last = programs
            programs[last] = programs[last].load(load) if load else programs[last]
            for title, program in programs.items():
                place = folder / title if folder and others else folder
                if title == last:
                    program = optimized(program, pool, metrics[0], seconds, place, seed)
                    if save:
                        program.save(save)
                # One program under two titles is scored once.
                if twin := next((other for other in results if programs[other] is program), None):
                    if not folder:
                        results[title] = results[twin]
                        continue
                    if not (folder / title).exists():  # A copy of its run has nothing left to do.
                        shutil.copytree(folder / twin, folder / title)
                results[title] = evaluate(
                    program, asked, metrics, out=place, concurrency=concurrency
                )
        figures = {title: result.figures() for title, result in results.items()}
        if as_json:
            print_json(figures[last] | (figures if others else {}))
        else:
            print_columns({title: result.cells() for title, result in results.items()})
        if data is None:
            err.print(f"This is a model-written sample. For real data, add: {example}")
        conclude(results)

    run_app(app)
