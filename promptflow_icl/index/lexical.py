"""From text to the terms that BM25 matches."""

import re
import unicodedata

from promptflow_icl.errors import needs_extra
from promptflow_icl.names import VOWEL_MARKS
from promptflow_icl.plain import encodable

with needs_extra("An index"):
    from tantivy import Filter, TextAnalyzerBuilder, Tokenizer


def _folding() -> TextAnalyzerBuilder:
    builder = TextAnalyzerBuilder(Tokenizer.simple()).filter(Filter.remove_long(200))
    return builder.filter(Filter.lowercase()).filter(Filter.ascii_fold())


def _stemming(builder: TextAnalyzerBuilder) -> TextAnalyzerBuilder:
    # Each stemmer leaves the other's alphabet alone.
    return builder.filter(Filter.stemmer("english")).filter(Filter.stemmer("russian"))


_WORDS, _TERMS = _folding().build(), _stemming(_folding()).build()
_STEM = _stemming(TextAnalyzerBuilder(Tokenizer.raw())).build()
STOP_WORDS = frozenset(
    _TERMS.analyze(
        "a an and are as at be but by for if in into is it no not of on or such that the their "
        "then there these they this to was will with"
    )
)
# The breve of й stays: it makes another letter, which the Russian stemmer needs.
_ACCENTS = re.compile(f"(?<!и)[\u0300-\u036f]|(?<=и)[\u0300\u0301]|[\u00ad{VOWEL_MARKS}]")
# Thai, Lao, Khmer, kana, Han and Hangul, in which spaces do not mark off words.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0002ffff]+"
)
_COMPOUND = re.compile(r"\b[^\W_]++(?:(?:[_/][^\W_]++)+|\+\+|#(?!\w))")
_JOINED = str.maketrans({"_": "", "/": "", "+": "plus", "#": "sharp"})
_DOTTED_NUMBER = re.compile(r"\d(?<!\d\d)\d*+(?:\.\d++)++")


def terms(text: str) -> list[str]:
    """The terms of a text, in order."""
    return _TERMS.analyze(_spaced(text))


def unstemmed(text: str) -> list[str]:
    """The terms of a text, before `stem`."""
    return _WORDS.analyze(_spaced(text))


def stem(word: str) -> str:
    return "".join(_STEM.analyze(word))


def dotted_numbers(text: str) -> list[str]:
    """Versions, section numbers, addresses and decimals, in order."""
    return _DOTTED_NUMBER.findall(text)


def _spaced(text: str) -> str:
    """The text with every term set off by spaces or punctuation."""
    if not text.isascii():
        bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", encodable(text)).casefold())
        text = _UNSPACED.sub(_characters_and_pairs, unicodedata.normalize("NFC", bare))
    text = _DOTTED_NUMBER.sub(_number_terms, text)
    if any(map(text.__contains__, "_/+#")):
        # HTTP/2 is found by its parts, and better still as a whole.
        text = _COMPOUND.sub(lambda found: f"{found[0]} {found[0].translate(_JOINED)} ", text)
    return text


def _number_terms(found: re.Match[str]) -> str:
    """1.4.2 is found as 1, as 1.4 and whole, and not by 4 or 2. A date is found by its year too."""
    first, *rest = parts = found[0].split(".")
    wholes = dict.fromkeys(["dot".join(parts[:2]), "dot".join(parts)])
    return f" {' '.join([first, *(part for part in rest if len(part) > 2), *wholes])} "


def _characters_and_pairs(found: re.Match[str]) -> str:
    run = found[0]
    pairs = (run[at : at + 2] for at in range(len(run) - 1))
    return f" {' '.join(run)} {' '.join(pairs)} "
