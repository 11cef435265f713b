"""Many conversations at once against `icl serve`: python benchmarks/serving.py [CLIENTS] [SECONDS]

The assistant is the real one, over a stub search and a fake model that takes 0.2 s a call. Each
conversation asks about its own locker, so a reply that names another locker is a mixed one.
"""

import asyncio
import itertools
import json
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import aiohttp
import psutil

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM

LOCKER = re.compile(r"locker (\d+)")
QUESTIONS = ["Where is locker {}?", "On which floor is locker {}?", "And where is it, again?"]


class Lockers:
    def search(self, query: str, k: int) -> list[icl.Passage]:
        found = LOCKER.findall(query)[:1]
        return [
            icl.Passage(source=f"{n}.md", text=f"We keep locker {n} on floor 2.") for n in found
        ]


def reply(prompt: str) -> str:
    model.requests.clear()  # The fake model's own record is not the server's memory.
    time.sleep(0.2)
    lockers = " and ".join(f"locker {n}" for n in dict.fromkeys(LOCKER.findall(prompt)))
    return f"Where is {lockers}?" if "Follow-up:" in prompt else f"We keep {lockers} on floor 2."


icl.configure(model := FakeLM(reply))
assistant = icl.Assistant(Lockers(), judge=None)


async def turn(session: aiohttp.ClientSession, messages: list[dict[str, str]], way: int) -> str:
    """The reply's text: by /ask, by a chat completion, or by a streamed one."""
    body: object = {"messages": messages, "stream": way == 2}
    if way == 0:
        body = {"question": messages[-1]["content"], "history": messages[:-1]}
    async with session.post("/v1/chat/completions" if way else "/ask", json=body) as response:
        text = await response.text()
    if way == 2:
        chunks = map(json.loads, re.findall(r"(?m)^data: (\{.*)", text))
        return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    found = json.loads(text)
    return str(found["choices"][0]["message"]["content"] if way else found["answer"])


async def load(url: str, server: psutil.Process, clients: int, seconds: float) -> None:
    numbers, outcomes, waits = itertools.count(1000), Counter[str](), list[float]()
    end = time.monotonic() + seconds

    async def converse() -> None:
        while time.monotonic() < end:
            number, messages = next(numbers), []
            for question in QUESTIONS:
                messages.append({"role": "user", "content": question.format(number)})
                started = time.monotonic()
                try:
                    text = await turn(session, messages, number % 3)
                except aiohttp.ClientError as error:
                    outcomes[f"failed: {getattr(error, 'status', type(error).__name__)}"] += 1
                    break
                waits.append(time.monotonic() - started)
                named = set(LOCKER.findall(text))
                outcomes["own" if named == {str(number)} else "mixed" if named else "declined"] += 1
                messages.append({"role": "assistant", "content": text})

    async def watch_memory() -> list[int]:
        sizes = []
        for _ in range(6):
            await asyncio.sleep(seconds / 6)
            sizes.append(round(server.memory_info().rss / 1e6))
        return sizes

    unlimited = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(url, connector=unlimited, raise_for_status=True) as session:
        memory = asyncio.create_task(watch_memory())
        before = sum(server.cpu_times()[:2])
        await asyncio.gather(*(converse() for _ in range(clients)))
    cpu = 1000 * (sum(server.cpu_times()[:2]) - before) / len(waits)
    print(f"{clients} conversations for {seconds:g} s. Replies: {dict(outcomes)}")
    print(f"Median {statistics.median(waits):.2f} s, longest {max(waits):.2f} s")
    print(f"Server: {cpu:.1f} ms of CPU a reply; MB at each sixth of the run: {await memory}")


def main(clients: int = 200, seconds: int = 60) -> None:
    command = [str(Path(sys.executable).with_name("icl")), "serve", f"{__file__}:assistant.ask"]
    with subprocess.Popen([*command, "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            if not (url := re.search(r"Serving at (\S+)", line := server.stderr.readline())):
                sys.exit(line)
            asyncio.run(load(url[1], psutil.Process(server.pid), clients, seconds))
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
