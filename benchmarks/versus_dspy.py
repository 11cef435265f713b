"""HotpotQA on a real server, beside DSPy: python benchmarks/versus_dspy.py DATA URL [QUESTIONS]

All read the same passages, which are the supporting sentences, and learn from the same examples.
"""

import logging
import os
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from peers import dspy_at, verdict

import promptflow_icl as icl
from promptflow_icl.evaluation.scores import difference, summarise
from promptflow_icl.tabular.records import read_records

INSTRUCTIONS = "Answer the question with a short phrase from the context."
TRAIN, SHOTS, IN_FLIGHT = 6, 2, 16
ANSWER_TOKENS, REASONING_TOKENS = 48, 128


@icl.step(template=icl.Template(instructions=INSTRUCTIONS), max_tokens=ANSWER_TOKENS, stop="\n")
def answer(context: list[icl.Passage], question: str) -> str:
    raise NotImplementedError


def examples(path: Path, count: int) -> list[icl.Example]:
    found = []
    for _, row in list(read_records(path))[:count]:
        context = [
            icl.Passage(title=title, text=" ".join(kept))
            for title, sentences in row["context"]
            if (
                kept := [
                    s.strip()
                    for n, s in enumerate(sentences)
                    if [title, n] in row["supporting_facts"]
                ]
            )
        ]
        found.append(icl.Example({"context": context, "question": row["question"]}, row["answer"]))
    return found


def peer_inputs(example: icl.Example) -> dict[str, Any]:
    return {**example.inputs, "context": list(map(str, example.inputs["context"]))}


def peer_scores(lm: Any, program: Any, test: list[icl.Example]) -> tuple[list[float], float, int]:
    """Each F1, the tokens a question and the failures. Compiling is not counted."""

    def score(example: icl.Example) -> float | None:
        try:
            return float(icl.f1(program(**peer_inputs(example)).answer, example.output))
        except sys.modules["dspy"].AdapterParseError:
            return None

    lm.history.clear()
    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        scores = list(pool.map(score, test))
    tokens = sum(call["usage"]["total_tokens"] for call in lm.history)
    return [each or 0.0 for each in scores], tokens / len(test), scores.count(None)


def main(data: Path, url: str, count: int) -> None:
    train = examples(data / "hotpotqa/train.json", TRAIN)
    test = examples(data / "hotpotqa/dev.json", count)
    with icl.using(lm := icl.connect(url, concurrency=IN_FLIGHT)):
        result = icl.evaluate(icl.few_shot(train[:SHOTS])(answer), test, icl.f1)
    own = [record["scores"]["f1"] for record in result.records]
    own_tokens = result.usage.total_tokens / count
    print(f"Ours: F1 {summarise(own)}, {own_tokens:.0f} tokens a question, {result.failed} failed")

    dspy = dspy_at(url, lm.info.name, None, cache=False, temperature=0, max_tokens=ANSWER_TOKENS)
    logging.getLogger("dspy").setLevel(logging.CRITICAL)
    signature = dspy.Signature("context: list[str], question -> answer", INSTRUCTIONS)
    shown = [
        dspy.Example(**peer_inputs(each), answer=each.output).with_inputs("context", "question")
        for each in train
    ]

    def compare(title: str, program: Any) -> None:
        scores, tokens, failed = peer_scores(dspy.settings.lm, program, test)
        gains = [mine - theirs for mine, theirs in zip(own, scores, strict=True)]
        print(f"{title}: F1 {summarise(scores)}, {tokens:.0f} tokens a question, {failed} failed")
        met = "met" if statistics.fmean(gains) >= 0 else "MISSED"
        print(f"  our F1 less theirs, paired: {difference(gains)} (target at least 0): {met}")
        verdict("our tokens / theirs", own_tokens / tokens, most=0.8)

    predict = dspy.LabeledFewShot(SHOTS).compile(dspy.Predict(signature), trainset=shown[:SHOTS])
    # Small models follow one format better than another, so it also gets its constrained one.
    for adapter in (dspy.XMLAdapter, dspy.JSONAdapter):
        dspy.configure(adapter=adapter())
        compare(f"DSPy Predict, {adapter.__name__}", predict)
    dspy.configure(adapter=None, lm=dspy.settings.lm.copy(max_tokens=REASONING_TOKENS))
    reasoning = dspy.BootstrapFewShot(
        lambda gold, found, _=None: icl.f1(found.answer, gold.answer) >= 0.5,
        max_bootstrapped_demos=SHOTS,
        max_labeled_demos=SHOTS,
        max_errors=TRAIN + 1,
    ).compile(dspy.ChainOfThought(signature), trainset=shown)
    traced = sum("reasoning" in demo for demo in reasoning.predict.demos)
    compare(f"DSPy ChainOfThought, {traced} demonstrations bootstrapped", reasoning)


if __name__ == "__main__":
    data, url, count = [*sys.argv[1:], None, None][:3]
    if not (data and (url := url or os.environ.get("ICL_TEST_VLLM_URL"))):
        sys.exit(__doc__)
    main(Path(data), url, int(count or 25))
