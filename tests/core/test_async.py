import asyncio
import multiprocessing
import threading

import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.core.test_calls import Hanging, echo
from tests.helpers import answer, ask, returning


class AsyncShelf:
    def __init__(self):
        self.loops = []

    async def search(self, query, k):
        self.loops.append(asyncio.get_running_loop())
        return [icl.Passage(text=f"On {query}.")]


@icl.program
async def both(question: str) -> str:
    return "+".join(await asyncio.gather(ask.acall(question), ask.acall(question * 2)))


def test_an_async_program_serves_both_kinds_of_caller_and_is_traced():
    async def main():
        return await both.arun("a"), await both.amap(["b", "c"])

    with icl.using(FakeLM(echo)):
        run, values = asyncio.run(main())
        assert both("d") == "D+DD"
    assert (run.value, values) == ("A+AA", ["B+BB", "C+CC"])
    assert [child.name for child in run.trace.children] == ["both/ask"] * 2


def test_an_async_retriever_runs_on_the_callers_loop_and_else_on_one_that_lasts():
    step = icl.self_consistency(2)(icl.retrieve(shelf := AsyncShelf())(answer))

    async def main():
        await step.acall("a")
        assert [piece async for piece in step.astream("a")] == ["x"]
        assert set(shelf.loops) == {asyncio.get_running_loop()}

    with icl.using(FakeLM("x")):
        asyncio.run(main())
        shelf.loops.clear()
        step("a"), step("b")
    assert len(set(shelf.loops)) == 1


def test_plain_calls_inside_async_programs_do_not_deadlock():
    searched = icl.self_consistency(2)(icl.retrieve(AsyncShelf())(answer))

    @icl.program
    async def inner(question: str) -> str:
        return searched(question)

    @icl.program
    async def outer(question: str) -> str:
        return inner(question)

    async def main():
        return await outer.acall("a"), outer("b")

    with icl.using(FakeLM(echo)):
        assert asyncio.run(main()) == ("A", "B")
        assert outer.map(list("abcd")) == list("ABCD")


def test_cancelling_an_async_program_cancels_its_requests():
    async def give_up():
        task = asyncio.create_task(both.acall("a"))
        await asyncio.to_thread(lm.busy.wait, 30)
        task.cancel()
        await asyncio.wait([task])

    with icl.using(lm := Hanging(2)):
        asyncio.run(give_up())
    assert lm.all_cancelled()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_async_calls_work_after_a_fork():
    def calls():
        with icl.using(FakeLM(echo)):
            assert (asyncio.run(ask.acall("a")), both("b")) == ("A", "B+BB")

    calls()
    (child := multiprocessing.get_context("fork").Process(target=calls, daemon=True)).start()
    child.join(60)
    assert child.exitcode == 0


def test_using_holds_in_a_generator_that_is_resumed_on_other_threads():
    def replies():
        with icl.using(FakeLM("own")):
            yield ask("a")
            yield ask("b")
            with icl.using(FakeLM("inner")):
                yield ask.map(["c"])[0]
            yield "".join(ask.stream("d"))

    async def as_a_web_server_does(items):
        return [await asyncio.to_thread(next, items, None) for _ in range(5)]

    with icl.using(FakeLM("outer")):
        assert asyncio.run(as_a_web_server_does(replies())) == ["own", "own", "inner", "own", None]
        assert ask("e") == "outer"


def test_generators_that_take_turns_each_keep_their_model_and_leave_none_behind():
    def replies(name):
        with icl.using(FakeLM(name)):
            yield from (ask("x") for _ in range(2))

    with icl.using(FakeLM("outer")):
        assert list(zip(replies("a"), replies("b"), strict=True)) == [("a", "b")] * 2
        assert ask("x") == "outer"


def test_a_task_keeps_the_model_of_the_block_that_it_was_made_in():
    async def later(go):
        await go.wait()
        with icl.using(seed=1):
            pass
        return await ask.acall("x")

    async def main():
        with icl.using(FakeLM("made")):
            task = asyncio.create_task(later(go := asyncio.Event()))
        go.set()
        return await task

    assert asyncio.run(main()) == "made"


def test_override_replaces_a_steps_own_model_and_temperature_its_temperature():
    step = returning(str, lm=FakeLM("own"), temperature=0.9)
    with icl.using(lm := FakeLM("given"), override=True, temperature=0):
        assert step("x") == "given"
    assert lm.requests[0].temperature == 0
    with icl.using(lm, temperature=0.3):
        assert (step("x"), ask("x")) == ("own", "given")
    assert lm.requests[1].temperature == 0.3


def test_map_runs_as_many_at_once_as_the_connection_allows():
    everyone = threading.Barrier(100)
    lm = FakeLM(lambda _: str(everyone.wait(60) >= 0))
    lm.concurrency = 100
    with icl.using(lm):
        assert ask.map(["x"] * 100) == ["True"] * 100
