"""What every request passes first: who may ask, how much they may send, and whether they left."""

import asyncio
import hmac
from collections.abc import Collection
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import urlsplit

from pydantic_core import from_json
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from promptflow_icl.core.cancel import Canceller
from promptflow_icl.core.scope import within
from promptflow_icl.serving.failures import Failure, reported

MAX_BODY = 1_000_000
UPLOAD_SECONDS = 10.0
_LINGER_SECONDS = 1.0
# These hold nothing from the documents, and a browser or a monitor fetches them without a key.
_PUBLIC = {"", "docs", "health", "openapi.json", "static"}
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cache-control": "no-store",
}


class Guard:
    """ASGI middleware. It also turns any error below it into a reply."""

    def __init__(self, app: ASGIApp, key: str | None, hosts: Collection[str]) -> None:
        self._app, self._key, self._hosts = app, key, hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started = False

        async def reply(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            self._admit(scope, headers := Headers(scope=scope))
            body = await _read_body(headers, receive)
        except Failure as failure:
            return await _turn_away(failure, receive, reply)
        try:
            if body:
                _check_json(headers, body)
            if body is not None:
                await self._while_connected(scope, body, receive, reply)
        except asyncio.CancelledError:
            if not started:
                stopping = Failure(503, "stopping", "The server is stopping. Ask again later.")
                await stopping.response()(scope, receive, reply)
            raise
        except Exception as error:
            response = reported(error).response()
            if not started:
                await response(scope, receive, reply)

    def _admit(self, scope: Scope, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        name, (local, _) = host_name(host), scope.get("server") or ("", None)
        if not self._key and _address(local) and not is_loopback(local):
            raise Failure(403, "key_needed", "Without a key, this server answers on loopback only.")
        # Another site can point its own name at this machine, but it cannot pose as an address.
        if not (is_loopback(name) or name in self._hosts or (self._key and _address(name))):
            advice = "Serve with --allow-host NAME, or hosts=[NAME]."
            raise Failure(403, "unknown_host", f"This server does not go by that name. {advice}")
        # A proxy may rewrite Host, so an origin with one of the server's names is its own too.
        if origin and origin.partition("://")[2] != host and host_name(origin) not in self._hosts:
            advice = "If it is this server behind a proxy, serve with --allow-host NAME."
            raise Failure(403, "foreign_origin", f"The calling page is of another site. {advice}")
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if self._key and path.removeprefix("/").partition("/")[0] not in _PUBLIC:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = hmac.compare_digest(given.strip().encode(), self._key.encode())
            if not (matches and scheme.lower() == "bearer"):
                advice = "Send the header 'Authorization: Bearer KEY'."
                raise Failure(401, "invalid_api_key", f"The key is missing or wrong. {advice}")

    async def _while_connected(
        self, scope: Scope, body: bytes, receive: Receive, send: Send
    ) -> None:
        """Run the app. When the client leaves or the server stops, cancel its model calls."""
        again: asyncio.Queue[Message] = asyncio.Queue()
        again.put_nowait({"type": "http.request", "body": body})
        with within(canceller=(canceller := Canceller())):
            work = asyncio.ensure_future(self._app(scope, again.get, send))
        left = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, left], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in (work, left, canceller):
                each.cancel()
        if work.done():
            work.result()


async def _read_body(headers: Headers, receive: Receive) -> bytes | None:
    """The whole body, within the limits of size and time. None if the client left."""
    too_large = Failure(413, "body_too_large", f"The body is over {MAX_BODY:,} bytes, the limit.")
    if (declared := headers.get("content-length", "")).isdecimal() and int(declared) > MAX_BODY:
        raise too_large
    body, more = bytearray(), True
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            while more:
                if (message := await receive())["type"] == "http.disconnect":
                    return None
                body += message.get("body", b"")
                more = message.get("more_body", False)
                if len(body) > MAX_BODY:
                    raise too_large
    except TimeoutError:
        raise Failure(408, "slow_upload", f"The body took over {UPLOAD_SECONDS:g} s.") from None
    return bytes(body)


def _check_json(headers: Headers, body: bytes) -> None:
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Failure(415, "not_json", "Send JSON, with 'Content-Type: application/json'.")
    try:
        # Unlike FastAPI's parser, this one refuses deep nesting, NaN and broken surrogates.
        from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise Failure(400, "invalid_json", f"The body is not usable JSON: {error}.") from None


async def _turn_away(failure: Failure, receive: Receive, send: Send) -> None:
    """Reply at once and hang up, or an endless upload would be read for ever."""
    response = failure.response()
    response.headers["connection"] = "close"
    start = {"status": failure.status, "headers": response.raw_headers}
    await send({"type": "http.response.start", **start})
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    # Closing a socket with unread data resets it, and the client would lose the reply.
    with suppress(TimeoutError):
        async with asyncio.timeout(_LINGER_SECONDS):
            while (await receive()).get("more_body"):
                pass
    await send({"type": "http.response.body"})


def host_name(text: str) -> str:
    """The bare name in a Host header or a URL; empty if there is none."""
    with suppress(ValueError):
        return urlsplit(text if "://" in text else f"//{text}").hostname or ""
    return ""


def is_loopback(name: str) -> bool:
    return address.is_loopback if (address := _address(name)) else name.lower() == "localhost"


def _address(name: str) -> IPv4Address | IPv6Address | None:
    with suppress(ValueError):
        return getattr(address := ip_address(name), "ipv4_mapped", None) or address
    return None
