"""A stand-in for vLLM that costs next to no CPU, in a process of its own on loopback."""

import asyncio
import contextlib
import json
import os
import random
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

MODEL = "mock"
FAULTS = (
    *("500", "502", "reset", "half a body", "not HTTP", "not JSON", "429", "400", "hang"),
    *("empty", "null", "cut", "unreadable", "ignores n"),
)
_CARD = {"id": MODEL, "max_model_len": 8192, "owned_by": "vllm"}


@contextlib.contextmanager
def running(latency: float = 0.2, fault_rate: float = 0.0) -> Iterator[str]:
    """Gives its URL. GET /counts tells how many requests and faults it has served."""
    command = [sys.executable, __file__, str(latency), str(fault_rate)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


def right_answer(number: int) -> int:
    """For a question that holds #number. It differs for each, so that a mix-up shows."""
    return 7 * number + 1003


def _text(turn: str) -> str:
    number = re.search(r"#(\d+)", turn)
    value = right_answer(int(number[1]) if number else 0)
    if field := re.search(r"placeholders\):\n<(\w+)>", turn):
        return f"<{field[1]}>\n{value}\n</{field[1]}>"  # As DSPy asks for it.
    return str(value)


def _http(content: object, status: int = 200, header: str = "") -> bytes:
    body = (content if isinstance(content, str) else json.dumps(content)).encode()
    head = f"HTTP/1.1 {status} X\r\ncontent-type: application/json\r\n{header}"
    return f"{head}content-length: {len(body)}\r\n\r\n".encode() + body


def _completion(request: dict[str, Any], fault: str | None) -> bytes:
    # In a retry, the last turn only says what was invalid.
    turns = [turn["content"] for turn in reversed(request["messages"])]
    text = _text(next((turn for turn in turns if "#" in turn), turns[0]))
    spoilt = {"empty": "", "null": None, "cut": text[:2], "unreadable": "12 or 13"}
    choice = {
        "message": {"role": "assistant", "content": spoilt.get(fault or "", text)},
        "finish_reason": "length" if fault == "cut" else "stop",
    }
    n = 1 if fault == "ignores n" else request.get("n", 1)
    choices = [{"index": index, **choice} for index in range(n)]
    usage = {"prompt_tokens": 1000, "completion_tokens": 4 * n, "total_tokens": 1000 + 4 * n}
    return _http({"id": "1", "model": MODEL, "choices": choices, "usage": usage})


_BROKEN = {
    "500": _http({"error": {"message": "The engine failed"}}, 500),
    "502": _http("<html><h1>Bad Gateway</h1></html>", 502),
    "429": _http({"error": {"message": "Busy"}}, 429, "retry-after: 0.1\r\n"),
    "400": _http({"error": {"message": "Refused"}}, 400),
    "not JSON": _http("<html>Log in</html>"),
    "not HTTP": b"Hello\r\n\r\n",
    "half a body": _http("x" * 100)[:-50],
    "reset": b"",
    "hang": b"",
}


async def _serve(latency: float, fault_rate: float) -> None:
    counts, draw = Counter[str](), random.Random(0)

    async def reply(head: bytes, body: bytes) -> tuple[bytes, str | None]:
        if head.startswith(b"GET"):
            return _http(counts if b"/counts" in head else {"data": [_CARD]}), None
        if head.startswith(b"POST /tokenize"):
            return _http({"count": len(body) // 4}), None
        fault = draw.choice(FAULTS) if draw.random() < fault_rate else None
        counts[fault or "sound"] += 1
        await asyncio.sleep(latency)
        return _BROKEN[fault] if fault in _BROKEN else _completion(json.loads(body), fault), fault

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        fault = None
        with contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while fault not in ("reset", "half a body", "not HTTP"):
                head = await reader.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?i)content-length: (\d+)", head)
                body = await reader.readexactly(int(length[1]) if length else 0)
                data, fault = await reply(head, body)
                writer.write(data)
        writer.close()

    server = await asyncio.start_server(talk, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    # The pipe closes when the parent ends, however it ends.
    await asyncio.to_thread(sys.stdin.read)
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(_serve(*map(float, sys.argv[1:])))
