"""Arithmetic word problems: eight worked examples, then a vote among sampled rationales."""

import re
from dataclasses import replace
from pathlib import Path

import promptflow_icl as icl
from promptflow_icl.cli.task import Public, Task, main

WORDING = Path(__file__).resolve().parents[1] / "templates" / "gsm8k.toml"
GSM8K = Public(
    "openai/gsm8k", "main/train-00000-of-00001.parquet", "main/test-00000-of-00001.parquet"
)


@icl.step(template=WORDING, max_tokens=256, stop="\n")
def solve(question: str) -> float:
    raise NotImplementedError


@icl.step
def as_filed(question: str) -> str:
    """In GSM8K's files an answer is the working, then #### and the number."""
    raise NotImplementedError


def worked(example: icl.Example) -> icl.Example:
    working, _, number = str(example.output).rpartition("####")
    rationale = " ".join(re.sub(r"<<.*?>>", "", working).split()) or example.rationale
    return replace(example, output=number.strip(), rationale=rationale)


def build(task: Task) -> dict[str, icl.Step[[str], float]]:
    demonstrate = icl.few_shot(task.train, k=8 if task.k is None else task.k, seed=task.seed)
    vote = icl.self_consistency(n=task.votes or 8, adaptive=True)
    return {"gsm8k": vote(icl.chain_of_thought()(demonstrate(solve)))}


if __name__ == "__main__":
    main(
        "gsm8k",
        __doc__,
        build,
        reads=as_filed,
        prepare=worked,
        metrics=[icl.numeric_match],
        public={"gsm8k": GSM8K},
    )
