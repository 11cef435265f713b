"""Checks what a chat model writes against the passages, sentence by sentence, as it comes."""

import re
from collections.abc import Sequence

from promptflow_icl.answer import Citation
from promptflow_icl.assistant.evidence import Evidence, closest
from promptflow_icl.assistant.prose import (
    Span,
    is_english,
    keywords,
    names,
    negated,
    sentence_ends,
    sentences,
    word_pairs,
)

_REFUSAL = re.compile(
    r"""(?ix) unanswerable
    | \bI (?:'m|\ am)?\ (?:do\ not|don't|cannot|can't|could\ not|couldn't|unable\ to|not\ able\ to)
      \ (?:know|find|answer|have|say|tell|see)
    | \b (?:no|not\ enough)\ (?:\w+\ )?(?:information|mention)\b
    | \b (?:context|passages?|documents?|text)(?:\ \w+)?\ do(?:es)?(?:\ not|n't)\ \w+
    | \b (?:is|are)(?:\ not|n't)\ (?:\w+ly\ )?(?:mentioned|stated|specified|provided|given)\b"""
)
_OTHER_LANGUAGE = re.compile(
    r"(?i)(?:same|user's|their|whose|which|my|'s) language|language (?:of|that|in)|translat"
    r"|\b(?:arabic|chinese|czech|danish|dutch|finnish|french"
    r"|german|greek|hebrew|hindi|hungarian|indonesian|italian|japanese|korean|norwegian|polish"
    r"|portuguese|romanian|russian|spanish|swedish|thai|turkish|ukrainian|vietnamese|deutsch)\b"
)
# Headings, marks of lists and citations, JSON keys and a fence's language claim nothing.
_FORM = re.compile(
    r"(?im)^#+ .*|^\W*(?:step )?\d+[.):](?=\**\s+\S)|\[[\d, ]+\]|passages? \d+|\"\w+\":|```\w*|\*"
)
_SPELT = "two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_SPELT.split(), 2)}
_NUMBER = re.compile(
    rf"(?i)(?<![a-z\d_])\d+(?:[.,]\d+)*|\b(?:{'|'.join(_DIGITS)}|\w{{3,5}}teen|hundred|thousand"
    r"|[mb]illion|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)\b"
)
_ABOUT_THE_TEXT = keywords(
    "according answer based context documents following given mentioned passages provided says "
    "states text"
)
_SHARE, _STRICT_SHARE = 0.5, 0.75
# An instruction may ask for a voice, and so for words that no passage has.
_SHARE_IF_INSTRUCTED = 0.25
_MOST_HELD = 600  # Characters.
_PLEASANTRY_WORDS, _SHORTEST_REPEAT = 5, 20


def is_refusal(text: str, passages: str = "") -> bool:
    """Whether it says that there is no answer, in words that are not the passages' own."""
    # "If no timeout is given, ..." refuses nothing.
    text = re.sub(r"(?i)\b(?:if|when|unless)\b[^,.]*,", "", text)
    found = _REFUSAL.findall(text.replace("’", "'"))
    return any(words.casefold() not in passages.casefold() for words in found)


def _numbers(text: str) -> set[str]:
    found = (n.lower().replace(",", "").removesuffix(".0") for n in _NUMBER.findall(text))
    return {_DIGITS.get(number, number) for number in found}


def _asks_for_translation(instruction: str) -> bool:
    is_foreign = any(c.isalpha() and not c.isascii() for c in instruction)
    return bool(_OTHER_LANGUAGE.search(instruction)) or (is_foreign and not is_english(instruction))


