"""JSON over HTTP to one server: its key, retries, deadlines and limit on requests in flight."""

import asyncio
import atexit
import base64
import contextlib
import json
import math
import os
import random
import re
import time
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from promptflow_icl.errors import ContextOverflow, DefinitionError, LMError, LMUnavailable
from promptflow_icl.lm import loop

T = TypeVar("T")

TIMEOUT = 300.0
CONCURRENCY = 64
_ATTEMPTS = 5
_FIRST_PAUSE = 0.25
_FIRST_CONNECT_SECONDS = 3.0
_OVERFLOW = re.compile(
    r"maximum (context|model) length|context[ _](length|size|window)|max_tokens must be at least 1",
    re.IGNORECASE,
)

_clients: set[httpx.AsyncClient] = set()


class Rejected(LMError):
    """The server refused the request, and would refuse it again."""

    status = 400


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
    ) -> None:
        address = _parse(url)
        bare = str(address.copy_with(username=None, password=None)).rstrip("/")
        self.url = re.sub(r"/v1(/models|/embeddings|(/chat)?/completions)?$", "", bare)
        self._headers, self.secrets = _credentials(address, api_key)
        self._timeout = timeout
        self._slots = asyncio.Semaphore(concurrency)
        self._client: httpx.AsyncClient | None = None
        self._urls: dict[str, httpx.URL] = {}
        self._last_success = -math.inf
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
                    if response.is_success:
                        result = await read(response)
                        self._last_success = time.monotonic()
                        return result
                    status = response.status_code
                    problem = f"answered {status}: {self._message(await response.aread())}"
                    if status < 500 and status not in (408, 429):
                        raise self._refusal(path, status, problem)
                    asked_pause = _retry_after(response.headers.get("retry-after", ""))
            # The transport lets some of aiohttp's errors through, as for a reply that is not HTTP.
            except (httpx.HTTPError, aiohttp.ClientError, Garbled) as error:
                cause = re.sub(r" ssl:<.*?>", "", self.redact(str(error)))[:500].rstrip(".")
                problem = f"failed: {cause or type(error).__name__}"
                if self._last_success < 0 and _never_connected(error):
                    raise self._failure("", f"cannot be reached: {cause}") from None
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
        if self._client is not None:
            loop.run(_close(self._client))

    async def _send(self, path: str, body: Mapping[str, Any] | None) -> httpx.Response:
        if self._closed:
            raise LMUnavailable(f"The connection to {self.url} was closed. Connect again.")
        if self._client is None:
            # The slots are the only limit. Loading certificates is slow, and only TLS uses them.
            transport = AiohttpTransport(
                verify=self.url.startswith("https"),
                limits=httpx.Limits(max_connections=None, keepalive_expiry=4),
            )
            self._client = httpx.AsyncClient(transport=transport, timeout=None)
            _clients.add(self._client)
            weakref.finalize(self, _close_soon, self._client).atexit = False
        if path not in self._urls:
            self._urls[path] = httpx.URL(self.url + path)
        connect = _FIRST_CONNECT_SECONDS if self._last_success < 0 else None
        request = httpx.Request(
            "GET" if body is None else "POST",
            self._urls[path],
            headers=self._headers,
            content=None if body is None else json.dumps(body).encode(),
            extensions={"timeout": {"connect": connect}},
        )
        return await self._client.send(request, stream=True)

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
            return LMUnavailable(f"{message} Give the server's key in api_key= or ICL_API_KEY.")
        if status == 413 or _OVERFLOW.search(problem):
            return ContextOverflow(message)
        error = Rejected(message)
        error.status = status
        return error

    def _failure(self, path: str, problem: str) -> LMError:
        message = f"{self.url}{path} {problem}."
        if self._last_success >= 0:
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


def _parse(url: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        address = httpx.URL(url)
        plain = not (address.query or address.fragment or "@" in address.path)
        host = re.fullmatch(r"[\w.:-]+", address.host) and (address.port or 0) < 2**16
        if address.scheme in ("http", "https") and host and plain:
            return address
    # The address is not repeated: a broken one can hold a key anywhere.
    raise DefinitionError(
        "The server's address is not valid. It looks like http://host:8000, with no query; "
        "a key goes in api_key= or ICL_API_KEY."
    )


def _credentials(address: httpx.URL, api_key: str | None) -> tuple[dict[str, str], list[str]]:
    """The headers of every request, and each spelling of the secret in them, longest first."""
    headers = {"content-type": "application/json", "user-agent": "promptflow_icl"}
    if address.userinfo and api_key:
        raise DefinitionError("Give a password in the address or an api_key, not both.")
    if address.userinfo:
        token = base64.b64encode(f"{address.username}:{address.password}".encode()).decode()
        headers["authorization"] = f"Basic {token}"
        secrets = [token, address.password or address.username]
    elif key := (api_key or os.environ.get("ICL_API_KEY", "")).strip():
        if not (key.isascii() and key.isprintable()):
            raise DefinitionError("The API key holds a line break or a character outside ASCII.")
        headers["authorization"] = f"Bearer {key}"
        secrets = [key]
    else:
        secrets = []
    forms = {form for s in secrets for form in (s, quote(s, safe=""), json.dumps(s)[1:-1]) if form}
    return headers, sorted(forms, key=len, reverse=True)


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


async def _close(client: httpx.AsyncClient) -> None:
    await client.aclose()
    _clients.discard(client)


def _close_soon(client: httpx.AsyncClient) -> None:
    if client in _clients:
        loop.spawn(_close(client))


@atexit.register
def _close_all() -> None:
    for client in list(_clients):
        with contextlib.suppress(TimeoutError):
            loop.spawn(_close(client)).result(timeout=0.5)
