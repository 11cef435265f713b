"""Whether the passages bear out one sentence of a reply. It compares words, not meaning."""

import re
from collections.abc import Sequence

from promptflow_icl.assistant.prose import keywords, names, sentences, word_pairs
from promptflow_icl.types import Passage

_REFUSAL = re.compile(
    r"""(?ix) unanswerable
    | \bI (?:'m|\ am)?\ (?:do\ not|don't|cannot|can't|could\ not|couldn't|unable\ to|not\ able\ to)
      \ (?:know|find|answer|have|say|tell|see)
    | \b (?:no|not\ enough)\ (?:\w+\ )?(?:information|mention)\b
    | \b (?:context|passages?|documents?|text)(?:\ \w+)?\ do(?:es)?(?:\ not|n't)\ \w+
    | \b (?:is|are)(?:\ not|n't)\ (?:\w+ly\ )?(?:mentioned|stated|specified|provided|given)\b"""
)
_NAMED_LANGUAGE = re.compile(
    r"(?i)\b(?:translat\w+|arabic|chinese|czech|danish|dutch|finnish|french|german|greek|hebrew"
    r"|hindi|hungarian|indonesian|italian|japanese|korean|norwegian|polish|portuguese|romanian"
    r"|russian|spanish|swedish|thai|turkish|ukrainian|vietnamese|deutsch)\b"
)
_ENGLISH = re.compile(
    r"\b(?:the|and|you|your|are|is|be|with|that|this|it|can|not|from|for|of|to|at|how|what|does)\b"
)
# Headings, marks of lists and citations, JSON keys and a fence's language claim nothing.
_FORM = re.compile(
    r"(?im)^#+ .*|^\W*(?:step )?\d+[.):](?=\**\s+\S)|\[[\d, ]+\]|passages? \d+|\"\w+\":|```\w*|\*"
    r"|\bthere are (?:two|three|four|five)\b(?=.*:$)"
)
_SPELT = "two three four five six seven eight nine ten eleven twelve"
_DIGITS = {word: str(number) for number, word in enumerate(_SPELT.split(), 2)}
_NUMBER = re.compile(
    rf"(?i)(?<![a-z\d_])\d+(?:[.,]\d+)*|\b(?:(?:{'|'.join(_DIGITS)})(?!-)|\w{{3,5}}teen|hundred"
    r"|thousand|[mb]illion|(?:twen|thir|for|fif|six|seven|eigh|nine)ty)\b"
)
_NEGATION = re.compile(
    r"(?i)(?:\b(?:not|no|never|cannot|without)|n['’]t)\s(?!\w+ than )"
    r"((?:(?! and | but )[^,.;:]){0,60})"
)
_OPPOSING = re.compile(r"(?i)\b(?:prohibit|forbid|ban|disabl|unless|except|only|ineligible)")
# These claim nothing either. A negation is judged apart.
_ABOUT_THE_TEXT = keywords(
    "according answer based context documents following given mentioned passages provided says "
    "states text cannot don doesn isn aren"
)
_SHARE, _STRICT_SHARE = 0.5, 0.75
# An instruction may ask for a voice, and so for words that no passage has.
_SHARE_IF_INSTRUCTED = 0.25


def is_refusal(text: str, passages: str = "") -> bool:
    """Whether it says that there is no answer, in words that are not the passages' own."""
    # "If no timeout is given, ..." refuses nothing.
    text = re.sub(r"(?i)\b(?:if|when|unless)\b[^,.]*,", "", text)
    found = _REFUSAL.findall(text.replace("’", "'"))
    return any(words.casefold() not in passages.casefold() for words in found)


def says_nothing(part: str) -> bool:
    return not keywords(_FORM.sub("", part)) - _ABOUT_THE_TEXT or part.strip(" \n.").isdigit()


def figures(text: str) -> set[str]:
    found = _NUMBER.findall(_FORM.sub("", text))
    plain = (figure.lower().replace(",", "").removesuffix(".0") for figure in found)
    return {_DIGITS.get(figure, figure) for figure in plain}


