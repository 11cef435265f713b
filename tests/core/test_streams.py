import asyncio
import socket
import threading

import httpx
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.core.test_calls import Hanging
from tests.helpers import answer, ask, films

TEXT = "On the Seine, in France."


@icl.program
def returns_a_step(question: str) -> str:
    if ask(question):
        return ask(question)
    return ""


@icl.program
def returns_a_name(question: str) -> str:
    reply = ask(ask(question))
    return reply  # noqa: RET504


@icl.program
async def awaits_a_step(question: str) -> str:
    return await ask.acall(await ask.acall(question))


class Bot:
    @icl.program
    def method(self, question: str) -> str:
        return returns_a_step(
            question,
        )


@icl.program
def changes_it(question: str) -> str:
    return ask(ask(question)).upper()


@icl.program
def may_fall_back(question: str) -> str:
    try:
        return ask(ask(question))
    except icl.LMError:
        return "Sorry."


@pytest.mark.parametrize("program", [returns_a_step, returns_a_name, awaits_a_step, Bot().method])
def test_a_program_streams_the_step_whose_result_it_returns(program):
    with icl.using(FakeLM(["A first reply.", TEXT])):
        pieces = list(program.stream("Where?"))
    assert "".join(pieces) == TEXT
    assert len(pieces) > 5


@pytest.mark.parametrize(("program", "value"), [(changes_it, TEXT.upper()), (may_fall_back, TEXT)])
def test_a_result_that_may_yet_change_comes_whole(program, value):
    with icl.using(FakeLM(["A first reply.", TEXT])):
        assert list(program.stream("Where?")) == [value]


def test_a_stream_gives_its_run_at_its_end():
    with icl.using(FakeLM(TEXT)):
        stream = icl.retrieve(films(), k=1)(answer).stream("Alien?")
    with pytest.raises(icl.DefinitionError, match="read to its end"):
        _ = stream.run
    assert "".join(stream) == stream.run.value == TEXT
    assert [passage.title for passage in stream.run.passages] == ["Alien"]


def test_an_error_ends_an_async_stream():
    async def read():
        return [piece async for piece in ask.astream("Why?")]

    with icl.using(FakeLM(icl.LMError("down"))), pytest.raises(icl.LMError, match="down"):
        asyncio.run(read())


@pytest.mark.parametrize("route", ["stream", "astream", "generator", "async_generator"])
def test_a_client_that_leaves_a_fastapi_handler_stops_the_model(route):
    class Endless(Hanging):
        def submit(self, request, on_text=None):
            future, stopped = super().submit(request, on_text), threading.Event()
            future.add_done_callback(lambda _: stopped.set())

            def write():
                while not stopped.wait(0.02):
                    on_text(" and many more words")

            threading.Thread(target=write, daemon=True).start()
            return future

    lm, app = Endless(), FastAPI()

    def generator():
        with icl.using(lm):
            yield from ask.stream("Why?")

    async def async_generator():
        with icl.using(lm):
            async for piece in ask.astream("Why?"):
                yield piece

    @app.get("/")
    async def handler():
        with icl.using(lm):
            own = {"generator": generator, "async_generator": async_generator}.get(route)
            return StreamingResponse(own() if own else getattr(ask, route)("Why?"))

    server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
    with socket.create_server(("127.0.0.1", 0)) as listening:
        (thread := threading.Thread(target=server.run, args=([listening],), daemon=True)).start()
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/"
        try:
            with httpx.stream("GET", url, trust_env=False, timeout=30) as response:
                assert next(response.iter_text()).startswith("The first")
            assert lm.all_cancelled()
        finally:
            server.should_exit = True
            thread.join(10)