class Supported:
    """The start of a reply, as far as the passages bear it out. It compares words, not meaning."""

    def __init__(self, query: str, evidence: Sequence[Evidence], instruction: str) -> None:
        self._evidence = evidence
        self._passages = " ".join(f"{each.passage.source} {each.passage}" for each in evidence)
        self._known = keywords(self._passages)
        self._asked = keywords(query)
        self._given = keywords(f"{query} {instruction}")
        # Not the question's: a model likes to confirm a user's wrong figure.
        self._numbers = _numbers(f"{self._passages} {instruction}")
        texts = (each.passage.text for each in evidence)
        self._sentences = [text[start:end] for text in texts for start, end in sentences(text)]
        self._share = _SHARE_IF_INSTRUCTED if instruction else _SHARE
        self._may_translate = _asks_for_translation(instruction)
        self._parts: list[str] = []
        self._rest = ""
        self._has_said_all = self.refused = False
        # Whether the rest of the reply is of no use.
        self.ended = False

    @property
    def text(self) -> str:
        text = "".join(self._parts).strip()
        return text if re.search(r"\w", text) else ""

    @property
    def is_whole(self) -> bool:
        """Whether nothing that matters was left out."""
        trails_off = not self.ended and len(keywords(self._rest)) <= _PLEASANTRY_WORDS
        return bool(self.text) and (self._has_said_all or (trails_off and "```" not in self._rest))

    def add(self, piece: str, *, last: bool = False) -> None:
        if self.ended:
            return
        text, start = self._rest + piece, 0
        if "<passage>" in text:  # It has gone on to write out its prompt.
            self._rest = ""
            self.add(text.partition("<passage>")[0], last=True)
            self._has_said_all, self.ended = self.is_whole, True
            return
        ends = [end for end in sentence_ends(text) if end < len(text)]
        for end in [*ends, len(text)] if last else ends:
            part = text[start:end]
            claim = _FORM.sub("", part)
            is_open = part.count("```") % 2 or part.count("{") > part.count("}")
            says_nothing = not keywords(claim) - _ABOUT_THE_TEXT or part.strip(" \n.").isdigit()
            if (is_open or says_nothing) and end < len(text):
                continue
            # A small model that has said it all goes round in circles.
            said = [each.strip() for each in self._parts]
            repeats = said.count(part.strip()) + (said[-1:] == [part.strip()])
            self._has_said_all = len(part) > _SHORTEST_REPEAT and repeats > 1
            self.refused = not self._parts and is_refusal(part, self._passages)
            self.ended = bool(is_open or self._has_said_all or self.refused or self._invents(claim))
            if self.ended:
                return
            # A part with too few of the passages' words waits for the next, which may make up.
            if self._is_borne_out(claim, _STRICT_SHARE if "```" in part else self._share):
                self._parts.append(part)
                start = end
        self._rest = text[start:]
        # A model that rambles would hold the answer up for minutes.
        too_long = len(self.text) > len(self._passages) + _MOST_HELD
        most = _MOST_HELD * (4 if "```" in self._rest else 1)
        self.ended = too_long or len(self._rest) > most

    def _translates(self, claim: str) -> bool:
        return self._may_translate and not is_english(claim)

    def _misreads(self, claim: str) -> bool:
        """It has the passages' words, but another sentence's figure or the opposite sense."""
        # JSON has lost its keys, and with them what each figure is of.
        numbers = set() if "{" in claim else _numbers(claim)
        words = keywords(claim) - keywords(" ".join(_NUMBER.findall(claim)))
        if not words and claim.strip().lower().startswith("yes"):
            words = self._asked
        shared = {sentence: words & keywords(sentence) for sentence in self._sentences}
        nearest = max(shared, key=lambda sentence: len(shared[sentence]))
        for number in numbers:
            holding = [len(own) for sentence, own in shared.items() if number in _numbers(sentence)]
            if holding and 2 * max(holding) < len(shared[nearest]):
                return True
        ours, theirs = (shared[nearest].isdisjoint(negated(text)) for text in (claim, nearest))
        return ours != theirs

    def _invents(self, claim: str) -> bool:
        # In German, every noun would pass for a name.
        named = (
            names(claim.lower() if self._translates(claim) else claim) - self._known - self._given
        )
        if any(not name.isdigit() for name in named) or _numbers(claim) - self._numbers:
            return True
        # A figure for "sick leave" is made up if the passages know only other kinds of leave.
        unmet = {word for word in self._asked - self._known if not word.isdigit()}
        pairs = word_pairs(claim) if _numbers(claim) else ()
        lent = any(kind & unmet and thing & self._asked & self._known for kind, thing in pairs)
        return lent or self._misreads(claim)

    def _is_borne_out(self, claim: str, share: float) -> bool:
        words = {w for w in keywords(claim) - _ABOUT_THE_TEXT if len(w) > 2 and not w.isdigit()}
        if not (new := words - self._given) and not _numbers(claim):
            # It only says yes to the question's words, so those must be in the passages.
            new, share = words, _STRICT_SHARE
        return self._translates(claim) or len(new & self._known) >= share * len(new)

    def citations(self) -> tuple[Citation, ...]:
        """For each part and each of its figures, the sentence that shares most with it."""
        quoted: dict[int, list[Span]] = {}
        for part in self._parts:
            words, matches = keywords(part), []
            for rank, each in enumerate(self._evidence):
                for span in closest(each.passage.text, words | self._given)[:3]:
                    sentence = each.passage.text[slice(*span)]
                    shared = words & keywords(sentence)
                    if new := shared - self._given:
                        matches.append(((len(new), len(shared)), rank, span, _numbers(sentence)))
            matches.sort(key=lambda match: match[0], reverse=True)
            figures = _numbers(_FORM.sub("", part))
            for place, (_, rank, span, held) in enumerate(matches):
                if not place or figures & held:
                    quoted.setdefault(rank, []).append(span)
                    figures -= held
        return tuple(
            self._evidence[rank].citation((min(spans)[0], max(spans)[1]))
            for rank, spans in quoted.items()
        ) or (self._evidence[0].citation(),)
