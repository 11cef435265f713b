"""JSON over HTTP to one server: retries, deadlines and the limit on requests in flight."""

import asyncio
import contextlib
import contextvars
import math
import os
import random
import re
import time
import warnings
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport
from pydantic_core import to_json

from promptflow_icl.errors import LMError, LMUnavailable
from promptflow_icl.lm import loop
from promptflow_icl.lm.address import Address
from promptflow_icl.lm.backend import CONCURRENCY, wait_for_restart
from promptflow_icl.lm.responses import (
    Forbidden,
    Garbled,
    Rejected,
    error_message,
    parse_object,
    read_bytes,
    read_json,
)

T = TypeVar("T")
Body = Mapping[str, Any] | None

TIMEOUT = 300.0
ATTEMPTS = 5
# The first pause between attempts, in seconds. Each later one is twice as long.
FIRST_PAUSE = 0.25
_FIRST_CONNECT_SECONDS = 3.0
# Connections beyond the slots, for requests that need no model, such as counting tokens.
_SPARE_CONNECTIONS = 32
# The transport lets some of aiohttp's errors through, as for a reply that is not HTTP.
TRANSPORT_ERRORS = (httpx.HTTPError, aiohttp.ClientError)


class Endpoint:
    """One server. Its coroutines run on the shared loop."""

    def __init__(
        self,
        address: Address,
        timeout: float = TIMEOUT,
        concurrency: int = CONCURRENCY,
        may_restart: bool = True,
    ) -> None:
        self.address, self.url = address, address.url
        self._headers = httpx.Headers(address.headers)
        self._timeout, self._concurrency, self._may_restart = timeout, concurrency, may_restart
        self._urls: dict[str, httpx.URL] = {}
        self._last_success = -math.inf
        # When the latest requests to the model were sent, and when they were answered.
        self._answered: deque[tuple[float, float]] = deque(maxlen=concurrency)
        # Whether the server has stopped listening, and has not yet come back.
        self._gone = False
        self._closed = False
        self._process: int | None = None

    async def json(self, path: str, body: Body = None, *, queue: bool = False) -> dict[str, Any]:
        """POST `body`, or GET without one, and give the JSON object that comes back."""
        return await self.request(path, body, read_json, queue=queue)

    async def optional(self, path: str, body: Body = None) -> dict[str, Any]:
        """As `json`, but empty if the route is missing, forbidden by a gateway, or a web page."""
        try:
            return parse_object(await self.request(path, body, read_bytes, queue=False))
        except (Rejected, Forbidden, Garbled):
            return {}

    async def request(
        self, path: str, body: Body, read: Callable[[httpx.Response], Awaitable[T]], *, queue: bool
    ) -> T:
        """What `read` makes of the reply. With `queue`, the request first waits for a free slot."""
        self._check_open()
        if self._process != os.getpid():
            self._open()
        asked = time.monotonic()
        async with self._slots if queue else contextlib.nullcontext():
            # Waiting behind calls that succeed is free, or a long map would time out its own
            # rows. Waiting behind a hung server counts, so the whole queue ends on time.
            sent, since = time.monotonic(), max(asked, self._last_success)
            deadline = _Deadline(self, sent, since, since + self._timeout - sent)
            try:
                async with deadline.timeout:
                    result = await self._with_retries(path, body, read)
            except TimeoutError:
                if not deadline.timeout.expired():
                    raise
                problem = f"timed out: no full reply within the deadline of {self._timeout:g} s"
                advice = "If it is only slow, raise timeout= or --timeout"
                raise self._failure("", f"{problem}. {advice}") from None
            finally:
                deadline.timer.cancel()
            self._last_success = time.monotonic()
            if queue:
                self._answered.append((sent, self._last_success))
            return result

    def close(self) -> None:
        self._closed = True
        if self._process == os.getpid():
            self._release()

    def _check_open(self) -> None:
        if self._closed:
            raise LMUnavailable(f"The connection to {self.url} was closed. Connect again.")

    def _open(self) -> None:
        """Once in each process: a forked child leaves its parent's connections alone."""
        self._process = os.getpid()
        self._slots = asyncio.Semaphore(self._concurrency)
        most = self._concurrency + _SPARE_CONNECTIONS
        limits = httpx.Limits(max_connections=most, keepalive_expiry=4)
        # Loading certificates is slow, and only TLS uses them.
        self._transport = AiohttpTransport(self.url.startswith("https"), limits=limits)
        # The caller's context holds its model, and so would keep this endpoint alive.
        holder = contextvars.Context().run(loop.spawn, _hold(self._transport))
        self._release = weakref.finalize(self, holder.cancel)
        self._release.atexit = False  # The loop cancels all its tasks then.

    def seconds_left(self, sent: float, since: float) -> float:
        """A request's time starts anew when the server answers one that was queued ahead of it."""
        # Requests that are sent together arrive in any order.
        latest = sent + min(1.0, self._timeout / 4)
        ahead = (end for start, end in self._answered if start <= latest)
        return max(since, *ahead, -math.inf) + self._timeout - time.monotonic()

    async def _with_retries(
        self, path: str, body: Body, read: Callable[[httpx.Response], Awaitable[T]]
    ) -> T:
        give_up = time.monotonic() + self._timeout
        failures = 0
        while True:
            asked_pause, status = 0.0, 0
            try:
                async with contextlib.aclosing(await self._send(path, body)) as response:
                    # llama.cpp listens again at once, and answers 503 until its model is loaded.
                    self._gone &= response.status_code == 503
                    if response.is_success:
                        return await read(response)
                    status, reason = response.status_code, await self._reason(response)
                    problem = f"answered {status}: {reason}"
                    if status == 501 or (status < 500 and status not in (408, 429)):
                        raise self._refusal(f"{self.url}{path} {problem}.", status, reason)
                    asked_pause = _retry_after(response.headers.get("retry-after", ""))
                    if self._gone:
                        asked_pause = asked_pause or self._pause_for_restart(problem)
            except (*TRANSPORT_ERRORS, Garbled) as error:
                cause = re.sub(r" ssl:<.*?>", "", self.address.redact(str(error)))[:500].rstrip(".")
                problem = f"failed: {cause or type(error).__name__}"
                if _never_connected(error):
                    asked_pause = self._pause_for_restart(cause)
            # A server that names a time is busy, not broken, so it has until the deadline.
            failures += not asked_pause
            pause = asked_pause + FIRST_PAUSE * 2 ** max(failures - 1, 0) * random.uniform(0.5, 1)
            if failures == ATTEMPTS:
                raise self._failure(path, f"{problem} ({failures} attempts)", status)
            if time.monotonic() + pause > give_up:
                late = f"a retry in {pause:.1f} s would pass the deadline of {self._timeout:g} s"
                raise self._failure(path, f"{problem} ({late})", status)
            await asyncio.sleep(pause)

    async def _send(self, path: str, body: Body) -> httpx.Response:
        self._check_open()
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

    def _pause_for_restart(self, cause: str) -> float:
        """The seconds to wait for a server that has gone, without counting a failure."""
        if self._last_success < 0:
            raise self._failure("", f"cannot be reached: {cause}") from None
        was_gone, self._gone = self._gone, True
        if not (self._may_restart and wait_for_restart.get()):
            return 0.0
        if not was_gone:
            waiting = f"Waiting up to {self._timeout:g} s for it to come back."
            warnings.warn(f"{self.url} has stopped answering. {waiting}", stacklevel=1)
        return 4 * FIRST_PAUSE

    async def _reason(self, response: httpx.Response) -> str:
        redact = self.address.redact
        message = error_message(redact((await read_bytes(response)).decode(errors="replace")))
        return " ".join(redact(message).split())[:500].rstrip(".") or "(no message)"

    def _refusal(self, message: str, status: int, reason: str) -> LMError:
        if status in (401, 403):
            return Forbidden(f"{message} Give the server's key in api_key= or ICL_API_KEY.")
        error = Rejected(message)
        error.status, error.reason = status, reason
        return error

    def _failure(self, path: str, problem: str, status: int = 0) -> LMError:
        message = f"{self.url}{path} {problem}."
        if self._last_success >= 0 and not self._gone:
            return LMError(message)
        if status == 503:
            return LMUnavailable(f"{message} If it is still starting, try again in a moment.")
        return LMUnavailable(
            f"{message} Check the address, or start a server: `vllm serve MODEL`, `ollama serve` "
            "or `llama-server -m FILE`. The spec vllm:MODEL starts one, and hf:MODEL needs none."
        )


class _Deadline:
    """Ends `timeout` once the endpoint has no time left for the request."""

    def __init__(self, endpoint: Endpoint, sent: float, since: float, seconds: float) -> None:
        self._endpoint, self._sent, self._since = endpoint, sent, since
        self.timeout = asyncio.timeout(None)
        self.timer = asyncio.get_running_loop().call_later(seconds, self._check)

    def _check(self) -> None:
        if (left := self._endpoint.seconds_left(self._sent, self._since)) > 0:
            self.timer = asyncio.get_running_loop().call_later(left, self._check)
        else:
            self.timeout.reschedule(0)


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
