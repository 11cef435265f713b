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

def stock(item: str) -> int:
    return 0

class Store:
    async def search(self, query: str, k: int) -> list[icl.Passage]:
        return []

@icl.retrieve(Store(), where=["tenant"])
@icl.react([stock], max_turns=3)
@icl.step(retries=2, instructions="Help.")
def agent(context: list[icl.Passage], question: str, tenant: str) -> icl.Cited:
    raise NotImplementedError

@icl.self_consistency(3)
@icl.program
async def service(question: str) -> list[icl.Citation]:
    return list((await agent.acall(question, tenant="acme")).citations)

async def main() -> None:
    assert_type(await service.acall("Why?"), list[icl.Citation])
    assert_type((await service.arun("Why?")).value, list[icl.Citation])
    assert_type(await count.amap(["How many?"], return_exceptions=True), list[int | Exception])
    async for piece in (stream := agent.astream("Why?", "acme")):
        assert_type(piece, str)
    assert_type(stream.run.value, icl.Cited)
    agent("Why?")  # error
    await service.acall(3)  # error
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
