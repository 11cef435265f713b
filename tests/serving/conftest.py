import contextlib
import queue
import socket
import threading
from collections.abc import Sequence
from concurrent.futures import Future

import httpx
import pytest
import uvicorn

import promptflow_icl as icl
from promptflow_icl import Answer, Citation
from promptflow_icl.core.stream import say
from promptflow_icl.serving.connection import Connection
from promptflow_icl.testing import FakeLM
from promptflow_icl.types import Completion, Message, Reply
from tests.helpers import WordEmbedder

STEEPED = "Green tea is steeped for three minutes."
PAGE = icl.Passage(
    source="tea.md", text="Boil water. Steep for three minutes.", metadata={"heading": "Brewing"}
)


@icl.step
def write(question: str, history: str) -> str:
    """Answer."""


@icl.program
def ask(question: str, history: Sequence[Message] = ()) -> Answer:
    """An assistant whose prompt shows just what the server gave it."""
    cited = (Citation.of(PAGE, 12, 36),)
    if "coffee" in question:
        return Answer(None, nearest=cited, query=question)
    told = " | ".join(f"{turn.role}={turn.content}" for turn in history) or "none"
    text = ""
    for piece in write.stream(question, told):
        say(text := text + piece)
    return Answer(text, cited, query=question)


class HeldLM(FakeLM):
    """Each request waits in `calls` until the test writes to it, ends it or fails it."""

    def __init__(self):
        super().__init__("")
        self.calls = queue.SimpleQueue()

    def submit(self, request, on_text=None):
        self.calls.put(call := Future())
        call.write, call.ended = on_text, threading.Event()
        call.end = lambda text: call.set_result(Reply((Completion(text),)))
        call.add_done_callback(lambda _: call.ended.set())
        return call

    def next(self):
        return self.calls.get(timeout=20)


@pytest.fixture
def lm():
    return FakeLM("Three minutes.")


@pytest.fixture
def held():
    return HeldLM()


@pytest.fixture
def library(tmp_path):
    """An assistant's `ask` over tmp_path/kitchen. The sentence on green tea is far down a file."""
    (folder := tmp_path / "kitchen").mkdir()
    filler = "".join(f"## Shelf {n}\n\nJar number {n} holds flour.\n\n" for n in range(40))
    (folder / "tea.md").write_text(f"{filler}## Brewing\n\nBoil water. {STEEPED}\n")
    (folder / "rice.txt").write_text("Rinse rice twice.")
    (folder / ".env").write_text("KEY=private")
    index = icl.Index.build(folder, tmp_path / "handbook", embedder=WordEmbedder(), reranker=None)
    return icl.Assistant(index, judge=None, verify=None).ask


@pytest.fixture
def serve(lm):
    """Starts a real server on loopback, and gives a client for it."""
    with contextlib.ExitStack() as stack:

        def start(step=ask, wrap=lambda app: app, **options):
            app = wrap(icl.create_app(step, **{"lm": lm, **options}))
            listener = socket.create_server(("127.0.0.1", 0))
            config = uvicorn.Config(
                app, http=Connection, log_config=None, ws="none", timeout_graceful_shutdown=0
            )
            server, url = uvicorn.Server(config), f"http://127.0.0.1:{listener.getsockname()[1]}"
            threading.Thread(target=server.run, args=([listener],), daemon=True).start()
            stack.callback(setattr, server, "should_exit", True)
            client = httpx.Client(base_url=url, timeout=20, verify=False, trust_env=False)
            return stack.enter_context(client)

        yield start
