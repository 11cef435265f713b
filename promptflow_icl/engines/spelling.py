"""For vocabularies with gaps, like flan-t5's: spell a prompt for it, and its answer back."""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from promptflow_icl.errors import LMError
from promptflow_icl.types import Request

_UNKNOWN = "<unk>"
_GAP = "\ufffd"
# Look-alikes that Unicode does not decompose into a plain letter or sign.
_NEAREST = {
    **dict(zip("øØłŁđĐðÐıħĦ{}`~\\ʻʼʿ′‐‑−‹›", "oOlLdDdDihH()'-/''''---''", strict=True)),
    "æ": "ae",
    "Æ": "Ae",
    "œ": "oe",
    "Œ": "Oe",
    "þ": "th",
    "Þ": "Th",
    "ß": "ss",
    "×": "x",
}
_MOST_UNREADABLE = 0.2


class Speller:
    """`reads` tells whether the tokenizer has a token for a character."""

    def __init__(self, reads: Callable[[str], bool], model: str) -> None:
        self._reads = reads
        self._model = model
        self._nearest = lru_cache(maxsize=2**14)(self._find_nearest)

    def spell(self, text: str) -> str:
        """The nearest spelling that the model reads. What has none stays, and becomes <unk>."""
        text = unicodedata.normalize("NFC", text)
        changes = {ord(c): near for c in set(text) if (near := self._nearest(c)) is not None}
        return text.translate(changes)

    def notes(self, text: str) -> tuple[str, ...]:
        characters = dict.fromkeys(unicodedata.normalize("NFC", text))
        changed = [
            f"{c} as {near}" for c in characters if (near := self._nearest(c)) not in (None, "", c)
        ]
        lost = [c for c in characters if self._nearest(c) is None]
        return tuple(
            f"{self._model} {what} {_some(items)}"
            for what, items in (("read", changed), ("could not read", lost))
            if items
        )

    def check(self, essential: str) -> str | None:
        """Refuse a caller's text that is largely unreadable. Give a warning for a smaller loss."""
        text = unicodedata.normalize("NFC", essential)
        lost = [c for c in text if self._nearest(c) is None]
        if not lost:
            return None
        problem = f"{self._model} cannot read {_some(list(dict.fromkeys(lost)))} in the input"
        advice = "Use another model, such as hf:HuggingFaceTB/SmolLM2-360M-Instruct."
        # flan-t5 has most Russian letters, but the rest of a word with holes tells it nothing.
        broken = [word for word in re.findall(r"\w+", text) if None in map(self._nearest, word)]
        unreadable = sum(c.isalpha() and not c.isascii() for word in broken for c in word)
        if unreadable > _MOST_UNREADABLE * sum(map(str.isalpha, text)):
            raise LMError(f"{problem}, which spoils over a fifth of it. {advice}")
        return f"{problem}, and answers without those characters. {advice}"

    def spell_choices(self, choices: Sequence[str]) -> dict[str, str]:
        """The choices, by the spelling that the model can write."""
        spelled = {self.spell(choice): choice for choice in choices}
        self.check(" ".join(choices))
        if len(spelled) < len(set(choices)):
            raise LMError(f"This model cannot tell the choices {choices} apart. Use another model.")
        return {spelling.lstrip(" "): choice for spelling, choice in spelled.items()}

    def respell(self, text: str, request: Request, choices: Mapping[str, str]) -> str:
        """A reply as the prompt spells it, as far as its constraint allows."""
        prompt, constraint = str(request.prompt), request.constraint
        if constraint is None:
            return self.restore(text, prompt)
        if constraint.json is None:
            restored = choices.get(text) or self.restore(text, prompt)
            return restored if choices or _matches(constraint.regex, restored) else text
        schema = json.dumps(dict(constraint.json), ensure_ascii=False)

        def string(found: re.Match[str]) -> str:
            if found[0] in schema or "\\" in found[0]:  # A name or a constant is already right.
                return found[0]
            return json.dumps(self.restore(found[0][1:-1], prompt), ensure_ascii=False)

        return re.sub(r'"(?:[^"\\]|\\.)*"', string, text)

    def restore(self, answer: str, prompt: str) -> str:
        """`answer` as the prompt spells it: as one span if it is one, or else word by word."""
        prompt = unicodedata.normalize("NFC", prompt)
        folded, places = self._fold(prompt)

        def span(text: str) -> str | None:
            if _find(text, prompt):
                return text
            key = self._fold(text.replace(_UNKNOWN, _GAP))[0]
            spans = [
                prompt[places[m.start()] : places[m.end()]].strip() for m in _find(key, folded)
            ]
            if not any(map(str.isalpha, text)):  # -5 is not the "- 5" of "10 - 5".
                spans = [found for found in spans if len(found.split()) <= len(text.split())]
            # A gap that could stand for several things is left as a gap.
            return spans[0] if spans and (_GAP not in key or len(set(spans)) == 1) else None

        whole = span(answer.strip())
        return whole or re.sub(rf"(?:\w|{_UNKNOWN})+", lambda m: span(m[0]) or _gaps(m[0]), answer)

    def _fold(self, text: str) -> tuple[str, list[int]]:
        """`text` as the model would write it, with spaces only between words.

        The list gives the place in `text` of each character of the result, and of its end.
        """
        letters: list[str] = []
        places: list[int] = []
        space = None
        for place, character in enumerate(text):
            if character.isspace():
                space = place
                continue
            near = _GAP if character == _GAP else self._nearest(character)
            for letter in _GAP if near is None else unicodedata.normalize("NFKC", near):
                last = letters[-1] if letters else ""
                if space is not None and last.isalnum() and letter.isalnum():
                    letters.append(" ")
                    places.append(space)
                if not letter == last == _GAP:  # The tokenizer makes one <unk> of a whole run.
                    letters.append(letter)
                    places.append(place)
                space = None
        return "".join(letters), [*places, len(text)]

    def _find_nearest(self, character: str) -> str | None:
        if character.isspace() or self._reads(character):
            return character
        parts = unicodedata.normalize("NFKD", character)
        near = "".join(_NEAREST.get(part, part) for part in parts if not _is_accent(part))
        # Only Latin letters lose their accents: Russian й is not an accented и.
        return near if near.isascii() and all(map(self._reads, near)) else None


def _matches(pattern: str | None, text: str) -> bool:
    try:
        return bool(pattern and re.fullmatch(pattern, text))
    except re.error:  # llguidance reads a wider syntax than Python does.
        return False


def _is_accent(character: str) -> bool:
    return "\u0300" <= character <= "\u036f"


def _find(text: str, within: str) -> list[re.Match[str]]:
    """The places where `text` stands without being part of a longer word."""
    if not text:
        return []
    before = r"(?<!\w)" if text[0].isalnum() else ""
    after = r"(?!\w)" if text[-1].isalnum() else ""
    return list(re.finditer(before + re.escape(text) + after, within))


def _gaps(word: str) -> str:
    """A character that the model could not write, and the prompt does not supply, stays visible."""
    return word.replace(_UNKNOWN, _GAP)


def _some(items: list[str], most: int = 12) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
