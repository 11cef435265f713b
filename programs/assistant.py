"""A QA assistant over your documents, scored on your own questions."""

from pathlib import Path
from typing import Annotated

import typer

import promptflow_icl as icl
from promptflow_icl.cli import flags, output
from promptflow_icl.cli.assistant import READER, reply
from promptflow_icl.cli.models import open_lm
from promptflow_icl.cli.results import conclude

ROOT = Path(__file__).resolve().parents[1]
CONVERSATION = [
    "Who directed Alien?",
    "Where was he born?",  # A follow-up.
    "What is the currency of Peru?",  # A new topic.
    "Who directed Alien 3?",  # A near miss.
]
app = output.new_app()


def converse(assistant: icl.Step[..., icl.Answer]) -> None:
    history: list[icl.Message] = []
    for question in CONVERSATION:
        output.out.print(f"\n> {question}", style="bold")
        answer = reply(assistant, question, history)
        history += [icl.Message("user", question), icl.Message("assistant", answer.text)]


@app.command()
def run(
    documents: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="Documents or an index. Default: a sample.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(help="Columns: question, answer (blank to decline), source.")
    ] = None,
    min_score: Annotated[float, typer.Option(help="Raise it to decline more often.")] = 0.0,
    limit: Annotated[int | None, typer.Option(min=1, help="A random sample of N.")] = None,
    lm: flags.LMFlag = None,
    embedder: flags.ServerFlag = None,
    load: flags.LoadFlag = None,
    folder: flags.OutFlag = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Score an assistant on questions about your documents, or show one on a model-written sample.

    Example: icl run assistant docs/ --data questions.csv --out runs/first
    """
    if documents and not data:
        raise icl.DefinitionError(
            f"Give questions with --data, or talk to it: icl chat {documents}"
        )
    path = documents or ROOT / "indexes/sample-corpus"
    index = icl.Index.open(path, embedder=embedder) if embedder else path
    assistant = icl.Assistant(index, min_score=min_score)
    ask: icl.Step[..., icl.Answer] = assistant.ask.load(load) if load else assistant.ask
    questions = icl.load_examples(data or ROOT / "programs/samples/assistant.csv", ask, limit=limit)
    with icl.using(open_lm(lm, READER)[0]):
        if not (data or as_json):
            converse(ask)
        result = icl.evaluate(ask, questions, [icl.answer_match, icl.cites_source], out=folder)
    if as_json:
        output.print_json(result.figures())
    else:
        output.out.print(result)
    conclude({"assistant": result})


if __name__ == "__main__":
    output.run_app(app)
