"""`icl serve`."""

import errno
import gc
import logging
import os
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from promptflow_icl.answer import Answer
from promptflow_icl.cli.assistant import (
    InstructionFlag,
    MinScoreFlag,
    open_assistant,
    open_chat_model,
)
from promptflow_icl.cli.flags import LMFlag, LoadFlag, ServerFlag, ThinkingFlag, TimeoutFlag
from promptflow_icl.cli.models import model_server, needs_model, open_lm
from promptflow_icl.cli.output import err
from promptflow_icl.cli.targets import load_program
from promptflow_icl.core.cancel import Canceller
from promptflow_icl.core.scope import using
from promptflow_icl.core.step import Step
from promptflow_icl.core.threads import spawn
from promptflow_icl.errors import DefinitionError, LMError, needs_extra

_WARMING_SECONDS = 60


def serve(
    target: Annotated[
        str, typer.Argument(metavar="DIR|FILE.py:NAME", help="Documents, an index or a program.")
    ],
    host: Annotated[str, typer.Option(help="Any address but loopback needs a key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8080,
    key: Annotated[
        str | None,
        typer.Option("--api-key", envvar="ICL_SERVE_KEY", help="The key that clients must send."),
    ] = None,
    hosts: Annotated[
        list[str] | None,
        typer.Option("--allow-host", metavar="NAME", help="A DNS name of this server. Repeatable."),
    ] = None,
    queue: Annotated[int, typer.Option(min=1, help="Calls under way; more get a 429.")] = 256,
    traces: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Record each call, for `icl report DIR`.")
    ] = None,
    files: Annotated[
        bool, typer.Option("--files", help="Let the page's readers download the original files.")
    ] = False,
    instruction: InstructionFlag = "",
    min_score: MinScoreFlag = None,
    load: LoadFlag = None,
    lm: LMFlag = None,
    timeout: TimeoutFlag = None,
    thinking: ThinkingFlag = None,
    embedder: ServerFlag = None,
) -> None:
    """Serve an assistant over documents, or any typed program: a chat page, a JSON API and an
    OpenAI-compatible API.

    Example: icl serve ./docs
    """
    with needs_extra("icl serve"):
        import uvicorn

        from promptflow_icl.serving.app import check_key, create_app, text_parameter
        from promptflow_icl.serving.connection import Connection
        from promptflow_icl.serving.guard import is_loopback
        from promptflow_icl.serving.service import ping
    if not (check_key(key) or is_loopback(host)):
        raise DefinitionError(
            f"Other machines could reach '{host}', so it needs a key. Set ICL_SERVE_KEY to a long "
            "random one, which clients then send."
        )
    _listen(host, port).close()  # A port in use is found before the models are loaded.
    # Unlike a model that is embedded, a server need not be up yet.
    model = model_server(lm, timeout=timeout, thinking=thinking)
    step: Step[..., Any]
    assistant = None
    if not _is_program(target):
        assistant = open_assistant(Path(target), instruction, embedder, min_score)
        step = assistant.ask
        model = model or open_chat_model(lm, instruction, timeout, thinking)
    elif instruction or embedder or min_score is not None:
        raise DefinitionError(
            "--instruction is for a folder, as are --min-score and --embedder. "
            "A program sets its own."
        )
    else:
        step = load_program(target)
        # The file may have configured a model, or given each step its own.
        if not (lm or needs_model(step)):
            model = None
        elif model is None:
            model = open_lm(lm, timeout=timeout, thinking=thinking)[0]
    step = step.load(load) if load else step
    names = [*(hosts or ()), host, socket.gethostname()] if key else hosts or []
    # --lm replaces steps' own models too.
    with using(model, override=bool(lm)):
        app = create_app(step, key=key, hosts=names, queue=queue, traces=traces, files=files)

    def warm() -> None:
        try:
            ping(step, model, override=bool(lm))
        except LMError as error:
            err.print(f"Warning: {error} Until it answers, requests get a 503.", style="yellow")
        # A user's program may have side effects, so it is not run.
        if assistant:
            with suppress(LMError), using(model):
                assistant.load_models()

    with suppress(TimeoutError):  # A model server that hangs must not keep the port shut.
        spawn(warm, Canceller()).result(_WARMING_SECONDS)
    with _listen(host, port) as listener:
        shown = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        url = f"http://{f'[{shown}]' if ':' in shown else shown}:{listener.getsockname()[1]}"
        chats = step.declared.output is Answer and text_parameter(step)
        err.print(f"Serving at {url} ({'chat page; API at /docs' if chats else 'API'})")
        log = logging.getLogger("promptflow_icl.serving")
        log.addHandler(_Printer())
        log.propagate = False
        # uvicorn's own log shows URLs and errors' messages, which may hold keys or questions.
        config = uvicorn.Config(
            app, http=Connection, log_level="critical", ws="none", timeout_graceful_shutdown=0
        )
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
    _exit_soon()


def _exit_soon() -> None:
    """A plain exit waits for a model's forward pass, and then takes seconds to collect torch."""
    gc.freeze()
    sys.stdout.flush()
    deadline = threading.Timer(0.5, os._exit, [0])
    deadline.daemon = True
    deadline.start()


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        err.print(record.getMessage(), style="yellow")


def _is_program(target: str) -> bool:
    return ".py:" in target or (target.endswith(".py") and not Path(target).is_dir())


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise DefinitionError(f"Port {port} is in use. Choose another with --port.") from None
        raise DefinitionError(f"Cannot listen on {host}, port {port}: {error}.") from None
    # asyncio does this only for sockets of its own. Without it, each reply waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
