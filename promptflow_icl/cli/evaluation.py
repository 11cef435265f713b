"""`icl eval`, `icl compare` and `icl report`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from promptflow_icl.cli.flags import (
    ColumnFlag,
    ConcurrencyFlag,
    JsonFlag,
    LimitFlag,
    LMFlag,
    LoadFlag,
    OptimizeFlag,
    RayFlag,
    RunFlag,
    SeedFlag,
    columns_of,
    listed,
    new_run,
)
from promptflow_icl.cli.models import needs_model, open_lm
from promptflow_icl.cli.output import err, out, print_json
from promptflow_icl.cli.results import conclude, optimized, print_columns
from promptflow_icl.cli.targets import METRICS, load_metric, load_program
from promptflow_icl.core.scope import using
from promptflow_icl.core.threads import DEFAULT_CONCURRENCY
from promptflow_icl.datasets.examples import load_examples
from promptflow_icl.evaluation import compare as comparing
from promptflow_icl.evaluation.evaluate import evaluate
from promptflow_icl.evaluation.metrics import check_labels, usual_metrics
from promptflow_icl.evaluation.report import write_report

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A folder that --out wrote.")]


def evaluate_program(
    target: Annotated[str, typer.Argument(metavar="FILE.py:NAME", help="A step or program.")],
    data: Annotated[Path, typer.Option(help="CSV, TSV, xlsx, JSON, JSON Lines or Parquet.")],
    metric: Annotated[
        list[str] | None,
        typer.Option(
            help=f"{', '.join(METRICS)} or FILE.py:NAME. May be repeated. "
            "Default: by the result's type."
        ),
    ] = None,
    column: ColumnFlag = None,
    limit: LimitFlag = None,
    train: Annotated[Path | None, typer.Option(help="Examples for --optimize.")] = None,
    seconds: OptimizeFlag = None,
    load: LoadFlag = None,
    seed: SeedFlag = 0,
    lm: LMFlag = None,
    concurrency: ConcurrencyFlag = DEFAULT_CONCURRENCY,
    ray: RayFlag = None,
    folder: RunFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a step or program on labelled examples.

    Example: icl eval reviews.py:sentiment --data reviews.csv --column review=text
    """
    if (seconds is None) != (train is None):
        raise typer.BadParameter("--optimize and --train go together.")
    columns = columns_of(column)
    # What the user's code prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr if as_json else sys.stdout):
        program = load_program(target)
        program = program.load(load) if load else program
        metrics = dict(map(load_metric, listed(metric) or usual_metrics(program.declared.output)))
        examples = load_examples(data, program, columns=columns, limit=limit, seed=seed)
        check_labels(metrics.values(), examples)
        pool = load_examples(train, program, columns=columns) if train else []
        folder = folder or new_run(program.name)
        # The file may have configured a model, or given each step its own.
        model = open_lm(lm, at_once=concurrency)[0] if lm or needs_model(program) else None
        with using(model, seed=seed):
            program = optimized(program, pool, next(iter(metrics.values())), seconds, folder, seed)
            result = evaluate(
                program, examples, metrics, out=folder, concurrency=concurrency, ray=ray
            )
    if as_json:
        print_json({**result.figures(), "out": str(folder)})
    else:
        print_columns({program.name: result.cells()})
        err.print(f"To see each example: icl report {folder}")
    conclude({program.name: result})


def compare(before: RunFolder, after: RunFolder, as_json: JsonFlag = False) -> None:
    """Show how much the second run gains over the first, on the examples that they share.

    Example: icl compare runs/answer-1 runs/answer-2
    """
    found = comparing.compare(before, after)
    if found.unpaired:
        err.print(f"Left out: {found.unpaired} examples that only one of the runs has.")
    if as_json:
        print_json(found.figures())
    else:
        out.print(found)


def report(
    run: RunFolder,
    path: Annotated[Path | None, typer.Option("--out", help="Default: RUN/report.html.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write one HTML file with a run's scores, failures and traces.

    Example: icl report runs/answer-1
    """
    written = write_report(run, path)
    if as_json:
        print_json({"report": str(written)})
    else:
        out.print(f"Open {written} in a browser.", soft_wrap=True)
