"""The body of an HTTP response: JSON, a stream of JSON events, or a refusal."""

import contextlib
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Any

import httpx

from promptflow_icl.errors import LMError, LMUnavailable

MAX_BYTES = 64 * 2**20


class Rejected(LMError):
    """The server refused the request, and would refuse it again."""

    status = 400
    # The server's own words.
    reason = ""


class Forbidden(LMUnavailable):
    """The server wants a key, or another one."""


class Garbled(Exception):
    """A reply was broken, and asking again is safe."""


async def read_bytes(response: httpx.Response) -> bytes:
    return b"".join([chunk async for chunk in _chunks(response, MAX_BYTES)])


async def read_json(response: httpx.Response) -> dict[str, Any]:
    return parse_object(await read_bytes(response))


async def read_lines(response: httpx.Response, max_bytes: int) -> AsyncGenerator[list[bytes]]:
    """The lines of a stream, in the batches in which they arrive."""
    # aiter_lines would also split at U+2028, which JSON leaves unescaped within a string.
    pending: list[bytes] = []
    async for chunk in _chunks(response, max_bytes):
        pending.append(chunk)
        if b"\n" in chunk:
            *lines, rest = b"".join(pending).split(b"\n")
            pending = [rest]
            yield lines
    yield [b"".join(pending)]


def parse_object(data: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(data), dict):
            if found.get("error"):
                raise Garbled(f"the reply holds an error: {found['error']}")
            return found
    raise Garbled("the reply is not a JSON object")


def error_message(body: str) -> str:
    """The server's own words, from any of the usual shapes of an error."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return re.sub(r"<[^<>]*>", " ", body)
    for name in ("error", "message", "detail"):
        if isinstance(found, dict) and found.get(name):
            found = found[name]
    return str(found)


async def _chunks(response: httpx.Response, max_bytes: int) -> AsyncIterator[bytes]:
    size = 0
    # The raw stream: no compression is asked for, and none could then hide a body's size.
    async for chunk in response.stream:  # type: ignore[union-attr]
        if (size := size + len(chunk)) > max_bytes:
            url = response.url
            raise LMError(f"{url} sent a reply of over {max_bytes >> 20} MB, which is the limit.")
        yield chunk
