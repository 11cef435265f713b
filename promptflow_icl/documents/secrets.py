"""Files that plainly hold secrets. Text about secrets, and placeholders for them, are fine."""

import re
from typing import Any

from promptflow_icl.errors import DataError
from promptflow_icl.tabular.records import column_key

# Only files of data: credentials.md is a page of a manual.
_FILE_NAME = re.compile(
    r"(?:.*[\W_])?"
    r"(?:credentials|secrets?|passwords|(?:api|access|private)[\W_]?keys?|service[\W_]?account"
    r"|(?:recovery|backup)[\W_]?codes)[\W_\d]*\.(?:json|txt|csv|tsv|xlsx?)"
    r"|(?:client_secret.*|token)\.json|(?:token|password)\.txt",
    re.IGNORECASE,
)
_FIELDS = {
    *("password", "passwd", "loginpassword", "clientsecret", "privatekey", "secretkey", "apikey"),
    *("secretaccesskey", "awssecretaccesskey", "accesstoken", "refreshtoken", "authtoken"),
}
# Each starts with a literal, which `re` finds fast.
_KEYS = {
    "a private key": r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----(?s:.){0,200}?[\w+/]{60}",
    "an AWS access key": r"AKIA[A-Z2-7]{16}\b",
    "a GitHub token": r"g(?:h[pousr]_[A-Za-z\d]{36}|ithub_pat_\w{82})\b",
    "a Slack token": r"xox[abp]-\d{8,14}-[\w-]{20,100}",
    "a Hugging Face token": r"hf_[A-Za-z]{34}\b",
    "an API key": r"sk(?:_live_[A-Za-z\d]{24,200}|-(?:proj|ant)-[\w-]{60,200})",
}
_KEY_PATTERNS = {kind: re.compile(pattern) for kind, pattern in _KEYS.items()}
_PLACEHOLDER = re.compile(r"(?i)example|your|xxxx|0000|\*\*\*|123456789|abcdefg|^[<${]")


def is_named_as_secret(name: str) -> bool:
    return bool(_FILE_NAME.fullmatch(name))


def refuse_secret_text(text: str) -> None:
    for kind, pattern in _KEY_PATTERNS.items():
        if any(not _PLACEHOLDER.search(key[0]) for key in pattern.finditer(text)):
            raise DataError(f"it holds a secret: {kind}. Take that out to index the rest.")


def refuse_secret_fields(value: Any) -> None:
    """Refuse a record with a filled field such as `password`, at any depth."""
    for name, item in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(item, dict | list):
            refuse_secret_fields(item)
        elif isinstance(name, str) and column_key(name).replace("_", "") in _FIELDS:
            # A word or a sentence is a label or a description, as in a table of translations.
            could_be_one = re.fullmatch(r"\S{6,}", text := str(item)) and re.search(r"\d", text)
            if (could_be_one or re.fullmatch(r"[!-~]{20,}", text)) and not _PLACEHOLDER.search(
                text
            ):
                raise DataError(
                    f"it holds secrets, under {name!r}. Take them out to index the rest."
                )
