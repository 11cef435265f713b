"""The command line of programs/hotpotqa.py: flags in, scores out."""

import enum
import statistics
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from promptflow_icl.cli.flags import (
    JsonFlag,
    LMFlag,
    LoadFlag,
    OptimizeFlag,
    OutFlag,
    SaveFlag,
    SeedFlag,
    ServerFlag,
    listed,
)
from promptflow_icl.cli.models import open_lm
from promptflow_icl.cli.output import err, new_app, out, print_json, run_app
from promptflow_icl.cli.results import conclude, optimized, print_columns
from promptflow_icl.core.scope import using
from promptflow_icl.core.threads import DEFAULT_CONCURRENCY
from promptflow_icl.errors import DefinitionError
from promptflow_icl.evaluation.folder import resumes
from promptflow_icl.evaluation.hotpotqa.run import METRICS, score_program
from promptflow_icl.evaluation.hotpotqa.setup import QA, Method, Setup, Sources
from promptflow_icl.evaluation.metrics import f1
from promptflow_icl.evaluation.result import Evaluation
from promptflow_icl.files import read_text
from promptflow_icl.plain import digest

__all__ = ["QA", "Setup", "main"]

# An embedded model has all the cores to itself: more at once mostly delays the first record.
_EMBEDDED_CONCURRENCY = 8
_HELP = """Answer multihop questions, and score the answers as HotpotQA does.

With no flags it runs on a small model-written sample.

Example: icl run hotpotqa --data dev --limit 200 --setting distractor"""
_NAMES = ("EM", "F1", "Supporting-fact F1", "Joint F1", "Recall@5")
_HEADINGS = dict(zip(METRICS, _NAMES, strict=True))


class Setting(enum.StrEnum):
    POOLED = "pooled"
    DISTRACTOR = "distractor"


def _flag(text: str, **options: Any) -> Any:
    return typer.Option(help=text, show_default=False, **options)


