"""mypy sees through a stack of decorators. Each line marked `# error` must be one, and no other."""

import re
import subprocess
import sys
from pathlib import Path

SOURCE = """
from typing import assert_type
import promptflow_icl as icl

index: icl.Retriever
train: list[icl.Example]

@icl.multihop(index, hops=2)
@icl.self_consistency(n=8)
@icl.chain_of_thought()
@icl.knn_demos(train, k=3)
@icl.step(max_tokens=9)
def count(context: list[icl.Passage], question: str) -> int:
    raise NotImplementedError

class Bot:
    @icl.self_consistency()
    @icl.retrieve(index)
    @icl.step
    def answer(self, context: list[icl.Passage], question: str) -> bool:
        raise NotImplementedError

@icl.retrieve(index)  # error
@icl.step
def no_context(question: str) -> str:
    raise NotImplementedError

async def main() -> None:
    assert_type(count("How many?"), int)
    assert_type(count.run(question="How many?").value, int)
    assert_type(await count.acall("How many?"), int)
    assert_type(count.map([{"question": "How many?"}]), list[int])
    assert_type(icl.bootstrap(count, train).load("saved.json")("How many?"), int)
    assert_type(Bot().answer(question="Is it?"), bool)
    count(3)  # error
    count([], "How many?")  # error
    count.run(query="How many?")  # error
    text: str = count("How many?")  # error
    Bot().answer(3)  # error
    icl.self_consistency(m=3)  # error
"""


def test_mypy_catches_wrong_arguments_and_results(tmp_path):
    (path := tmp_path / "user.py").write_text(SOURCE)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", str(path)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    found = {int(line) for line in re.findall(r"user\.py:(\d+): error", done.stdout)}
    marked = {n for n, line in enumerate(SOURCE.split("\n"), 1) if line.endswith("# error")}
    assert found == marked, done.stdout
