"""A QA assistant over your documents, scored on your own questions."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import promptflow_icl as icl
from promptflow_icl import runner

CONVERSATION = [
    "Who directed Alien?",
    "Where was he born?",  # A follow-up.
    "What is the currency of Peru?",  # A new topic.
    "Who directed Alien 3?",  # A near miss.
]
METRICS: list[Callable[..., float]] = [icl.answer_match, icl.cites_source]


@dataclass(frozen=True)
class Flags(runner.Flags):
    documents: Annotated[
        Path | None, Argument(metavar="DIR", help="Documents or an index. Default: a sample.")
    ] = None
    data: Annotated[
        Path | None, Option(help="Columns: question, answer (blank to decline), source.")
    ] = None
    min_score: Annotated[float, Option(help="Raise it to decline more often.")] = -10.5
    embedder: Annotated[str | None, Option(help="For an index that a server embedded.")] = None


def converse(ask: icl.Step[..., icl.Answer]) -> None:
    history: list[icl.Message] = []
    for question in CONVERSATION:
        answer = ask(question, history)
        runner.console.print(f"> {question}\n{answer}\n")
        history += [icl.Message("user", question), icl.Message("assistant", answer.text)]


def main(flags: Flags) -> None:
    """Score an assistant on questions about your documents, or show one on a model-written sample.

    Example: icl run assistant docs/ --data questions.csv --out runs/first
    """
    if flags.documents and not flags.data:
        advice = f"Give questions with --data, or talk to it: icl chat {flags.documents}"
        raise icl.DefinitionError(advice)
    path = flags.documents or runner.bundled("indexes/sample-corpus")
    index = icl.Index.open(path, embedder=flags.embedder) if flags.embedder else path
    ask = icl.Assistant(index, min_score=flags.min_score).ask
    ask = ask.load(flags.load) if flags.load else ask
    if flags.save:
        ask.save(flags.save)

    data = flags.data or runner.bundled("programs/samples/assistant.csv")
    questions = icl.load_examples(data, ask, limit=flags.limit, seed=flags.seed)
    # With no model named, it answers in the documents' own sentences.
    with flags.model() if flags.lm else icl.using(seed=flags.seed):
        if not (flags.data or flags.json):
            converse(ask)
        result = icl.evaluate(ask, questions, METRICS, out=flags.out, concurrency=flags.at_once)
    flags.report({"assistant": result})


if __name__ == "__main__":
    runner.run(main, Flags)
