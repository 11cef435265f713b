"""E-mail: one message (.eml) or many (.mbox), with the documents that are attached."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import replace
from email import message_from_bytes, policy
from email.message import EmailMessage
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

from w3lib.encoding import resolve_encoding

from promptflow_icl.documents import html, plain_text
from promptflow_icl.documents.outline import MAX_HEADING, Outline, Section
from promptflow_icl.documents.secrets import refuse_secret_fields
from promptflow_icl.documents.sources import format_of, refusal_by_name
from promptflow_icl.documents.whole_files import MAX_MEGABYTES, read_outline
from promptflow_icl.errors import DataError

_HEADERS = ("From", "To", "Cc", "Date")
_MBOX_LINE = re.compile(rb"(?:\A|(?<=[\r\n]))From \S+ +\w{3} \w{3} [ \d]?\d [^\r\n]*\r?\n?")


def read(content: bytes) -> Outline:
    content, outline = content.removeprefix(BOM_UTF8), Outline([])
    is_mailbox = _MBOX_LINE.match(content)
    sources = _MBOX_LINE.split(content)[1:] if is_mailbox else [content]
    for number, source in enumerate(sources, 1):
        unescaped = source.replace(b"\n>From ", b"\nFrom ") if is_mailbox else source
        message = message_from_bytes(unescaped, policy=policy.default)
        try:
            _add_message(outline, message, level=1)
        except DataError as error:
            outline.unread.append(f"message {number}: {error}" if len(sources) > 1 else str(error))
        else:
            if len(sources) == 1:
                outline.metadata = {key.lower(): value for key, value in _headers(message).items()}
    return outline


def _headers(message: EmailMessage) -> dict[str, str]:
    return {name: str(message[name]) for name in _HEADERS if message[name]}


def _add_message(outline: Outline, message: EmailMessage, level: int) -> None:
    if not any(name in message for name in ("Subject", *_HEADERS)):
        raise DataError("damaged, or not an e-mail: it has no sender, date or subject.")
    body, attached = list[Section](), []
    for part in _shown_parts(message):
        is_text = part.get_content_type() in ("text/plain", "text/html")
        if is_text and not part.is_attachment() and not part.get_filename():
            body += _text_sections(part)
        else:
            attached.append(part)
    first, *rest = body or [Section()]
    # The sender and the date stay in one passage with what they introduce.
    opening = "".join(f"{name}: {value}\n" for name, value in _headers(message).items())
    shift = len(opening := opening and f"{opening}\n")
    outline.sections += [
        Section(
            text=(opening + first.text).rstrip(),
            heading=" ".join(str(message["Subject"] or "").split())[:MAX_HEADING],
            level=level,
            blocks=[offset + shift for offset in first.blocks],
            code=[(start + shift, end + shift) for start, end in first.code],
        ),
        *_below(level, rest),
    ]
    for part in attached:
        _add_attachment(outline, part, level + 1)


def _shown_parts(part: Any) -> Iterator[EmailMessage]:
    """Of alternatives only the one that a mail program shows, as the others may be stubs."""
    if part.get_content_maintype() != "multipart":
        yield part
        return
    if not (parts := list(part.iter_parts())) or part.defects:
        raise DataError("cut short or damaged: the parts of a message do not end as they should.")
    if part.get_content_subtype() == "alternative":
        readable = [p for p in parts if p.get_body(("related", "html", "plain")) is not None]
        parts = readable[-1:] or parts
    for inner in parts:
        yield from _shown_parts(inner)


def _text_sections(part: Any) -> list[Section]:
    charset = part.get_content_charset("utf-8")
    try:
        text = part.get_payload(decode=True).decode(resolve_encoding(charset) or charset)
    except (UnicodeError, LookupError) as error:
        raise DataError(f"damaged: its text is not {charset}, as it says it is.") from error
    if part.get_content_subtype() == "html":
        return html.sections(html.parse(f"{text}<br>"))
    if part.get_param("format") == "flowed":  # A space at the end of a line marks a wrap.
        text = re.sub(
            r"(?<!^--) \r?\n", "" if part.get_param("delsp") == "yes" else " ", text, flags=re.M
        )
    return plain_text.read(text.encode()).sections


def _add_attachment(outline: Outline, part: Any, level: int) -> None:
    if part.get_content_type() == "message/rfc822":
        _add_message(outline, part.get_content(), level)
        return
    name = PurePosixPath(part.get_filename() or part.get_content_type().replace("/", "."))
    is_logo = part.get_content_maintype() == "image" and not part.is_attachment()
    if is_logo or part.get_content_type().endswith("-signature"):
        return
    try:
        content, kind = part.get_payload(decode=True) or b"", format_of(name)
        if reason := refusal_by_name(name):
            raise DataError(reason)
        if kind not in MAX_MEGABYTES:
            raise DataError("a file of data. Save it beside the message.")
        attached = _read_attached(content, kind)
        refuse_secret_fields([record for _, record in attached.records])
    except DataError as error:
        outline.unread.append(f"attachment {name}: {error}")
        return
    outline.sections += [Section(heading=str(name), level=level), *_below(level, attached.sections)]
    outline.records += attached.records
    outline.unread += (f"attachment {name}: {problem}" for problem in attached.unread)


def _read_attached(content: bytes, kind: str) -> Outline:
    """As a file of its own, so that it has its own limits and its damage costs no other part."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "attachment")).write_bytes(content)
        try:
            return read_outline(path, kind)
        except DataError as error:
            raise DataError(str(error).removeprefix(f"{path} is ")) from error


def _below(level: int, sections: list[Section]) -> list[Section]:
    return [
        replace(section, level=section.level + level + 1)
        if section.heading or section.level
        else section
        for section in sections
    ]
