"""The words by which a name is recognised in running text."""

import re
import unicodedata

# Hebrew's points and Arabic's vowel marks and stretching, which writers mostly leave out.
VOWEL_MARKS = "\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0640\u064b-\u065f\u0670"
_KANA_AND_HAN = "\u3040-\u30ff\u3400-\u9fff"  # In a name, each character counts as a word.
_NAME_WORD = re.compile(rf"[{_KANA_AND_HAN}]|[^\W_{_KANA_AND_HAN}]+")
_NAME_ACCENTS = re.compile(f"[\u0300-\u036f{VOWEL_MARKS}]")
_QUALIFIER = re.compile(r"(?<=\S)\s\([^()]*\)\s*$")


def words(text: str) -> list[str]:
    """The text's words without accents, in their own letter case."""
    return _NAME_WORD.findall(_NAME_ACCENTS.sub("", unicodedata.normalize("NFKD", text)))


def title_key(title: str) -> str:
    """A title as running text would give it: "Alien (film)" is "alien". Empty for no title."""
    return " ".join(words(_QUALIFIER.sub("", title))).casefold()
