"""Multihop question answering, five ways, after Demonstrate-Search-Predict (Khattab et al. 2022).

python programs/hotpotqa.py                           a small sample
python programs/hotpotqa.py --data dev --limit 200    the real questions
python programs/hotpotqa.py --help                    every flag
"""

import functools
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from typer import Option

import promptflow_icl as icl
from promptflow_icl import datasets, runner

TEMPLATES = runner.bundled("templates")
QA: TypeAlias = icl.Step[[str], str]


@dataclass(frozen=True)
class Flags(runner.Flags):
    default_lm = "hf:google/flan-t5-base"

    method: Annotated[
        list[str] | None,
        Option(help="vanilla, retrieve-read, self-ask, multihop (default) or dsp; or several."),
    ] = None
    data: Annotated[str, Option(help="A file of questions, or 'dev' from the hub.")] = "sample"
    train: Annotated[str | None, Option(help="A file of training questions, or 'train'.")] = None
    limit: Annotated[int | None, Option(min=1, help="Only the first N questions.")] = None
    question: Annotated[str | None, Option(help="Answer this one, and show its hops.")] = None
    setting: Annotated[
        Literal["pooled", "distractor"], Option(help="Search all paragraphs, or a question's own.")
    ] = "pooled"
    corpus: Annotated[Path | None, Option(help="A file of passages to search instead.")] = None
    index: Annotated[Path | None, Option(exists=True, help="A built index to search.")] = None
    embedder: Annotated[str | None, Option(help="The URL of the server that embedded it.")] = None
    hops: Annotated[int | None, Option(min=1, max=16, help="Rounds of search.")] = None
    k: Annotated[int | None, Option(min=1, max=100, help="Passages to read.")] = None
    shots: Annotated[int | None, Option(min=0, max=32, help="Demonstrations to show.")] = None
    votes: Annotated[int | None, Option(min=1, max=1024, help="Answers to vote among.")] = None
    queries: Annotated[int | None, Option(min=0, help="Model-written queries a hop.")] = None
    optimize: Annotated[float | None, Option(min=1, help="Seconds to improve it for.")] = None


# 1. The questions, and an index of their paragraphs


def load(flags: Flags) -> tuple[list[icl.Example], list[icl.Example]]:
    """The questions to answer, and those to learn from."""
    corpus = datasets.load_corpus(flags.corpus) if flags.corpus else []
    train = flags.train or ("train" if flags.data == "dev" else "sample-train")
    return (
        datasets.load_questions(flags.data, corpus=corpus),
        datasets.load_questions(train, corpus=corpus, first=128 if flags.optimize else 32),
    )


def indexed(passages: list[icl.Passage], name: str | Path) -> icl.Index:
    """The passages are embedded once, and kept under indexes/."""
    if not passages:
        raise icl.DataError(f"{name} has no paragraphs. Give them with --corpus or --index.")
    return icl.Index.build(passages, datasets.index_folder(name, passages))


def open_index(flags: Flags, questions: list[icl.Example]) -> icl.Retriever:
    if flags.index:
        index = icl.Index.open(flags.index, embedder=flags.embedder)
        index.search("A wrong embedder fails here, and not at every question.", 1)
        return index
    if flags.setting == "distractor":
        return datasets.OwnParagraphs(indexed(datasets.pooled(questions), flags.data))
    if flags.corpus:
        return indexed(datasets.load_corpus(flags.corpus), flags.corpus)
    return indexed(datasets.pooled(questions), flags.data)


# 2. The methods. A flag overrides the default of the parameter with its name.


@dataclass(frozen=True)
class Task:
    """What a method is built from."""

    # A function, so that nothing is indexed for a method that does not search.
    index: Callable[[], icl.Retriever]
    train: list[icl.Example]
    model: icl.ModelInfo
    seed: int = 0

    @property
    def wording(self) -> Path:
        """A decoder needs worked examples to answer in a few words. flan-t5 does not."""
        brief = self.model.mode == "seq2seq"
        return TEMPLATES / ("hotpotqa.toml" if brief else "hotpotqa-chat.toml")


