"""What optimize, distill and adaptive voting gain: python benchmarks/improving.py JOB --data DIR"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import promptflow_icl as icl
from promptflow_icl.evaluation.scores import difference
from promptflow_icl.testing import FakeLM

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


@icl.step
def trec(
    text: str,
) -> Literal["abbreviation", "description", "entity", "location", "number", "person"]:
    """Which kind of answer does the question ask for?"""
    raise NotImplementedError


@icl.step
def sst2(text: str) -> Literal["negative", "positive"]:
    """Is the film review negative or positive?"""
    raise NotImplementedError


# The poor instruction: most messages about money mention an order too.
@icl.step
def route(message: str) -> Literal["billing", "shipping"]:
    """Choose shipping for any message about an order."""
    raise NotImplementedError


@icl.step
def billing(message: str) -> Literal["refund", "send_invoice"]:
    """Choose the action."""
    raise NotImplementedError


@icl.step
def shipping(message: str) -> Literal["track_parcel", "change_address"]:
    """Choose the action."""
    raise NotImplementedError


@icl.program
def support(message: str) -> str:
    """Pick a desk, which chooses the action."""
    return billing(message) if route(message) == "billing" else shipping(message)


def right_action(action: str, expected: str) -> icl.Feedback:
    desk = "billing" if expected in ("refund", "send_invoice") else "shipping"
    return icl.Feedback(action == expected, f"The right action is {expected}, at the {desk} desk.")


def support_messages() -> tuple[list[icl.Example], list[icl.Example]]:
    """The 60 messages and their labels are model-written. The last 30 are kept for the test."""
    examples = icl.load_examples(Path(__file__).with_name("support_messages.csv"), support)
    return examples[:30], examples[30:]


def mending_a_router(options: Any) -> None:
    train, test = support_messages()
    result = icl.optimize(
        support,
        train[: options.train],
        right_action,
        test=test[: options.limit],
        tokens=options.tokens,
        out=options.out,
        concurrency=options.concurrency,
    )
    print(*result.attempts, result, sep="\n")
    for path, state in result.program.states.items():
        print(f"{path}: {state.template.instructions!r}")


def split(options: Any, step: icl.Step[[str], Any]) -> tuple[list[icl.Example], list[icl.Example]]:
    folder = options.data / step.name
    train = icl.load_examples(folder / "train.csv", step, limit=options.train)
    return train, icl.load_examples(folder / "test.csv", step, limit=options.limit)


def optimizing(options: Any, step: icl.Step[[str], Any]) -> None:
    train, test = split(options, step)
    result = icl.optimize(
        step, train, icl.accuracy, test=test, tokens=options.tokens, validation=48
    )
    print(*result.attempts, result, sep="\n", flush=True)
    plain = icl.evaluate(icl.knn_demos(train, k=8)(step), test, icl.accuracy)
    print("Plain knn_demos(k=8):", plain.scores["accuracy"])


def distilling(options: Any) -> None:
    train, test = split(options, trec)
    before = icl.evaluate(trec, test, icl.accuracy)
    with tempfile.TemporaryDirectory() as folder:
        teacher = icl.knn_demos(train, k=4)(trec)
        result = icl.distill(
            teacher, train[:300], icl.accuracy, out=folder, student=options.lm, epochs=1
        )
        print(f"{result.calls} traces, losses {result.losses}")
        with icl.using(result.lm):
            after = icl.evaluate(trec, test, icl.accuracy)
    print(
        before.scores["accuracy"], "->", after.scores["accuracy"], icl.compare(before, after).gains
    )


def voting(options: Any) -> None:
    """Draws 20 real samples for each question, and replays them in order to an adaptive vote."""
    train, test = split(options, trec)
    step = icl.knn_demos(train, k=4)(trec)

    def replayed(example: icl.Example) -> tuple[int, int, float]:
        whole = icl.self_consistency(20)(step).run(**example.inputs)
        [exchange] = [exchange for trace in whole.trace.walk() for exchange in trace.exchanges]
        with icl.using(FakeLM(list(exchange.reply.completions))):
            early = icl.self_consistency(20, adaptive=True)(trec).run(**example.inputs)
        gain = icl.accuracy(early.value, example.output) - icl.accuracy(whole.value, example.output)
        return max(whole.votes.values()), sum(early.votes.values()), gain

    rows = icl.program(replayed).map([{"example": example} for example in test], concurrency=8)
    agreed = [used for leader, used, _ in rows if leader >= 15]
    figures = {
        "questions": len(rows),
        "with 15 or more of 20 alike": len(agreed),
        "samples on those": sum(agreed) / len(agreed),
        "samples overall": sum(used for _, used, _ in rows) / len(rows),
        "change in accuracy": str(difference([gain for _, _, gain in rows])),
    }
    print(json.dumps(figures, ensure_ascii=False))


JOBS: dict[str, Callable[[Any], None]] = {
    "optimize-trec": lambda options: optimizing(options, trec),
    "optimize-sst2": lambda options: optimizing(options, sst2),
    "optimize-router": mending_a_router,
    "distill": distilling,
    "voting": voting,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=JOBS)
    parser.add_argument("--data", type=Path, default=Path("data"), help="holds trec/ and sst2/")
    parser.add_argument("--lm", default=MODEL)
    parser.add_argument("--train", type=int, default=1000)
    parser.add_argument("--limit", type=int, default=100, help="test examples")
    parser.add_argument("--tokens", type=int, default=100_000)
    parser.add_argument("--out", type=Path, help="where optimize-router resumes")
    parser.add_argument("--concurrency", type=int, default=32, help="for optimize-router")
    parser.add_argument("--timeout", type=float)
    options = parser.parse_args()
    # The cache lets plain kNN reuse the replies that optimize has paid for.
    with tempfile.TemporaryDirectory() as folder:
        icl.configure(
            icl.connect(options.lm, cache=Path(folder, "replies.db"), timeout=options.timeout)
        )
        for job in options.jobs:
            print(f"\n{job}", flush=True)
            started = time.process_time()
            JOBS[job](options)
            print(f"{time.process_time() - started:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
