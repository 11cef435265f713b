"""Questions a second for two hops and 8 votes, at 200 ms: python benchmarks/two_hops.py"""

import asyncio
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import mock_server
from mock_server import MODEL, right_answer
from peers import alone, dspy_at, post_all, verdict

import promptflow_icl as icl
from promptflow_icl.core.threads import DEFAULT_CONCURRENCY

LATENCY, QUESTIONS, VOTES = 0.2, 2000, 8
TEXT = "The town lies on a river, and the author of several novels was born there. " * 6


class Stub:
    def search(self, query: str, k: int) -> list[icl.Passage]:
        return [icl.Passage(title=f"Page {n} of {len(query)}", text=TEXT) for n in range(k)]


@icl.multihop(Stub(), hops=2)
@icl.self_consistency(VOTES)
@icl.step
def answer(context: list[icl.Passage], question: str) -> str:
    """Answer the question with a short phrase from the context."""
    raise NotImplementedError


def rate(ask: Callable[[list[str]], list[str] | None], count: int) -> float:
    ask(["Is everything loaded?"])
    started = time.perf_counter()
    answers = ask([f"Where was the author of novel #{n} born?" for n in range(count)])
    seconds = time.perf_counter() - started
    assert answers is None or answers == [str(right_answer(n)) for n in range(count)]
    return count / seconds


def ours(url: str, in_flight: int, count: int) -> float:
    with icl.using(icl.connect(url, concurrency=in_flight)):
        return rate(
            lambda qs: answer.map([{"question": q} for q in qs], concurrency=in_flight), count
        )


def bare(url: str, in_flight: int, count: int) -> float:
    """Our two requests, ready made: the most that any client on httpx could reach here."""
    with icl.using(lm := icl.testing.FakeLM("A query")):
        answer("Where?")
    bodies = [
        {"model": MODEL, "messages": list(map(asdict, request.prompt.messages)), "n": request.n}
        for request in lm.requests
    ]
    return rate(lambda qs: asyncio.run(post_all(url, [bodies] * len(qs), in_flight)), count)


def peer(url: str, in_flight: int | None, count: int) -> float:
    dspy = dspy_at(url, MODEL, in_flight)
    write = dspy.Predict("context: list[str], question -> query")
    read = dspy.Predict("context: list[str], question -> answer", n=VOTES, temperature=0.7)

    def program(question: str) -> Any:
        context = list(map(str, Stub().search(question, 3)))
        context += map(str, Stub().search(write(context=context, question=question).query, 2))
        return dspy.majority(read(context=context, question=question)).answer

    parallel = dspy.Parallel(disable_progress_bar=True)
    return rate(lambda qs: parallel([(program, {"question": q}) for q in qs]), count)


def main() -> None:
    with mock_server.running(LATENCY) as url:
        for in_flight in (DEFAULT_CONCURRENCY, 128, 256):
            limit = in_flight / (2 * LATENCY)
            own, post = (alone(each, url, in_flight, QUESTIONS) for each in (ours, bare))
            # DSPy would take minutes over them all, so it gets whole rounds of its threads.
            other = alone(peer, url, in_flight, 512)
            print(
                f"{in_flight} in flight, questions a second: limit {limit:.0f}, "
                f"bare POSTs {post:.0f}, ours {own:.0f}, DSPy {other:.1f}"
            )
            verdict("ours / limit", own / limit, least=0.85)
            verdict("ours / DSPy", own / other, least=3)
            if in_flight == DEFAULT_CONCURRENCY:
                other = alone(peer, url, None, 32)
                print(
                    f"  Both at their defaults: DSPy {other:.1f}, ours {own / other:.0f} times that"
                )


if __name__ == "__main__":
    main()
