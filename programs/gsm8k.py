"""Arithmetic word problems: eight worked examples, then a vote among sampled rationales."""

import re
from dataclasses import dataclass, replace
from typing import Annotated

from typer import Option

import promptflow_icl as icl
from promptflow_icl import datasets, runner

SAMPLE = runner.bundled("programs/samples/gsm8k.jsonl")
GSM8K = datasets.HubSet(
    "openai/gsm8k", "main/train-00000-of-00001.parquet", "main/test-00000-of-00001.parquet"
)


@dataclass(frozen=True)
class Flags(runner.FileFlags):
    k: Annotated[int, Option(min=0, help="Worked examples to show.")] = 8
    votes: Annotated[int, Option(min=1, help="The most answers to vote among.")] = 8


@icl.step
def as_filed(question: str) -> str:
    """Files are read for this step: in GSM8K's, an answer is the working, ####, and the number."""
    raise NotImplementedError


def worked(example: icl.Example) -> icl.Example:
    """The example with its working as the rationale, less the calculator's <<notes>>."""
    working, _, number = str(example.output).rpartition("####")
    rationale = " ".join(re.sub(r"<<.*?>>", "", working).split()) or example.rationale
    return replace(example, output=number.strip(), rationale=rationale)


def main(flags: Flags) -> None:
    """Solve word problems by a vote among rationales. With no --data it runs on a small sample.

    Example: icl run gsm8k --data gsm8k --limit 100
    """
    problems, train = flags.examples(as_filed, SAMPLE, {"gsm8k": GSM8K})
    problems = datasets.sampled(list(map(worked, problems)), flags.limit, flags.seed)
    train = list(map(worked, train))

    @icl.self_consistency(n=flags.votes, adaptive=True)
    @icl.chain_of_thought()
    @icl.few_shot(train, k=flags.k, seed=flags.seed)
    @icl.step(template=runner.bundled("templates/gsm8k.toml"), max_tokens=256, stop="\n")
    def solve(question: str) -> float:
        raise NotImplementedError

    with flags.model():
        program = flags.prepared(solve, train, icl.numeric_match)
        result = icl.evaluate(
            program, problems, icl.numeric_match, out=flags.out, concurrency=flags.at_once
        )
    flags.report({"gsm8k": result})


if __name__ == "__main__":
    runner.run(main, Flags)