def main(methods: Mapping[str, Method], best: Callable[[Setup], str], default_lm: str) -> None:
    """`best` names the method to run when none is asked for."""
    app = new_app()

    @app.command(help=_HELP)
    def hotpotqa(
        method: Annotated[
            list[str] | None, _flag(f"Any of {', '.join(methods)}. Default: the model's best.")
        ] = None,
        data: Annotated[str | None, _flag("Questions: a file, or 'dev' for the hub's.")] = None,
        train: Annotated[str | None, _flag("Training questions: a file, or 'train'.")] = None,
        corpus: Annotated[Path | None, _flag("A file of passages (title, text) to search.")] = None,
        index: Annotated[Path | None, _flag("A built index to search, such as Wikipedia.")] = None,
        embedder: ServerFlag = None,
        setting: Annotated[
            Setting, _flag("Search the whole file's paragraphs (default), or each question's own.")
        ] = Setting.POOLED,
        question: Annotated[str | None, _flag("Answer this one, and show its hops.")] = None,
        lm: LMFlag = None,
        hops: Annotated[int, _flag("Rounds of search (2).", min=1, max=16)] = 2,
        k: Annotated[int | None, _flag("Passages to read.", min=1, max=100)] = None,
        shots: Annotated[int | None, _flag("Demonstrations to show.", min=0, max=32)] = None,
        votes: Annotated[int | None, _flag("Answers to vote among.", min=1, max=1024)] = None,
        queries: Annotated[int | None, _flag("Model-written queries a hop.", min=0)] = None,
        seed: SeedFlag = 0,
        save: SaveFlag = None,
        load: LoadFlag = None,
        seconds: OptimizeFlag = None,
        limit: Annotated[int | None, _flag("Only the first N questions.", min=1)] = None,
        concurrency: Annotated[int | None, _flag("Questions at once.", min=1)] = None,
        folder: OutFlag = None,
        as_json: JsonFlag = False,
    ) -> None:
        names = listed(method)
        distractor, asking = setting is Setting.DISTRACTOR, question is not None
        if unknown := [name for name in names if name not in methods]:
            raise DefinitionError(f"--method takes {', '.join(methods)}; not {unknown[0]}.")
        if names[1:] and (save or load or asking):
            raise DefinitionError("--save, --load and --question take one method.")
        if corpus and index:
            raise DefinitionError("Give --corpus or --index, not both.")
        if distractor and (index or asking):
            raise DefinitionError("--setting distractor takes no --index or --question.")
        if asking and (folder or limit or not str(question).strip()):
            raise DefinitionError("--question takes some text, and no --out or --limit.")
        sources = Sources(data, train, corpus, index, distractor, embedder, thorough=bool(seconds))
        questions = [] if asking else sources.questions[:limit]
        flags: dict[str, Any] = {"hops": hops, "k": k, "seed": seed}
        flags |= {"shots": shots, "votes": votes, "queries": queries}
        settings = {**flags, "load": load and digest(read_text(load))}
        settings |= {} if asking else sources.settings()
        model, embedded = open_lm(lm, default_lm, concurrency or 0)
        setup = Setup(sources, model.info, **flags)
        concurrency = concurrency or (_EMBEDDED_CONCURRENCY if embedded else DEFAULT_CONCURRENCY)
        results: dict[str, Evaluation] = {}
        with using(model, seed=seed):
            for name in names or [best(setup)]:
                place = folder / name if folder and names[1:] else folder
                own = {**settings, "method": name, "model": model.info.name}
                program = _build(methods[name], setup, load, place, own)
                if seconds:
                    # Training questions are answered over their own paragraphs.
                    trainee = methods[name](replace(setup, loading=True, training=True))
                    better = optimized(trainee.load(program), setup.train, f1, seconds, place, seed)
                    program = program.load(better)
                if save:
                    program.save(save)
                if question is not None:
                    _answer_one(program, question, as_json)
                    return
                results[name] = score_program(
                    program, questions, title=name, out=place, settings=own, concurrency=concurrency
                )
        _report(results, sources, as_json)

    run_app(app)


def _build(
    method: Method, setup: Setup, load: Path | None, folder: Path | None, settings: dict[str, Any]
) -> QA:
    """A resumed run goes on with the demonstrations that it began with."""
    kept = folder and folder / ".program.json"
    if folder and resumes(folder, settings) and kept and kept.exists():
        load = kept
    program = method(replace(setup, loading=True)).load(load) if load else method(setup)
    if kept and load != kept:
        program.save(kept)
    return program


def _answer_one(program: QA, question: str, as_json: bool) -> None:
    run = program.run(question)
    if as_json:
        print_json({"answer": run.value, "trace": run.trace.to_json()})
    else:
        out.print(run)
        out.print(f"Answer: {run.value}", style="bold")


def _figures(result: Evaluation) -> dict[str, Any]:
    demos = [record["demos"] for record in result.iter_records() if "demos" in record]
    figures = {k.replace("_example", "_question"): v for k, v in result.figures().items()}
    return {**figures, "demos_per_question": round(statistics.fmean(demos or [0]), 1)}


def _report(results: Mapping[str, Evaluation], sources: Sources, as_json: bool) -> None:
    figures = {name: _figures(result) for name, result in results.items()}
    if as_json:
        print_json(figures if len(figures) > 1 else next(iter(figures.values())))
    else:
        columns = {
            name: {_HEADINGS.get(row, row): cell for row, cell in result.cells().items()}
            | {"Demonstrations": f"{figures[name]['demos_per_question']:g}"}
            for name, result in results.items()
        }
        print_columns(columns)
    if sources.data is None:
        err.print(
            "These are model-written sample questions, and the scores say little. "
            "For the real set:\n"
            "icl run hotpotqa --data dev --limit 200 --setting distractor"
        )
    elif not (sources.index or sources.distractor):
        err.print("Scores over pooled paragraphs are not comparable with full-Wikipedia ones.")
    conclude(results)
