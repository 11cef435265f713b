"""The client's CPU time for a call with 16 demonstrations: python benchmarks/call_cost.py"""

import asyncio
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

import mock_server
from mock_server import MODEL, right_answer
from peers import alone, dspy_at, post_all, verdict

import promptflow_icl as icl

CALLS, ROUNDS = 4096, 3
INSTRUCTIONS = "Answer the question with a short phrase."
FILLER = "which river runs through the town where the author of that novel was born, and " * 3
DEMOS = [(f"Tell me {FILLER}in year {n}?", f"The river number {n}") for n in range(16)]


@icl.few_shot([icl.Example({"question": question}, output) for question, output in DEMOS])
@icl.step(template=icl.Template(instructions=INSTRUCTIONS))
def answer(question: str) -> str:
    raise NotImplementedError


def questions(numbers: range) -> list[str]:
    return [f"Tell me {FILLER}in case #{number}?" for number in numbers]


def cost(ask: Callable[[list[str]], list[str] | None], calls: int) -> float:
    """Milliseconds a call, for all threads, after a few calls that load what is needed."""
    ask(questions(range(8)))
    asked, started = questions(range(8, 8 + calls)), time.process_time()
    answers = ask(asked)
    spent = time.process_time() - started
    assert answers is None or answers == [str(right_answer(n)) for n in range(8, 8 + calls)]
    return 1000 * spent / calls


def ours(url: str, in_flight: int, calls: int) -> float:
    with icl.using(icl.connect(url, concurrency=in_flight)):
        return cost(
            lambda qs: answer.map([{"question": q} for q in qs], concurrency=in_flight), calls
        )


def bare(url: str, in_flight: int, calls: int) -> float:
    with icl.using(icl.testing.FakeLM("")):
        turns = list(map(asdict, answer.prompt(questions(range(1))[0]).messages))
    body = {"model": MODEL, "messages": turns, "max_tokens": 512, "temperature": 0}
    return cost(lambda qs: asyncio.run(post_all(url, [[body]] * len(qs), in_flight)), calls)


def _predict(url: str, in_flight: int) -> Any:
    dspy = dspy_at(url, MODEL, in_flight)
    predict = dspy.Predict(dspy.Signature("question -> answer", INSTRUCTIONS))
    predict.demos = [{"question": question, "answer": output} for question, output in DEMOS]
    return predict


def dspy_threads(url: str, in_flight: int, calls: int) -> float:
    predict = _predict(url, in_flight)
    with ThreadPoolExecutor(in_flight) as pool:
        return cost(lambda qs: list(pool.map(lambda q: predict(question=q).answer, qs)), calls)


def dspy_async(url: str, in_flight: int, calls: int) -> float:
    predict, slots = _predict(url, in_flight), asyncio.Semaphore(in_flight)

    async def one(question: str) -> str:
        async with slots:
            return str((await predict.acall(question=question)).answer)

    async def many(asked: list[str]) -> list[str]:
        return await asyncio.gather(*map(one, asked))

    with asyncio.Runner() as runner:
        return cost(lambda asked: runner.run(many(asked)), calls)


def main() -> None:
    with mock_server.running() as url:
        for in_flight in (256, 1024):
            rounds = [
                [alone(f, url, in_flight, CALLS) for f in (ours, bare, dspy_threads, dspy_async)]
                for _ in range(ROUNDS)
            ]
            own, post, *peers = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{in_flight:,} in flight, CPU ms a call: ours {own:.2f}, bare POST {post:.2f}, "
                f"DSPy {peers[0]:.2f} on threads and {peers[1]:.2f} async"
            )
            verdict("ours / bare POST", own / post, most=2)
            verdict("ours / DSPy's best", own / min(peers), most=0.5)


if __name__ == "__main__":
    main()
