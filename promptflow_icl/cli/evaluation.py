"""`icl eval`, `icl compare` and `icl report`."""

import contextlib
import functools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from promptflow_icl.cli.flags import (
    ColumnFlag,
    JsonFlag,
    LimitFlag,
    LMFlag,
    LoadFlag,
    OptimizeFlag,
    RayFlag,
    RunFlag,
    SeedFlag,
    ThinkingFlag,
    TimeoutFlag,
    columns_of,
    listed,
    new_run,
)
from promptflow_icl.cli.models import needs_model, open_lm
from promptflow_icl.cli.output import err, out, print_json
from promptflow_icl.cli.results import conclude, optimized, print_columns
from promptflow_icl.cli.targets import METRICS, load_metric, load_program
from promptflow_icl.core.awaiting import resolved
from promptflow_icl.core.scope import configure, configured, using, within
from promptflow_icl.datasets.examples import load_examples
from promptflow_icl.errors import DataError, LMUnavailable
from promptflow_icl.evaluation import compare as comparing
from promptflow_icl.evaluation.evaluate import evaluate
from promptflow_icl.evaluation.metrics import Metric, check_labels, usual_metrics
from promptflow_icl.evaluation.report import (
    methods_in,
    report_comparison,
    report_methods,
    report_run,
)
from promptflow_icl.evaluation.result import open_evaluation
from promptflow_icl.types import LM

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
    timeout: TimeoutFlag = None,
    thinking: ThinkingFlag = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, help="Examples at once. Default: as the model allows.")
    ] = None,
    ray: RayFlag = None,
    folder: RunFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a step or program on labelled examples.

    Example: icl eval reviews.py:sentiment --data reviews.csv --column review=text
    """
    if (seconds is None) != (train is None):
        raise typer.BadParameter(
            "--optimize and --train go together. For demonstrations, put icl.few_shot or "
            "icl.knn_demos on the step."
        )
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
        # A program's steps are found only as it runs, so it may turn out to need no default.
        model, lazy = None, not (lm or ray or program.model_steps())
        if lm or needs_model(program):
            options: dict[str, Any] = {"timeout": timeout, "thinking": thinking, "lazy": lazy}
            model, _ = open_lm(lm, at_once=concurrency or 0, **options)
        elif (timeout, thinking) != (None, None):
            raise typer.BadParameter(
                "--timeout and --thinking need --lm here, since the file sets its own model."
            )
        metrics = {name: _with_own_judge(each) for name, each in metrics.items()}
        with (
            _also_in_threads(model),
            using(model, seed=seed, override=bool(lm)),
            _naming_models() if lazy else contextlib.nullcontext(),
        ):
            first_metric = next(iter(metrics.values()))
            program = optimized(program, pool, first_metric, seconds, folder, seed, concurrency)
            with _telling_where_it_stopped(folder):
                result = evaluate(
                    program, examples, metrics, out=folder, concurrency=concurrency, ray=ray
                )
    if as_json:
        print_json({**result.figures(), "out": str(folder)})
    else:
        print_columns({program.name: result.cells() | result.cells_by_model()})
        err.print(f"To see each example: icl report {folder}")
    conclude({program.name: result})


def _with_own_judge(metric: Metric) -> Metric:
    """--lm names the model under test, which must not take the place of one that judges it."""
    if metric in METRICS.values():
        return metric

    @functools.wraps(metric, updated=())
    def judge(*args: Any, **kwargs: Any) -> float:
        with within(override=None):
            return resolved(metric(*args, **kwargs))

    return judge


def _naming_models() -> contextlib.AbstractContextManager[None]:
    """Name each model when a step first calls it."""
    first_calls: dict[str, object] = {}

    def name(model: LM) -> LM:
        if first_calls.setdefault(model.info.name, call := object()) is call:
            err.print(f"Model: {model.info.name}", style="dim")
        return model

    return within(intercept=name)


@contextlib.contextmanager
def _also_in_threads(model: LM | None) -> Iterator[None]:
    """A thread that the program starts itself does not inherit `using`."""
    earlier = configured()
    configure(model or earlier)
    try:
        yield
    finally:
        configure(earlier)


@contextlib.contextmanager
def _telling_where_it_stopped(folder: Path) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, LMUnavailable):
        with contextlib.suppress(DataError):
            if (so_far := open_evaluation(folder)).is_partial:
                done = so_far.cells()["Examples"]
                err.print(f"Stopped at {done} examples. To go on, run it with --out {folder}")
        raise


def compare(
    before: RunFolder,
    after: RunFolder,
    html: Annotated[bool, typer.Option("--html", help="Also write both side by side.")] = False,
    path: Annotated[
        Path | None, typer.Option("--out", help="The HTML file. Default: in the second run.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show how much the second run gains over the first, on the examples that they share.

    Example: icl compare runs/answer-1 runs/answer-2 --html
    """
    if html or path:
        written, found = report_comparison(before, after, path)
    else:
        written, found = None, comparing.compare(before, after)
    if as_json:
        print_json(found.figures() | ({"report": str(written)} if written else {}))
        return
    out.print(found)
    if written:
        out.print(f"Open {written} in a browser.", soft_wrap=True)


def report(
    run: Annotated[
        Path, typer.Argument(metavar="RUN", help="A folder that --out wrote, or a folder of such.")
    ],
    path: Annotated[Path | None, typer.Option("--out", help="Default: RUN/report.html.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write one HTML file with a run's scores, failures and traces.

    For a folder of runs, it plots their scores against their tokens.

    Example: icl report runs/answer-1
    """
    figures: dict[str, Any]
    if methods_in(run):
        written, results = report_methods(run, path)
        figures = {"runs": {name: result.figures() for name, result in results.items()}}
    else:
        written, result = report_run(run, path)
        results, figures = {str(run): result}, result.figures()
    for name, result in results.items():
        if result.is_partial:
            err.print(result.unfinished(name), style="yellow")
    if as_json:
        print_json({"report": str(written), **figures})
    else:
        out.print(f"Open {written} in a browser.", soft_wrap=True)
