"""Constrained decoding, with llguidance."""

import json
from functools import cached_property
from typing import Any

import llguidance
import llguidance.hf
import numpy as np

from promptflow_icl.engines.vocabulary import Vocabulary
from promptflow_icl.errors import LMError
from promptflow_icl.types import Constraint

# Demonstrations are compact, and chat models add a space. A model that is denied its own spacing
# ends a list early, and one that is allowed any runs on in whitespace.
_JSON_STYLE: Any = {
    "whitespace_flexible": False,
    "item_separator": ", ?",
    "key_separator": ": ?",
    "coerce_one_of": True,
    "lenient": True,  # The caller validates what the grammar cannot express.
}
_CLOSERS = (b"\n", b'"', b"]", b"}")
# With more tokens than this allowed, the model is writing free text.
_FREE_TEXT = 1000


class Grammars:
    """Compiles constraints for one vocabulary.

    A vocabulary with gaps gets a stand-in token for each byte that it lacks, such as JSON's
    braces. The model reads a stand-in as <unk>, which is how it saw those bytes in training.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.closers: list[int] = []

    def compile(self, constraint: Constraint, after_thought: bool) -> Any:
        # The natural first token of a value mostly begins with a space; after a thought, a break.
        lead = r"/\n{1,2}/" if after_thought else '" "'
        grammar = f"start: body | {lead} body\nbody: {_rule(constraint)}"
        matcher = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise LMError(f"The output's constraint cannot be compiled: {matcher.get_error()}")
        return matcher

    @cached_property
    def tokenizer(self) -> Any:
        words = self.vocabulary
        if words.speller is None:
            size = max(words.size, len(words.tokenizer))
            return llguidance.hf.from_tokenizer(words.tokenizer, size, words.ends)
        pieces = _Pieces(words)
        self.closers = [pieces.numbers[closer] for closer in _CLOSERS]
        return llguidance.LLTokenizer(llguidance.TokenizerWrapper(pieces))


class Guide:
    """Holds one sample to a compiled constraint."""

    def __init__(self, grammars: Grammars, matcher: Any) -> None:
        self._grammars = grammars
        self._matcher = matcher.deep_copy()

    @property
    def done(self) -> bool:
        return bool(self._matcher.is_stopped())

    def mask(self, logits: Any) -> Any:
        words = self._grammars.vocabulary
        allowed = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8) > 0
        allowed = allowed[: self._grammars.tokenizer.vocab_size]
        scores = np.full(len(allowed), -np.inf, np.float32)
        scores[: len(logits)] = logits
        if words.speller is not None:
            if allowed.sum() < _FREE_TEXT:
                scores[len(logits) :] = logits[words.unknown]
            # Such a model knows no JSON. Its wish to end is taken as a wish to close the value.
            closers = [closer for closer in self._grammars.closers if allowed[closer]]
            if closers and not allowed[words.ends[0]]:
                scores[closers[0]] = max(scores[closers[0]], logits[words.ends[0]])
        return np.where(allowed, scores, -np.inf)

    def take(self, token: int) -> None:
        if not self._matcher.consume_token(token):
            raise LMError(f"The output's constraint cannot be met: {self._matcher.get_error()}")

    def decode(self, tokens: list[int]) -> str:
        return str(self._grammars.tokenizer.decode_str(tokens)).lstrip(" ")


class _Pieces:
    """A SentencePiece vocabulary and its stand-ins, in the form that llguidance reads."""

    bos_token_id = None

    def __init__(self, words: Vocabulary) -> None:
        self.eos_token_id = words.ends[0]
        pieces = words.tokenizer.convert_ids_to_tokens(list(range(words.size)))
        added = words.tokenizer.added_tokens_decoder
        self.special_token_ids = [n for n, piece in enumerate(pieces) if n in added or not piece]
        self.tokens = [(piece or "").replace("▁", " ").encode() for piece in pieces]
        for number in self.special_token_ids:
            self.tokens[number] = b"\xff<%d>" % number
        self.tokens += sorted({bytes([byte]) for byte in range(255)} - set(self.tokens))
        self.numbers = {token: number for number, token in enumerate(self.tokens)}
        self._longest = max(map(len, self.tokens))

    def __call__(self, text: bytes) -> list[int]:
        """Tokenize text that a grammar forces, longest piece first."""
        tokens = []
        while text:
            size = next(n for n in range(self._longest, 0, -1) if text[:n] in self.numbers)
            tokens.append(self.numbers[text[:size]])
            text = text[size:]
        return tokens


def _rule(constraint: Constraint) -> str:
    if constraint.json is not None:
        return "%json " + json.dumps({**constraint.json, "x-guidance": _JSON_STYLE})
    if constraint.choice is not None:
        return " | ".join(json.dumps(choice, ensure_ascii=False) for choice in constraint.choice)
    return f"/{llguidance.regex_to_lark(constraint.regex or '', '')}/"
