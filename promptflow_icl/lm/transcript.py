"""The text of one sample as it grows: its thought, its stop strings and its stream."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from promptflow_icl.lm.repetition import is_looping
from promptflow_icl.types import Completion

THINK, END_THINK = "<think>", "</think>"
# How model families open and close a thought. gpt-oss writes in channels, and the last is "final".
_THOUGHT_TAGS = {
    THINK: END_THINK,
    "[THINK]": "[/THINK]",
    "<seed:think>": "</seed:think>",
    "<|channel>thought": "<channel|>",
    "<|channel|>": "final<|message|>",
}
_OPENINGS = tuple(_THOUGHT_TAGS)
_CHANNEL_FRAME = re.compile(r"\w*<\|message\|>|<\|end\|>|<\|start\|>\w*|<\|channel\|>")

# Tokens that a model may think for, on top of a request's max_tokens.
THINKING_ROOM = 4096

# From the text that a server wrote under a constraint, and whether it is whole, to the text meant.
Decoder: TypeAlias = Callable[[str, bool], str]


def opens_thought(rendered: str) -> bool:
    """Whether a chat template's text ends inside a thought."""
    return rendered.rstrip().endswith(THINK)


def closes_thought(rendered: str) -> bool:
    """Whether it ends with an empty thought, which is how many templates turn thinking off."""
    return rendered.rstrip().endswith(END_THINK)


def may_skip_thought(off: str, on: str) -> bool:
    """Whether a template, rendered with thinking off and on, leaves the opening tag to the model.

    Such a model may skip its thought, most of all when it is told to be brief.
    """
    return closes_thought(off) and not (opens_thought(on) or closes_thought(on))


@dataclass
class Transcript:
    """Turns what a model has written so far into the text that the caller may see."""

    stop: Sequence[str] = ()
    on_text: Callable[[str], None] | None = None
    # The chat template has itself written the opening tag.
    opened: bool = False
    # The sample is a new turn of a chat, so line breaks before it mean nothing.
    new_turn: bool = False
    decode: Decoder | None = None
    replacements: Mapping[str, str] = field(default_factory=dict)
    # We have written the opening tag, so the sample is a thought until it is closed.
    prefilled: bool = False

    raw: str = ""
    # A thought that the server set apart, or else the one in `raw`.
    thought: str = ""
    thinking: bool = False
    # A thought ended that nothing had opened: the chat template must have.
    found_unopened: bool = False
    stopped: bool = False
    looped: bool = False
    sent: int = 0

    def add_thought(self, text: str) -> None:
        self.opened = False
        self.thought += text
        self.looped = is_looping(self.thought)

    def update(self, raw: str) -> None:
        self.raw = raw
        text = self._answer(whole=False)
        self.looped = self.looped or (not self.stopped and is_looping(raw))
        start = raw.lstrip()
        if self.on_text is not None and not any(tag.startswith(start) for tag in _OPENINGS):
            self._send(text if self.stopped else text[: self._settled(text)])

    def finish(self, cut: bool) -> Completion:
        cut = cut or self.looped
        # A sample that ends by itself with no closing tag was never a thought.
        if self.opened and not cut and END_THINK not in self.raw:
            self.opened, self.thought = False, ""
        text = self._answer(whole=not cut)
        self._send(text)
        cut = cut and not self.stopped
        looped = cut and (self.looped or is_looping(self.raw, ended=True))
        thought = self.replaced(self.thought.strip())
        return Completion(self.replaced(text), cut, thought=thought, looped=looped)

    def replaced(self, text: str) -> str:
        for old, new in self.replacements.items():
            text = text.replace(old, new)
        return text

    def _answer(self, whole: bool) -> str:
        text = self._after_thought()
        text = text.lstrip("\r\n") if self.new_turn else text
        text = self.decode(text, whole) if self.decode else text
        # A stop such as "\n" ends an answer, and so cannot come before it.
        start = len(text) - len(text.lstrip())
        places = (text.find(stop, 0 if stop.strip() else start) for stop in self.stop if stop)
        ends = [place for place in places if place >= 0]
        self.stopped = bool(ends)
        return text[: min(ends, default=None)]

    def _after_thought(self) -> str:
        text = (THINK * self.prefilled + self.raw).lstrip()
        opening = next((tag for tag in _OPENINGS if text.startswith(tag)), "")
        if not (opening or self.opened):
            before, closed, _ = text.partition(END_THINK)
            # JSON may hold the tag as text, and so may prose that also holds the opening one.
            if not closed or THINK in before or text[0] in '{["':
                return self.raw
            self.opened, self.found_unopened, self.sent = True, True, 0
        closing = _THOUGHT_TAGS[opening or THINK]
        thought, closed, text = text.removeprefix(opening).partition(closing)
        self.thought = _CHANNEL_FRAME.sub("", thought) if opening == "<|channel|>" else thought
        self.thinking = not closed
        return text.lstrip()

    def _settled(self, text: str) -> int:
        """The length of `text` without an end that may yet grow into a stop, tag or replacement."""
        starts = [
            len(text) - size
            for mark in (*self.stop, *self.replacements, END_THINK)
            for size in range(1, len(mark))
            if text.endswith(mark[:size])
        ]
        # Half of a UTF-8 character decodes as U+FFFD.
        return min([*starts, len(text.rstrip("\ufffd"))])

    def _send(self, text: str) -> None:
        if self.on_text is not None and (piece := self.replaced(text)[self.sent :]):
            self.sent += len(piece)
            self.on_text(piece)
