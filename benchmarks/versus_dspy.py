"""HotpotQA's reader on a real server, beside DSPy: python benchmarks/versus_dspy.py DATA URL

Both read the supporting sentences, greedily and with thinking off, under the instructions and
demonstrations of templates/hotpotqa-chat.toml. DSPy runs with each adapter. A rerun resumes, and
the adapter with the best F1 becomes a row in the table of strategies.py.

It needs dspy[litellm]: only that engine of DSPy's can turn a model's thinking off.
"""

import argparse
import json
import logging
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from peers import dspy_at
from strategies import Row, claim
from strategy_jobs import reader_step, with_supporting_sentences

import promptflow_icl as icl
from promptflow_icl import datasets, runner
from promptflow_icl.evaluation.scores import difference
from promptflow_icl.files import append_json
from promptflow_icl.plain import digest

TEMPLATE = "hotpotqa-chat.toml"
WORDING = icl.Template.load(runner.bundled(f"templates/{TEMPLATE}"))
ADAPTERS = ("ChatAdapter", "JSONAdapter", "XMLAdapter")
# Ours has 48, and DSPy's formats need room for their markers too.
PEER_TOKENS = 96


def peer_program(dspy: Any) -> Any:
    signature = dspy.Signature("context: list[str], question -> answer", WORDING.instructions)
    program = dspy.Predict(signature)
    program.demos = [
        dspy.Example(
            context=[str(icl.Passage(**passage)) for passage in demo["context"]],
            question=demo["question"],
            answer=demo["output"],
        )
        for demo in WORDING.demos
    ]
    return program


def peer_records(test: list[icl.Example], path: Path, concurrency: int) -> list[dict[str, Any]]:
    """An answer and its tokens for each example. The answer is None if DSPy could not parse it."""
    dspy = sys.modules["dspy"]
    program, keys = peer_program(dspy), [digest([WORDING, each.inputs]) for each in test]
    lines = path.read_text("ascii").splitlines() if path.exists() else []
    done = {record["key"]: record for record in map(json.loads, lines)}

    def ask(key: str, example: icl.Example) -> dict[str, Any]:
        inputs = {**example.inputs, "context": list(map(str, example.inputs["context"]))}
        with dspy.track_usage() as usage:
            try:
                answer = program(**inputs).answer
            except dspy.AdapterParseError:
                answer = None
        tokens = sum(each["total_tokens"] for each in usage.get_total_tokens().values())
        return {"key": key, "answer": answer, "tokens": tokens}

    pool = ThreadPoolExecutor(concurrency)
    try:
        missing = [pair for pair in zip(keys, test, strict=True) if pair[0] not in done]
        for future in as_completed(pool.submit(ask, *pair) for pair in missing):
            append_json(path, record := future.result())
            done[record["key"]] = record
    finally:
        pool.shutdown(cancel_futures=True)
    return [done[key] for key in keys]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("url", help="the server, without /v1; URL#MODEL if it has several")
    parser.add_argument("--limit", type=int, default=50)
    parser.add_argument("--adapters", nargs="+", choices=ADAPTERS, default=ADAPTERS)
    parser.add_argument("--concurrency", type=int, default=16)
    parser.add_argument("--out", type=Path, default=Path("runs/strategies"))
    options = parser.parse_args()
    questions = datasets.load_questions(options.data / "hotpotqa/dev.json", first=options.limit)
    test, folder = list(map(with_supporting_sentences, questions)), options.out / "dspy"

    with icl.using(lm := icl.connect(options.url)):
        claim(options.out, lm.info.name)
        ours = icl.evaluate(
            reader_step(TEMPLATE),
            test,
            icl.f1,
            out=folder / "ours",
            concurrency=options.concurrency,
        )
    own, own_tokens = [r["scores"]["f1"] for r in ours.records], ours.usage.total_tokens / ours.n

    sampling: dict[str, Any] = {"temperature": 0, "max_tokens": PEER_TOKENS, "timeout": 3600}
    sampling["extra_body"] = {"chat_template_kwargs": {"enable_thinking": False}}
    dspy = dspy_at(options.url.partition("#")[0], lm.info.name, None, cache=False, **sampling)
    logging.getLogger("dspy").setLevel(logging.CRITICAL)
    rows = []
    for adapter in options.adapters:
        dspy.configure(adapter=getattr(dspy, adapter)())
        records = peer_records(test, folder / f"{adapter}.jsonl", options.concurrency)
        theirs = [icl.f1(r["answer"] or "", e.output) for r, e in zip(records, test, strict=True)]
        row = Row(
            "HotpotQA's reader",
            "worked",
            f"DSPy's {adapter}",
            "F1",
            ours.n,
            (100 * statistics.fmean(theirs), ours.score),
            difference([mine - other for mine, other in zip(own, theirs, strict=True)]),
            (statistics.fmean(record["tokens"] for record in records), own_tokens),
            (sum(record["answer"] is None for record in records), ours.failed),
        )
        rows.append(row)
        print(
            f"{adapter}: F1 {row.scores[0]:.1f} on {row.tokens[0]:.0f} tokens, {row.failed[0]} "
            f"failed. Ours: {ours.score:.1f}, {row.gain:+}, on {own_tokens / row.tokens[0]:.0%} "
            f"of the tokens, {ours.failed} failed.",
            flush=True,
        )
    max(rows, key=lambda row: (row.scores[0], -row.tokens[0])).save(options.out / "dspy.row.json")


if __name__ == "__main__":
    main()
