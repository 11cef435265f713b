"""JSON over HTTP to one server: its key, retries, deadlines and limit on requests in flight."""

import asyncio
import contextlib
import contextvars
import json
import math
import os
import random
import re
import time
import warnings
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport
from pydantic_core import to_json

from promptflow_icl.errors import ContextOverflow, LMError, LMUnavailable
from promptflow_icl.lm import loop
from promptflow_icl.lm.address import credentials, parse_address
from promptflow_icl.lm.backend import CONCURRENCY, patient

T = TypeVar("T")

TIMEOUT = 300.0
_ATTEMPTS = 5
_FIRST_PAUSE = 0.25
_FIRST_CONNECT_SECONDS = 3.0
# Connections beyond the slots, for counting tokens.
_SPARE_CONNECTIONS = 32
_OVERFLOW = re.compile(
    r"maximum (context|model) length|context[ _](length|size|window)|max_tokens must be at least 1",
    re.IGNORECASE,
)
# The transport lets some of aiohttp's errors through, as for a reply that is not HTTP.
TRANSPORT_ERRORS = (httpx.HTTPError, aiohttp.ClientError)


class Rejected(LMError):
    """The server refused the request, and would refuse it again."""

    status = 400


class Forbidden(LMUnavailable):
    """The server wants a key, or another one."""


class Garbled(Exception):
    """A reader's word that a reply was broken, and that asking again is safe."""