def vanilla(task: Task, shots: int | None = None, votes: int = 1, **_: int) -> QA:
    """The model alone."""
    if shots is None:
        shots = 0 if task.model.mode == "seq2seq" else 4

    @icl.self_consistency(n=votes)
    @icl.few_shot(task.train, k=shots, seed=task.seed)
    @icl.step(max_tokens=48, stop="\n")
    def recall(question: str) -> str:
        """Answer the question with a short phrase."""
        raise NotImplementedError

    return recall


def retrieve_read(task: Task, k: int = 4, shots: int = 0, votes: int = 1, **_: int) -> QA:
    """One search for the question, then an answer."""

    @icl.retrieve(task.index(), k=k)
    @icl.self_consistency(n=votes)
    @icl.few_shot(task.train, k=shots, seed=task.seed)
    @icl.step(template=task.wording, max_tokens=48, stop="\n")
    def answer(context: list[icl.Passage], question: str) -> str:
        raise NotImplementedError

    return answer


def self_ask(task: Task, hops: int = 2, k: int = 4, shots: int = 0, votes: int = 1, **_: int) -> QA:
    """The model asks itself follow-up questions, and answers each from a search."""

    @icl.self_ask(task.index(), follow_ups=hops, k=k)
    @icl.self_consistency(n=votes)
    @icl.few_shot(task.train, k=shots, seed=task.seed)
    @icl.step(template=task.wording, max_tokens=48, stop="\n")
    def answer(context: list[icl.Passage], question: str) -> str:
        raise NotImplementedError

    return answer


def multihop(
    task: Task, hops: int = 2, k: int = 0, queries: int = 0, shots: int = 0, votes: int = 1
) -> QA:
    """Chains of passages. Without k, it reads the likely ones among four."""

    @icl.multihop(task.index(), hops, k=k or 4, queries=queries, min_score=None if k else 0.2)
    @icl.self_consistency(n=votes)
    @icl.few_shot(task.train, k=shots, seed=task.seed)
    @icl.step(template=task.wording, max_tokens=48, stop="\n")
    def answer(context: list[icl.Passage], question: str) -> str:
        raise NotImplementedError

    return answer


def dsp(
    task: Task, hops: int = 2, k: int = 5, queries: int = 10, shots: int = 16, votes: int = 20
) -> QA:
    """The paper's recipe. `build` adds three bootstrapped demonstrations."""

    @icl.chain_of_thought()
    @icl.step(template=TEMPLATES / "hotpotqa-hop.toml", max_tokens=128, stop="\n")
    def hop(context: list[icl.Passage], question: str) -> str:
        raise NotImplementedError

    @icl.multihop(task.index(), hops, k=k, queries=queries, query=hop)
    @icl.self_consistency(n=votes)
    @icl.few_shot(task.train, k=shots, seed=task.seed)
    @icl.chain_of_thought()
    @icl.step(template=TEMPLATES / "hotpotqa-reason.toml", max_tokens=128, stop="\n")
    def reason(context: list[icl.Passage], question: str) -> str:
        raise NotImplementedError

    return reason


METHODS: dict[str, Callable[..., QA]] = {
    "vanilla": vanilla,
    "retrieve-read": retrieve_read,
    "self-ask": self_ask,
    "multihop": multihop,
    "dsp": dsp,
}


# 3. Learning from the training questions


