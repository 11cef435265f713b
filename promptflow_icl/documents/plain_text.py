"""Text files."""

from promptflow_icl.documents.outline import Outline, Section
from promptflow_icl.errors import DataError


def read(content: bytes) -> Outline:
    return Outline([Section(text=decode(content).strip("\n"))])


def decode(content: bytes) -> str:
    """The text, with one kind of line end and no spaces before it."""
    text = content.decode("utf-8-sig")
    if text.count("\0") > len(text) / 10:
        raise DataError("not UTF-8 text: it is full of zero bytes. Save it as UTF-8.")
    return "\n".join(line.rstrip() for line in text.replace("\0", " ").splitlines())
