"""`icl ask` and `icl chat`."""

import contextlib
import json
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.padding import Padding
from rich.text import Text

from promptflow_icl.answer import Answer
from promptflow_icl.cli.flags import (
    JsonFlag,
    LMFlag,
    LoadFlag,
    ServerFlag,
    ThinkingFlag,
    TimeoutFlag,
)
from promptflow_icl.cli.models import open_lm
from promptflow_icl.cli.output import err, out, print_json
from promptflow_icl.core.scope import using
from promptflow_icl.core.step import Step
from promptflow_icl.errors import DataError, LMError, needs_extra
from promptflow_icl.lm.connect import environment_spec
from promptflow_icl.progress import announce
from promptflow_icl.types import LM, Message

if TYPE_CHECKING:
    from promptflow_icl.assistant.assistant import Assistant

_HINT = "Ask a question. /new starts afresh, and /quit or Ctrl-D ends."

Documents = Annotated[Path, typer.Argument(metavar="DIR", help="Documents, or an index.")]
InstructionFlag = Annotated[
    str, typer.Option("--instruction", help="How to answer, such as 'Answer in one sentence.'")
]
MinScoreFlag = Annotated[
    float | None, typer.Option(help="From -11 to 11. Raise it to decline more often.")
]


def open_assistant(
    folder: Path, instruction: str, embedder: str | None, min_score: float | None
) -> "Assistant":
    announce("Loading the models, and reading the documents.")
    with needs_extra("An assistant"):
        from promptflow_icl.assistant.assistant import MIN_SCORE, Assistant
        from promptflow_icl.index.index import Index
    index = Index.open(folder, embedder=embedder) if embedder else folder
    least = MIN_SCORE if min_score is None else min_score
    return Assistant(index, instruction=instruction, min_score=least)


def open_chat_model(
    spec: str | None, instruction: str, timeout: float | None, thinking: bool | None
) -> LM | None:
    """None if no model is named, and none is needed to follow an instruction."""
    if not (spec or environment_spec() or instruction):
        return None
    model = open_lm(spec, timeout=timeout, thinking=thinking)[0]
    if model.info.mode != "chat":
        err.print("That is no chat model, so answers are quoted from the documents.", style="dim")
    return model


def ask(
    folder: Documents,
    question: Annotated[str, typer.Argument(help="In quotes.")],
    instruction: InstructionFlag = "",
    min_score: MinScoreFlag = None,
    load: LoadFlag = None,
    lm: LMFlag = None,
    timeout: TimeoutFlag = None,
    thinking: ThinkingFlag = None,
    embedder: ServerFlag = None,
    as_json: JsonFlag = False,
) -> None:
    """Answer a question from documents, with citations, or say that they do not hold the answer.

    Example: icl ask docs/ "How do I set a timeout?"
    """
    assistant = open_assistant(folder, instruction, embedder, min_score).ask
    assistant = assistant.load(load) if load else assistant
    model = open_chat_model(lm, instruction, timeout, thinking)
    with using(model):
        if as_json:
            print_json(assistant(question).to_json())
        else:
            reply(assistant, question)


def chat(
    folder: Documents,
    instruction: InstructionFlag = "",
    min_score: MinScoreFlag = None,
    load: LoadFlag = None,
    lm: LMFlag = None,
    timeout: TimeoutFlag = None,
    thinking: ThinkingFlag = None,
    embedder: ServerFlag = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON a turn.")] = False,
) -> None:
    """Hold a conversation about documents. /new starts afresh; /quit or Ctrl-D ends it.

    Example: icl chat docs/
    """
    assistant = open_assistant(folder, instruction, embedder, min_score).ask
    assistant = assistant.load(load) if load else assistant
    model = open_chat_model(lm, instruction, timeout, thinking)
    history: list[Message] = []
    for question in _questions():
        if question == "/new":
            history.clear()
            continue
        try:
            with using(model):
                answer = (
                    assistant(question, history) if as_json else reply(assistant, question, history)
                )
        except (DataError, LMError, KeyboardInterrupt) as error:
            if not sys.stdin.isatty():
                raise
            # The conversation outlives a failed turn.
            err.print(f"\n{str(error) or 'Stopped.'}", style="red")
            continue
        if not (as_json or sys.stdin.isatty()):
            out.print()
        history += [Message("user", question), Message("assistant", answer.text)]
        if as_json:
            print(json.dumps(answer.to_json(), ensure_ascii=False), flush=True)


def _questions() -> Iterator[str]:
    if interactive := sys.stdin.isatty():
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (gives input() its editing keys)
        err.print(_HINT, style="dim")
    while True:
        try:
            line = input("\n> " if interactive else "").strip()
        except EOFError:
            return
        except KeyboardInterrupt:
            if not interactive:
                raise
            line = "/help"
        if line.lower() in ("/quit", "/exit"):
            return
        if re.fullmatch(r"/(?!new$)[a-z]*", line):
            err.print(_HINT, style="dim")
        elif line:
            yield line


def reply(assistant: Step[..., Answer], question: str, history: Sequence[Message] = ()) -> Answer:
    """Print the answer as it comes, and then its sources."""
    shown, waiting = 0, err.status("Reading")

    def show(text: str) -> None:
        nonlocal shown
        if text:
            waiting.stop()
            # Unwrapped, so that code can be copied.
            out.print(text[shown:], end="", soft_wrap=True)
            shown = len(text)

    with waiting if err.is_terminal else contextlib.nullcontext():
        answer = assistant.watch(show, question, history).value
    show(f"{answer.text}\n\n")
    if answer.query not in question:
        out.print(f"Searched for: {answer.query}", style="dim")
    for line in answer.sources.splitlines():
        if line.startswith("    "):
            out.print(Padding(Text(line[4:], "dim"), (0, 0, 0, 4), expand=False))
        else:
            out.print(line, style="cyan", soft_wrap=True)
    return answer
