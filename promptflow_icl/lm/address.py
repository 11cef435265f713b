"""A server's address and key, as a user gives them."""

import base64
import contextlib
import json
import os
import re
from urllib.parse import quote

import httpx

from promptflow_icl.errors import DefinitionError


def parse_address(url: str) -> httpx.URL:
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


def credentials(address: httpx.URL, api_key: str | None) -> tuple[dict[str, str], list[str]]:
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