class Endpoint:
    """One server. Its coroutines run on the shared loop."""

    def __init__(
        self,
        url: str,
        api_key: str | None = None,
        timeout: float = TIMEOUT,
        concurrency: int = CONCURRENCY,
        may_restart: bool = True,
    ) -> None:
        address = parse_address(url)
        bare = str(address.copy_with(username=None, password=None)).rstrip("/")
        self.url = re.sub(r"/v1(/models|/embeddings|(/chat)?/completions)?$", "", bare)
        headers, self.secrets = credentials(address, api_key)
        self._headers = httpx.Headers(headers)
        self._timeout, self._may_restart = timeout, may_restart
        self._slots = asyncio.Semaphore(concurrency)
        self._limits = httpx.Limits(
            max_connections=concurrency + _SPARE_CONNECTIONS, keepalive_expiry=4
        )
        self._transport: AiohttpTransport | None = None
        self._urls: dict[str, httpx.URL] = {}
        self._last_success = -math.inf
        # Whether the last attempt found nothing that listens.
        self._gone = False
        self._closed = False
        self._process = 0

    @contextlib.asynccontextmanager
    async def call(self, *, queue: bool = True) -> AsyncIterator[None]:
        """Hold a slot and a deadline for all the requests of one call."""
        self._process = self._process or os.getpid()
        if self._process != os.getpid():
            raise LMUnavailable(f"Another process connected to {self.url}. Connect in this one.")
        asked = time.monotonic()
        async with self._slots if queue else contextlib.nullcontext():
            # Waiting behind calls that succeed is free, or a long map would time out its own
            # rows. Waiting behind a hung server counts, so the whole queue ends on time.
            left = max(asked, self._last_success) + self._timeout - time.monotonic()
            try:
                async with asyncio.timeout(left) as deadline:
                    yield
            except TimeoutError:
                if not deadline.expired():
                    raise
                problem = f"timed out: no full reply within the deadline of {self._timeout:g} s"
                raise self._failure("", f"{problem}. If it is only slow, raise timeout=") from None

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """From another thread: a short call, under the deadline but ahead of the queue."""

        async def timed() -> T:
            async with self.call(queue=False):
                return await work()

        return loop.run(timed())

    async def hedged(self, work: Callable[[], Awaitable[T]]) -> T:
        """For what a whole run waits on: while it hangs, start it again. The first to end wins."""
        tries: list[asyncio.Future[T]] = []
        try:
            while True:
                tries.append(asyncio.ensure_future(work()))
                done, _ = await asyncio.wait(
                    tries, timeout=self._timeout / _ATTEMPTS, return_when=asyncio.FIRST_COMPLETED
                )
                if done:
                    return done.pop().result()
        finally:
            for task in tries:
                task.cancel()
            await asyncio.gather(*tries, return_exceptions=True)

    async def json(self, path: str, body: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """POST `body`, or GET without one, and give the JSON object that comes back."""
        return await self.request(path, body, read_json)

    async def request(
        self,
        path: str,
        body: Mapping[str, Any] | None,
        read: Callable[[httpx.Response], Awaitable[T]],
    ) -> T:
        """Send until `read` makes sense of a successful reply, or until it is no use."""
        give_up = time.monotonic() + self._timeout
        failures = 0
        while True:
            asked_pause = 0.0
            try:
                async with contextlib.aclosing(await self._send(path, body)) as response:
                    self._gone = False
                    if response.is_success:
                        result = await read(response)
                        self._last_success = time.monotonic()
                        return result
                    status = response.status_code
                    problem = f"answered {status}: {self._message(await response.aread())}"
                    if status == 501 or (status < 500 and status not in (408, 429)):
                        raise self._refusal(path, status, problem)
                    asked_pause = _retry_after(response.headers.get("retry-after", ""))
            except (*TRANSPORT_ERRORS, Garbled) as error:
                cause = re.sub(r" ssl:<.*?>", "", self.redact(str(error)))[:500].rstrip(".")
                problem = f"failed: {cause or type(error).__name__}"
                if _never_connected(error):
                    asked_pause = self._unreachable(cause)
            # A server that names a time is busy, not broken, so it has until the deadline.
            failures += not asked_pause
            pause = asked_pause + _FIRST_PAUSE * 2 ** max(failures - 1, 0) * random.uniform(0.5, 1)
            if failures == _ATTEMPTS:
                raise self._failure(path, f"{problem} ({failures} attempts)")
            if time.monotonic() + pause > give_up:
                late = f"a retry in {pause:.1f} s would pass the deadline of {self._timeout:g} s"
                raise self._failure(path, f"{problem} ({late})")
            await asyncio.sleep(pause)

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text

    def close(self) -> None:
        self._closed = True
        if self._transport is not None:
            self._release()

    async def _send(self, path: str, body: Mapping[str, Any] | None) -> httpx.Response:
        if self._closed:
            raise LMUnavailable(f"The connection to {self.url} was closed. Connect again.")
        if self._transport is None:
            # Loading certificates is slow, and only TLS uses them.
            self._transport = AiohttpTransport(self.url.startswith("https"), limits=self._limits)
            # The caller's context holds its model, and so would keep this endpoint alive.
            holder = contextvars.Context().run(loop.spawn, _hold(self._transport))
            self._release = weakref.finalize(self, holder.cancel)
            self._release.atexit = False  # The loop cancels all its tasks then.
        if path not in self._urls:
            self._urls[path] = httpx.URL(self.url + path)
        connect = _FIRST_CONNECT_SECONDS if self._last_success < 0 else None
        request = httpx.Request(
            "GET" if body is None else "POST",
            self._urls[path],
            headers=self._headers,
            content=None if body is None else to_json(body),
            extensions={"timeout": {"connect": connect}},
        )
        # An AsyncClient would add only cookies and redirects, for a sixth more CPU.
        return await self._transport.handle_async_request(request)

    def _unreachable(self, cause: str) -> float:
        """The seconds to wait for a server that has gone, without counting a failure."""
        if self._last_success < 0:
            raise self._failure("", f"cannot be reached: {cause}") from None
        was_gone, self._gone = self._gone, True
        if not (self._may_restart and patient.get()):
            return 0.0
        if not was_gone:
            waiting = f"Waiting up to {self._timeout:g} s for it to come back."
            warnings.warn(f"{self.url} has stopped answering. {waiting}", stacklevel=1)
        return 4 * _FIRST_PAUSE

    def _message(self, body: bytes) -> str:
        """The server's own words, from any of the usual shapes of an error."""
        found: Any = body.decode(errors="replace")
        try:
            found = json.loads(found)
        except (ValueError, RecursionError):
            found = re.sub(r"<[^<>]*>", " ", self.redact(found))
        for name in ("error", "message", "detail"):
            if isinstance(found, dict) and found.get(name):
                found = found[name]
        return " ".join(self.redact(str(found)).split())[:500].rstrip(".") or "(no message)"

    def _refusal(self, path: str, status: int, problem: str) -> LMError:
        message = f"{self.url}{path} {problem}."
        if status in (401, 403):
            return Forbidden(f"{message} Give the server's key in api_key= or ICL_API_KEY.")
        if status == 413 or _OVERFLOW.search(problem):
            return ContextOverflow(message)
        error = Rejected(message)
        error.status = status
        return error

    def _failure(self, path: str, problem: str) -> LMError:
        message = f"{self.url}{path} {problem}."
        if self._last_success >= 0 and not self._gone:
            return LMError(message)
        return LMUnavailable(
            f"{message} Check the address, or start a server with `vllm serve MODEL`. "
            "The spec vllm:MODEL starts one for you, and hf:MODEL needs none."
        )


async def read_json(response: httpx.Response) -> dict[str, Any]:
    return parse_object(await response.aread())


def parse_object(data: str | bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(data), dict):
            if found.get("error"):
                raise Garbled(f"the reply holds an error: {found['error']}")
            return found
    raise Garbled("the reply is not a JSON object")


def _never_connected(error: Exception) -> bool:
    # The transport also says ConnectError when the server hangs up after reading the request.
    refused = isinstance(error.__cause__, aiohttp.ClientConnectorError)
    return refused or isinstance(error, httpx.ConnectTimeout)


def _retry_after(header: str) -> float:
    with contextlib.suppress(ValueError):
        return max(0.0, float(header))
    with contextlib.suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return 0.0


async def _hold(transport: AiohttpTransport) -> None:
    """Closes the transport's connections when it is cancelled."""
    async with transport:
        await asyncio.Future()
