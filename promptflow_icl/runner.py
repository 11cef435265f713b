"""A command line for a program of your own: flags in, a table or JSON out.

@dataclass(frozen=True)
class Flags(runner.Flags):
    k: Annotated[int, typer.Option(help="Passages to read.")] = 4

runner.run(main, Flags)
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, ClassVar, ParamSpec, TypeVar

from typer import Option

from promptflow_icl.cli import flags
from promptflow_icl.cli.flags import listed
from promptflow_icl.cli.models import open_lm
from promptflow_icl.cli.output import err, new_app, print_json, run_app
from promptflow_icl.cli.output import out as console
from promptflow_icl.cli.results import conclude, optimized, print_columns
from promptflow_icl.core.scope import configured, using
from promptflow_icl.core.step import Step
from promptflow_icl.core.threads import DEFAULT_CONCURRENCY
from promptflow_icl.datasets.columns import refuse_unlabelled
from promptflow_icl.datasets.examples import load_examples
from promptflow_icl.datasets.hub import HubSet, fetch
from promptflow_icl.errors import DefinitionError
from promptflow_icl.evaluation.metrics import Metric
from promptflow_icl.evaluation.replies import Replay, ReplyLog
from promptflow_icl.evaluation.result import Evaluation
from promptflow_icl.files import as_data_error, bundled, read_text
from promptflow_icl.lm.connect import DEFAULT_MODEL, environment_spec, kind_of
from promptflow_icl.types import Example, ModelInfo

__all__ = [
    "FileFlags",
    "Flags",
    "bundled",
    "console",
    "listed",
    "optimized",
    "print_json",
    "replaying",
    "run",
]

F = TypeVar("F", bound="Flags")
P = ParamSpec("P")
R = TypeVar("R")

# An embedded model has all the cores to itself: more at once mostly delays the first record.
_EMBEDDED_CONCURRENCY = 8


@dataclass(frozen=True)
class Flags:
    """The flags of every program. Each field of a subclass is one more."""

    default_lm: ClassVar[str] = DEFAULT_MODEL

    lm: flags.LMFlag = None
    timeout: flags.TimeoutFlag = None
    thinking: flags.ThinkingFlag = None
    limit: flags.LimitFlag = None
    seed: flags.SeedFlag = 0
    concurrency: Annotated[
        int | None, Option(min=1, help="Examples at once. Default: 64, or 8 if embedded.")
    ] = None
    load: flags.LoadFlag = None
    save: flags.SaveFlag = None
    out: flags.OutFlag = None
    json: flags.JsonFlag = False

    @contextmanager
    def model(self) -> Iterator[ModelInfo]:
        """Use the model and the seed inside the block. --lm replaces steps' own models too."""
        if self.load:
            read_text(self.load)  # A wrong path fails before a model is loaded or started.
        lm = None if self.lm else configured()
        if lm is None:
            options: dict[str, Any] = {"timeout": self.timeout, "thinking": self.thinking}
            lm, _ = open_lm(self.lm, self.default_lm, self.concurrency or 0, **options)
        with using(lm, seed=self.seed, override=bool(self.lm)):
            yield lm.info

    @property
    def at_once(self) -> int:
        """The `concurrency` for `icl.evaluate`: the flag's, or else what suits the model."""
        embedded = kind_of(self.lm or environment_spec() or self.default_lm) == "hf"
        return self.concurrency or (_EMBEDDED_CONCURRENCY if embedded else DEFAULT_CONCURRENCY)

    def report(
        self,
        results: Mapping[str, Evaluation],
        figures: Mapping[str, Any] | None = None,
        headings: Mapping[str, str] | None = None,
    ) -> None:
        """Print a column for each result, with `headings` for the metrics' names.

        With --json it prints `figures`: by default those of the one result, or of each under its
        name. It exits with status 1 if every example of a result failed.
        """
        if self.json:
            each = {name: result.figures() for name, result in results.items()}
            print_json(figures or (each if len(each) > 1 else each.popitem()[1]))
        else:
            columns = {}
            for name, result in results.items():
                cells = result.cells() | result.cells_by_model()
                columns[name] = {(headings or {}).get(row, row): cells[row] for row in cells}
            print_columns(columns)
        conclude(results)


@dataclass(frozen=True)
class FileFlags(Flags):
    """Also the flags of a program that is scored on one labelled file, and learns from another."""

    data: Annotated[
        str | None, Option(help="A labelled file, or the name of a public set. Default: a sample.")
    ] = None
    train: Annotated[Path | None, Option(help="A labelled file of demonstrations.")] = None
    column: flags.ColumnFlag = None
    optimize: flags.OptimizeFlag = None

    def examples(
        self, step: Step[..., Any], sample: Path, hub: Mapping[str, HubSet] | None = None
    ) -> tuple[list[Example], list[Example]]:
        """All of --data and of --train, read for `step`. `hub` has the names that --data takes.

        Without --data they are the file `sample`, and the one beside it whose name ends in -train.
        """
        columns, train = flags.columns_of(self.column), self.train
        if self.data is None:
            if train:
                raise DefinitionError("--train needs --data: the sample has labels of its own.")
            data, train = sample, sample.with_stem(f"{sample.stem}-train")
            err.print("This is a model-written sample. --help shows how to give real data.")
        elif (public := (hub or {}).get(self.data)) and not Path(self.data).is_file():
            data, columns = fetch(public.repo, public.test), {**public.columns, **columns}
            train = train or fetch(public.repo, public.train)
        else:
            data = Path(self.data)
        if self.optimize and not train:
            raise DefinitionError("--optimize needs examples to learn from. Give --train.")
        scored = load_examples(data, step, columns=columns)
        training = load_examples(train, step, columns=columns) if train else []
        for example in scored[:1] + training[:1]:
            refuse_unlabelled(example)
        return scored, training

    def prepared(
        self,
        program: Step[P, R],
        train: Sequence[Example],
        metric: Metric,
        folder: Path | None = None,
    ) -> Step[P, R]:
        """The program after --load, --optimize and --save. `folder` is its run's, if not --out."""
        program = program.load(self.load) if self.load else program
        folder = folder or self.out
        program = optimized(
            program, train, metric, self.optimize, folder, self.seed, self.concurrency
        )
        if self.save:
            program.save(self.save)
        return program


@contextmanager
def replaying(folder: Path | None) -> Iterator[None]:
    """Record the block's replies in a run's folder, so that a rerun does not train again.

    The block's code still runs, so a request that has changed is sent.
    """
    if folder is None:
        yield
        return
    log = ReplyLog(folder / ".training.jsonl")
    with (replay := Replay(log.read("training"))).intercepting():
        yield
    with as_data_error(folder):
        folder.mkdir(parents=True, exist_ok=True)
    log.add("training", replay.new)


def run(main: Callable[[F], None], flags: type[F]) -> None:
    """Call `main` with the command line's flags. Its docstring is the text of --help.

    An `icl.Error` ends the process with one message and status 1.
    """

    def command(**given: Any) -> None:
        main(flags(**given))

    # Typer reads the flags from a function's signature. --help lists the program's own first.
    shared = {field.name for field in fields(Flags)}
    parameters = inspect.signature(flags, eval_str=True).parameters.values()
    ordered = sorted(parameters, key=lambda parameter: parameter.name in shared)
    vars(command)["__signature__"] = inspect.Signature(ordered)
    app = new_app()
    app.command(help=inspect.getdoc(main))(command)
    run_app(app)
