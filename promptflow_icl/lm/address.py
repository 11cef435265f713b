"""A server's address and credentials, as a user gives them."""

import base64
import contextlib
import ipaddress
import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from urllib.parse import quote

import httpx

from promptflow_icl.errors import DefinitionError

_ROUTE = re.compile(r"/(models|embeddings|(chat/)?completions)$")
_CREDENTIAL_HEADER = re.compile("auth|key|token|secret|cookie|pass", re.IGNORECASE)
_OWN_HEADERS = {
    "content-type": "application/json",
    "accept-encoding": "identity",
    "user-agent": "promptflow_icl",
}


@dataclass(frozen=True, repr=False)
class Address:
    # Without any password, and without /v1.
    url: str
    # What may stand between `url` and an OpenAI route such as /models, the likeliest first.
    api_paths: tuple[str, ...]
    is_local: bool
    headers: Mapping[str, str]
    # Each spelling of what no error may show, longest first.
    secrets: tuple[str, ...]
    # Those of them that no reply may show either.
    keys: tuple[str, ...]

    def redact(self, text: str) -> str:
        for secret in self.secrets:
            text = text.replace(secret, "***")
        return text


def parse_address(
    url: str, api_key: str | None = None, headers: Mapping[str, str] | None = None
) -> Address:
    parsed = _parse_url(url)
    given = str(parsed.copy_with(username=None, password=None)).rstrip("/")
    base = _ROUTE.sub("", given) if parsed.path.strip("/") else given
    api_paths: tuple[str, ...] = ("/v1",)
    if parsed.path.strip("/") and not base.endswith("/v1"):
        # It is either a proxy's prefix, or a host's whole base path, such as /v1beta/openai.
        is_whole = base != given or re.search(r"/v\d", parsed.path)
        api_paths = ("", "/v1") if is_whole else ("/v1", "")

    extra = {name.lower(): value.strip() for name, value in (headers or {}).items()}
    authorization, keys = _authorization(parsed, api_key)
    keys += [value.split()[-1] for name, value in extra.items() if _is_credential(name, value)]
    # A key like "EMPTY" is also a word that a right answer may hold.
    unlike_words = (key for key in keys if len(key) > 7 and not key.isalpha())
    return Address(
        base.removesuffix("/v1"),
        api_paths,
        _is_loopback(parsed.host),
        _OWN_HEADERS | authorization | extra,
        _spellings([*keys, *(value for value in extra.values() if len(value) > 7)]),
        _spellings(unlike_words),
    )


def split_model(spec: str, model: str | None = None) -> tuple[str, str | None]:
    """What stands before any #MODEL, and the model that either this or `model` names."""
    before, _, named = spec.partition("#")
    # Else the start of such a password would be taken for a port, and its end shown as a name.
    if re.search(r"@[\w.-]+(:\d+|/|$)", named) and re.search(r"//[^/@]*:[^/@]*$", before):
        raise DefinitionError("Write a password's # as %23. Give a name with an @ in model=.")
    if named.strip() and model not in (None, named.strip()):
        raise DefinitionError("Name the model after the # or in model=, not both.")
    return before, named.strip() or model


def _parse_url(url: str) -> httpx.URL:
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


def _authorization(url: httpx.URL, api_key: str | None) -> tuple[dict[str, str], list[str]]:
    """The header, if any, and the secrets in it."""
    if url.userinfo and api_key:
        raise DefinitionError("Give a password in the address or an api_key, not both.")
    if url.userinfo:
        token = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        return {"authorization": f"Basic {token}"}, [token, url.password or url.username]
    if key := (api_key or os.environ.get("ICL_API_KEY", "")).strip():
        if not (key.isascii() and key.isprintable()):
            raise DefinitionError("The API key holds a line break or a character outside ASCII.")
        return {"authorization": f"Bearer {key}"}, [key]
    return {}, []


def _is_credential(name: str, value: str) -> bool:
    return bool(value and _CREDENTIAL_HEADER.search(name))


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _spellings(secrets: Iterable[str]) -> tuple[str, ...]:
    forms = {form for s in secrets for form in (s, quote(s, safe=""), json.dumps(s)[1:-1]) if form}
    return tuple(sorted(forms, key=len, reverse=True))
