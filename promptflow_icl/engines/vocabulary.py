"""Prompts to tokens, and tokens to text."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jinja2

from promptflow_icl.engines.spelling import Speller
from promptflow_icl.errors import LMError
from promptflow_icl.lm.transcript import THINK, may_skip_thought, opens_thought
from promptflow_icl.lm.turns import chat_arguments, thinking_switch
from promptflow_icl.plain import encodable
from promptflow_icl.types import Message, ModelInfo, Prompt

# A Unicode noncharacter. It marks where the text is tokenized in two parts.
_BREAK = "\ufdd0"
_SYSTEM = "Be brief."
_GREETING = Prompt(messages=(Message("system", _SYSTEM), Message("user", "Hello")))


class Vocabulary:
    """A tokenizer that any thread can use, and that reads special tokens in a prompt as text."""

    def __init__(self, tokenizer: Any, module: Any, info: ModelInfo) -> None:
        self.tokenizer = tokenizer
        self._info = info
        # The Rust tokenizer is thread-safe. Its Python wrapper changes settings on every call.
        self._backend = tokenizer.backend_tokenizer
        self._backend.no_truncation()
        self._backend.no_padding()
        ends = module.generation_config.eos_token_id
        ends = [tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        self.ends: list[int] = [end for end in dict.fromkeys(ends) if end is not None]
        self.size: int = module.get_output_embeddings().weight.shape[0]

        added = tokenizer.added_tokens_decoder
        marks = [t.content for t in added.values() if t.special or t.content[0] in "<["]
        self._special = re.compile("|".join(re.escape(m) for m in marks if len(m) > 1) or "(?!)")
        self._anchor = self._plain("\n")
        self._blank = tokenizer.bos_token_id if tokenizer.bos_token_id is not None else self.ends[0]
        self.unknown: int | None = tokenizer.unk_token_id
        # Byte-level vocabularies can spell anything. Others, like T5's, have gaps.
        self.speller = None if self._reads("\U00013000") else Speller(self._reads, info.name)
        self._hidden = set(added) - {self.unknown} if info.mode == "seq2seq" else set()
        self._takes_system = self.continues = True
        if info.mode == "chat":
            self._examine_template()

    def encode(self, prompt: Prompt, thinking: bool) -> list[int]:
        chat = self._info.mode == "chat"
        text = self._render(prompt, thinking) if chat else self._escape(str(prompt))
        before, after = ([], []) if chat else self._frame()
        first, *rest = text.split(_BREAK)
        tokens = before + self._plain(first)
        for part in rest:
            # After a line break, SentencePiece does not put its own space before the part.
            tokens += self._plain("\n" + part)[len(self._anchor) :]
        return tokens + after or [self._blank]

    def decode(self, tokens: Sequence[int], after: Sequence[int] = ()) -> str:
        """The text that `tokens` add to `after`. Alone, they might lose a leading space."""
        shown = [token for token in tokens if token not in self._hidden]
        head: str = self._backend.decode(list(after), skip_special_tokens=False)
        whole: str = self._backend.decode([*after, *shown], skip_special_tokens=False)
        return whole[len(head) :]

    def thinks(self, thinking: bool) -> bool:
        """Whether a new turn begins with a thought, with the switch in that position."""
        if self._info.mode != "chat":
            return False
        own = self._render(_GREETING, thinking)
        return opens_thought(own) or (thinking and own != self._render(_GREETING, False))

    def may_skip_thought(self, prompt: Prompt) -> bool:
        return may_skip_thought(self._render(prompt, False), self._render(prompt, True))

    def opening_thought(self, prompt: Prompt, thinking: bool) -> list[int]:
        """The tokens that begin a thought after the prompt, unless its template has begun one."""
        opened = opens_thought(self._render(prompt, thinking))
        return [] if opened else self._plain(f"{THINK}\n")

    def _examine_template(self) -> None:
        begun = Prompt(messages=(*_GREETING.messages, Message("assistant", "Well")))
        texts = []
        for prompt in (_GREETING, begun):
            with suppress(LMError):
                texts.append(self._render(prompt, False))
        # Some templates refuse a system turn. Mistral's drop it before a turn that has begun.
        self._takes_system = bool(texts) and all(_SYSTEM in text for text in texts)
        try:
            self._render(begun, False)
        except LMError:
            self.continues = False

    def _render(self, prompt: Prompt, thinking: bool) -> str:
        arguments = chat_arguments(prompt, self._escape, self._takes_system)
        options = {"add_generation_prompt": True, **arguments, **thinking_switch(thinking)}
        messages = options.pop("messages")
        try:
            return str(self.tokenizer.apply_chat_template(messages, tokenize=False, **options))
        except (jinja2.TemplateError, ValueError) as error:
            problem = f"The chat template of {self._info.name} refuses the prompt: {error}"
            raise LMError(problem) from None

    def _escape(self, text: str) -> str:
        text = encodable(text).replace(_BREAK, "")
        text = self.speller.spell(text) if self.speller else text
        return self._special.sub(lambda found: found[0][0] + _BREAK + found[0][1:], text)

    def _frame(self) -> tuple[list[int], list[int]]:
        """The tokens that the tokenizer puts before and after a text."""
        framed = self._backend.encode("a")
        own = [place for place, number in enumerate(framed.sequence_ids) if number is not None]
        return framed.ids[: own[0]], framed.ids[own[-1] + 1 :]

    def _plain(self, text: str) -> list[int]:
        return list(self._backend.encode(text, add_special_tokens=False).ids)

    def _reads(self, character: str) -> bool:
        return self.unknown not in self._plain(character)