class Claims:
    """What a reply to one question may say."""

    def __init__(self, query: str, passages: Sequence[Passage], instruction: str) -> None:
        self.text = " ".join(f"{passage.source} {passage}" for passage in passages)
        self.given = keywords(f"{query} {instruction}")
        self._known, self._asked = keywords(self.text), keywords(query)
        self._sentences = [p.text[start:end] for p in passages for start, end in sentences(p.text)]
        # Unlike a reply's, a passage's list marks and headings may hold figures that count.
        self._figures = figures(" ".join(_NUMBER.findall(f"{self.text} {instruction}")))
        self._asked_figures = figures(query)
        self._share = _SHARE_IF_INSTRUCTED if instruction else _SHARE
        is_foreign = any(letter.isalpha() and not letter.isascii() for letter in instruction)
        self._may_translate = bool(
            _NAMED_LANGUAGE.search(instruction)
            or (is_foreign and not _is_english(instruction))
            or ("language" in instruction.lower() and not _is_english(query))
        )

    def is_invented(self, part: str) -> bool:
        claim = _FORM.sub("", part)
        own, translated = figures(part), self._is_translated(claim)
        if (
            translated
        ):  # In German, every noun would pass for a name, and in Polish "ten" is a word.
            claim, own = claim.lower(), figures(re.sub(r"[^\d.,]", " ", claim))
        if any(not name.isdigit() for name in names(claim) - self._known - self.given):
            return True
        # The user's figure may be weighed against the passages' own, denied, or put into code.
        # A model must not just confirm it.
        may_repeat = own & self._figures or _negated(claim) or "```" in part
        if own - self._figures - (self._asked_figures if may_repeat else set()):
            return True
        # A figure for "sick leave" is made up if the passages know only other kinds of leave.
        unmet = {word for word in self._asked - self._known if not word.isdigit()}
        pairs = word_pairs(claim) if own else ()
        if any(kind & unmet and thing & self._asked & self._known for kind, thing in pairs):
            return True
        return not translated and self._misreads(claim)

    def is_borne_out(self, part: str) -> bool:
        """Whether enough of its new words are the passages'."""
        claim, share = _FORM.sub("", part), _STRICT_SHARE if "```" in part else self._share
        words = {w for w in keywords(claim) - _ABOUT_THE_TEXT if len(w) > 2 and not w.isdigit()}
        if not (new := words - self.given) and not figures(part):
            # It only says yes to the question's words, so those must be in the passages.
            new, share = words, _STRICT_SHARE
        return self._is_translated(claim) or len(new & self._known) >= share * len(new)

    def _is_translated(self, claim: str) -> bool:
        return self._may_translate and not _is_english(claim)

    def _misreads(self, claim: str) -> bool:
        """It has a sentence's words, but another sentence's figure or the opposite sense."""
        words = keywords(_NUMBER.sub(" ", claim))
        if not words and claim.strip().lower().startswith("yes"):
            words = self._asked
        shared = {sentence: words & keywords(sentence) for sentence in self._sentences}
        nearest = max(shared, key=lambda sentence: len(shared[sentence]))
        # JSON has lost its keys, and with them what each figure is of.
        own = set() if "{" in claim else figures(claim)
        # Only a rival figure tells: "The default is 20." leans on the sentence before it.
        for figure in own if figures(nearest) - own else ():
            holding = [len(its) for sentence, its in shared.items() if figure in figures(sentence)]
            if holding and 2 * max(holding) < len(shared[nearest]):
                return True
        # In other words, such as "prohibited" for "not allowed", the sense cannot be told.
        if words != shared[nearest] or _OPPOSING.search(nearest):
            return False
        return words.isdisjoint(_negated(claim)) != words.isdisjoint(_negated(nearest))


def _is_english(text: str) -> bool:
    return len(set(_ENGLISH.findall(text.lower()))) > 1


def _negated(text: str) -> set[str]:
    """The keywords after each "not" or the like, within its clause."""
    return keywords(" ".join(_NEGATION.findall(text)))
