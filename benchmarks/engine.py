"""The embedded engine beside a plain transformers loop: python benchmarks/engine.py DATA [JOB ...]

Both run the same program. The loop is slow, so it gets only the first --sample of the inputs.
"""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
from plain import PlainLM

import promptflow_icl as icl
from promptflow_icl import datasets
from promptflow_icl.types import Request

SMALL, FLAN = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-base"


@icl.step
def sst2(text: str) -> Literal["negative", "positive"]:
    """Is the film review negative or positive?"""
    raise NotImplementedError


@icl.step(max_tokens=48, stop="\n")
def answer(context: list[icl.Passage], question: str) -> str:
    """Answer the question with a short phrase from the context."""
    raise NotImplementedError


@dataclass(frozen=True)
class Work:
    program: icl.Step[..., Any]
    examples: list[icl.Example]
    metric: Callable[..., float] = icl.f1


def classifying(data: Path) -> Work:
    train = icl.load_examples(data / "sst2/train.csv", sst2, limit=1000)
    test = icl.load_examples(data / "sst2/test.csv", sst2, limit=200)
    return Work(icl.rank()(icl.few_shot(train, k=16)(sst2)), test, icl.accuracy)


def voting(data: Path) -> Work:
    return Work(icl.self_consistency(8)(answer), with_passages(data, distractors=8))


def reading(data: Path) -> Work:
    return Work(answer, with_passages(data, distractors=0))


def with_passages(data: Path, distractors: int) -> list[icl.Example]:
    """HotpotQA's questions, each with its two gold paragraphs and some of its others."""
    examples = []
    for question in datasets.load_questions(data / "hotpotqa/dev.json", first=200):
        gold, paragraphs = question.metadata["passages"], question.metadata["paragraphs"]
        context = sorted(paragraphs, key=lambda p: p.title not in gold)[: 2 + distractors]
        examples.append(icl.Example({**question.inputs, "context": context}, question.output))
    return examples


# The work, its model, and how many inputs the engine and the loop get.
JOBS = {
    "classify": (classifying, SMALL, 100, 6),
    "vote": (voting, SMALL, 1, 1),
    "read": (reading, FLAN, 16, 16),
}


def measure(job: str, data: Path, limit: int | None, sample: int | None) -> None:
    build, name, usual_limit, usual_sample = JOBS[job]
    with icl.connect(f"hf:{name}", device="cpu") as lm:
        work = build(data)
        examples = work.examples[: limit or usual_limit]
        ours = timed(lm, work, examples, concurrency=32)
        info, precision = lm.info, lm.options["precision"]
    some = examples[: sample or usual_sample]
    plain = timed(PlainLM(info), work, some, concurrency=1)

    # By token, since the sample's prompts may be longer or shorter than the rest.
    ratio = (plain.seconds / plain.usage.prompt_tokens) / (ours.seconds / ours.usage.prompt_tokens)
    pairs = list(zip(ours.records, plain.records, strict=False))
    same = sum(one["prediction"] == other["prediction"] for one, other in pairs)
    on_sample = 100 * sum(one["scores"]["score"] for one, _ in pairs) / len(pairs)
    print(f"\n{job}: {name}, {ours.usage.prompt_tokens / ours.n:.0f} prompt tokens an input")
    for who, run in (f"engine, {precision}", ours), ("plain loop, float32", plain):
        each = run.seconds / run.n
        print(f"  {who}: {run.n} inputs, {run.failed} failed, {each:.3f} s each, {run.score:.1f}")
    print(f"  on the loop's inputs the engine scores {on_sample:.1f}, with {same} answers the same")
    print(f"  {ratio:.2f} times as fast", flush=True)


def timed(lm: icl.LM, work: Work, examples: list[icl.Example], concurrency: int) -> icl.Evaluation:
    """In seconds of CPU, which other work on the machine disturbs less than the clock."""
    with icl.using(lm):
        lm.submit(Request(prompt=icl.Prompt("Ready?"), max_tokens=1)).result()
        started = time.process_time()
        run = icl.evaluate(work.program, examples, {"score": work.metric}, concurrency=concurrency)
    return replace(run, seconds=time.process_time() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"some of: {', '.join(JOBS)}")
    parser.add_argument("--limit", type=int, help="inputs for the engine")
    parser.add_argument("--sample", type=int, help="how many of them the loop gets")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"no such job: {min(unknown)}")
    torch.set_num_threads(1)
    print(torch.backends.cpu.get_cpu_capability())
    for job in options.jobs or JOBS:
        measure(job, options.data, options.limit, options.sample)


if __name__ == "__main__":
    main()
