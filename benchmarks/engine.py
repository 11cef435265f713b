"""The embedded engine beside a plain transformers loop: python benchmarks/engine.py DATA [JOB ...]

Both run the same program. The loop is slow, so it gets only the first --sample of the inputs.
"""

import argparse
import os
import runpy
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from improving import sst2
from plain import PlainLM, PlainSearch

import promptflow_icl as icl
from promptflow_icl.engines.hardware import import_torch
from promptflow_icl.evaluation.hotpotqa.questions import read_questions
from promptflow_icl.evaluation.hotpotqa.setup import Setup, Sources
from promptflow_icl.index.index import Index
from promptflow_icl.types import ModelInfo, Request

SMALL, FLAN = "HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-base"
HOTPOTQA = runpy.run_path(str(Path(__file__).parents[1] / "programs/hotpotqa.py"))


@dataclass(frozen=True)
class Work:
    program: icl.Step[..., Any]
    examples: list[icl.Example]
    metric: Callable[..., float] = icl.f1
    # The loop's program, if it is another.
    plain: icl.Step[..., Any] | None = None


def classifying(data: Path, _: ModelInfo) -> Work:
    train = icl.load_examples(data / "sst2/train.csv", sst2, limit=1000)
    test = icl.load_examples(data / "sst2/test.csv", sst2, limit=200)
    return Work(icl.rank()(icl.few_shot(train, k=16)(sst2)), test, icl.accuracy)


def voting(data: Path, _: ModelInfo) -> Work:
    return Work(icl.self_consistency(8)(HOTPOTQA["answer"]), with_passages(data, distractors=8))


def reading(data: Path, _: ModelInfo) -> Work:
    return Work(HOTPOTQA["answer"], with_passages(data, distractors=0))


def answering(data: Path, model: ModelInfo) -> Work:
    files = [str(data / "hotpotqa" / name) for name in ("dev.json", "train.json")]
    sources = Sources(files[0], files[1], None, None, distractor=False)
    setup = Setup(sources, model, 2, None, 0, None, None, None)
    assert isinstance(sources.retriever, Index)
    one_by_one = replace(sources)
    vars(one_by_one)["retriever"] = PlainSearch(sources.retriever)
    ours, plain = (HOTPOTQA["multihop"](replace(setup, sources=s)) for s in (sources, one_by_one))
    return Work(ours, [question.example() for question in sources.questions], plain=plain)


def with_passages(data: Path, distractors: int) -> list[icl.Example]:
    """HotpotQA's questions, each with its two gold paragraphs and some of its others."""
    examples = []
    for question in read_questions(data / "hotpotqa/dev.json"):
        gold = {title for title, _ in question.facts}
        context = sorted(question.paragraphs, key=lambda p: p.title not in gold)[: 2 + distractors]
        inputs = {"context": context, "question": question.text}
        examples.append(icl.Example(inputs, list(question.answers)))
    return examples


# The work, its model, the inputs for the engine and for the loop, and the ratio to reach.
JOBS = {
    "classify": (classifying, SMALL, 200, 12, 8.0),
    "vote": (voting, SMALL, 2, 2, 4.0),
    "read": (reading, FLAN, 30, 30, 1.5),
    "main": (answering, FLAN, 30, 30, 2.0),
}


def measure(job: str, data: Path, limit: int | None, sample: int | None) -> None:
    build, name, usual_limit, usual_sample, target = JOBS[job]
    with icl.connect(f"hf:{name}", device="cpu") as lm:
        work = build(data, lm.info)
        examples = work.examples[: limit or usual_limit]
        ours = timed(lm, work.program, examples, work, concurrency=8 if work.plain else 32)
        info, precision = lm.info, lm.options["precision"]
    some = examples[: sample or usual_sample]
    plain = timed(PlainLM(info), work.plain or work.program, some, work, concurrency=1)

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
    print(f"  {ratio:.2f} times as fast; the target is {target:g}", flush=True)


def timed(
    lm: icl.LM, step: icl.Step[..., Any], examples: list[icl.Example], work: Work, concurrency: int
) -> icl.Evaluation:
    with icl.using(lm):
        if work.plain:  # The encoders load at their first use.
            icl.evaluate(step, work.examples[-2:], work.metric)
        lm.submit(Request(prompt=icl.Prompt("Ready?"), max_tokens=1)).result()
        started = time.perf_counter()
        run = icl.evaluate(step, examples, {"score": work.metric}, concurrency=concurrency)
    return replace(run, seconds=time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"some of: {', '.join(JOBS)}")
    parser.add_argument("--limit", type=int, help="inputs for the engine")
    parser.add_argument("--sample", type=int, help="how many of them the loop gets")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"no such job: {min(unknown)}")
    torch = import_torch("This benchmark")
    checks = {"bfloat16": "_is_avx512_bf16_supported", "VNNI": "_is_vnni_supported"}
    features = [f"{k}: {'yes' if getattr(torch.cpu, v)() else 'no'}" for k, v in checks.items()]
    cores = f"{torch.get_num_threads()} threads on {os.cpu_count()} cores"
    print(torch.backends.cpu.get_cpu_capability(), *features, cores, sep="; ")
    for job in options.jobs or JOBS:
        measure(job, options.data, options.limit, options.sample)


if __name__ == "__main__":
    main()