def build(name: str, task: Task, flags: Flags, folder: Path | None) -> QA:
    """The method, with what it loads or learns. Training searches its questions' paragraphs."""
    names = "hops", "k", "queries", "shots", "votes"
    options = {option: getattr(flags, option) for option in names}
    options = {option: value for option, value in options.items() if value is not None}
    method, paragraphs = METHODS[name], datasets.pooled(task.train)
    training = replace(task, index=lambda: indexed(paragraphs, "train")) if paragraphs else task

    program = method(task, **options)
    if flags.load:
        program = program.load(flags.load)
    elif method is dsp:
        greedy = dsp(training, **options | {"queries": int(flags.queries != 0), "votes": 1})
        with runner.replaying(folder):
            traced = icl.bootstrap(greedy, task.train, icl.exact_match, k=3, seed=task.seed)
        program = program.load(traced)
    if flags.optimize:
        trainee = method(training, **options).load(program)
        better = runner.optimized(
            trainee, task.train, icl.f1, flags.optimize, folder, task.seed, flags.concurrency
        )
        program = program.load(better)
    if flags.save:
        program.save(flags.save)
    return program


# 4. Scoring and printing


def main(flags: Flags) -> None:
    """Answer multihop questions, and score the answers as HotpotQA does.

    With no flags it runs on a small model-written sample.

    Example: icl run hotpotqa --data dev --limit 200 --setting distractor
    """
    names = checked_methods(flags)
    questions, train = load(flags)
    index = functools.cache(lambda: open_index(flags, questions))
    results = {}
    with flags.model() as model:
        for name in names:
            folder = flags.out / name if flags.out and len(names) > 1 else flags.out
            program = build(name, Task(index, train, model, flags.seed), flags, folder)
            if flags.question:
                return show(program.run(flags.question), flags)
            results[name] = icl.evaluate(
                program,
                questions[: flags.limit],
                datasets.question_metrics(questions),
                details=datasets.question_details,
                out=folder,
                concurrency=flags.at_once,
            )
            if folder:
                datasets.write_predictions(results[name].iter_records(), folder)
    return report(results, flags)


def show(run: icl.Run[str], flags: Flags) -> None:
    if flags.json:
        runner.print_json({"answer": run.value, "trace": run.trace.to_json()})
    else:
        runner.console.print(run)
        runner.console.print(f"Answer: {run.value}", style="bold")


def report(results: dict[str, icl.Evaluation], flags: Flags) -> None:
    figures = {}
    for name, result in results.items():
        own = {key.replace("_example", "_question"): v for key, v in result.figures().items()}
        demos = [record["demos"] for record in result.iter_records() if "error" not in record]
        figures[name] = own | {"demos_per_question": round(statistics.fmean(demos or [0]), 1)}
    headings = {"em": "EM", "f1": "F1", "sp_f1": "Supporting-fact F1", "joint_f1": "Joint F1"}
    headings["recall_at_5"] = "Recall@5"
    flags.report(results, figures if len(figures) > 1 else figures[name], headings)
    if flags.data == "sample":
        note = "These model-written questions say little. For real ones: --data dev --limit 200"
        print(note, "--setting distractor", file=sys.stderr)
    elif flags.setting == "pooled" and not flags.index:
        print("Pooled scores are not comparable with full-Wikipedia ones.", file=sys.stderr)


def checked_methods(flags: Flags) -> list[str]:
    """The methods to run, once the flags are known to go together."""
    names, asking = runner.listed(flags.method) or ["multihop"], flags.question is not None
    if unknown := [name for name in names if name not in METHODS]:
        raise icl.DefinitionError(f"--method takes {', '.join(METHODS)}; not {unknown[0]}.")
    if len(names) > 1 and (flags.save or flags.load or asking):
        raise icl.DefinitionError("--save, --load and --question take one method.")
    if flags.corpus and flags.index:
        raise icl.DefinitionError("Give --corpus or --index, not both.")
    if flags.setting == "distractor" and (flags.index or asking):
        raise icl.DefinitionError("--setting distractor takes no --index or --question.")
    if asking and (flags.out or flags.limit or not str(flags.question).strip()):
        raise icl.DefinitionError("--question takes some text, and no --out or --limit.")
    return names


if __name__ == "__main__":
    runner.run(main, Flags)
