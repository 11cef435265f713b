"""The package's one sentence splitter."""

import re
from itertools import pairwise
from typing import TypeAlias

from promptflow_icl.errors import needs_extra
from promptflow_icl.plain import SURROGATE

with needs_extra("Splitting sentences"):
    from sentencex import get_sentence_boundaries

Span: TypeAlias = tuple[int, int]

# Lines that stand alone, with or without a full stop: a table's row, a list's item, a record's
# field. Any other line end may be a wrap in mid-sentence.
_OWN_LINE = re.compile(r"^.* \| .*\n?|^(?=[ \t]*+(?:[-*•] |\d++[.)] |[\w ]{1,40}: ))|\n\s*\n", re.M)
# sentencex also cuts inside `os.Path` and after "Wham!" in "Wham! is a band".
_SENTENCE_START = re.compile(r"(?<=\s)(?![a-z])|(?<![\x00-\x7f])(?<![^\W\d])")


def sentence_spans(text: str) -> list[Span]:
    """The start and end of each sentence, without the white space around it."""
    encodable = SURROGATE.sub("?", text)
    lines = (offset for line in _OWN_LINE.finditer(text) for offset in line.span())
    cuts = {0, len(text), *lines}
    for start, end in pairwise(sorted(cuts)):
        for sentence in get_sentence_boundaries("en", encodable[start:end]):
            cut = start + sentence["end_index"]
            is_item_number = cut < start + 12 and text[start:cut].strip(". \t").isdigit()
            if _SENTENCE_START.match(text, cut) and not is_item_number:
                cuts.add(cut)
    parts = ((start, text[start:end]) for start, end in pairwise(sorted(cuts)))
    return [
        (start + len(part) - len(part.lstrip()), start + len(part.rstrip()))
        for start, part in parts
        if part.strip()
    ]


def sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in sentence_spans(text)]
