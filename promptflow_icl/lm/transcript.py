"""The text of one sample as it grows: its thinking, its stop strings and its stream."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from promptflow_icl.types import END_THINK, THINK, Completion

# Tokens that a model may think for, on top of a request's max_tokens.
THINKING_ROOM = 4096


@dataclass
class Transcript:
    """Turns what a model has written so far into the text that the caller may see."""

    stop: Sequence[str] = ()
    on_text: Callable[[str], None] | None = None
    # The chat template has itself written the opening tag.
    opened: bool = False
    replacements: Mapping[str, str] = field(default_factory=dict)

    raw: str = ""
    thought: str = ""
    thinking: bool = False
    stopped: bool = False
    sent: int = 0

    def update(self, raw: str) -> None:
        self.raw = raw
        text = self._answer()
        if self.on_text is not None and not THINK.startswith(raw.lstrip()):
            self._send(text if self.stopped else text[: self._settled(text)])

    def finish(self, cut: bool) -> Completion:
        # A sample that ends by itself with no closing tag was never a thought.
        self.opened = self.opened and (cut or END_THINK in self.raw)
        text = self._answer()
        self._send(text)
        return Completion(
            self._replaced(text), cut and not self.stopped, thought=self.thought.strip()
        )

    def _answer(self) -> str:
        text = self.raw
        if self.opened or text.lstrip().startswith(THINK):
            thought, closed, text = text.partition(END_THINK)
            self.thought = thought.lstrip().removeprefix(THINK)
            self.thinking, text = not closed, text.lstrip()
        text = text.lstrip("\n")
        ends = [end for stop in self.stop if stop and (end := text.find(stop)) >= 0]
        self.stopped = bool(ends)
        return text[: min(ends, default=None)]

    def _settled(self, text: str) -> int:
        """The length of `text` without an end that may yet grow into a stop or a replacement."""
        starts = [
            len(text) - size
            for mark in (*self.stop, *self.replacements)
            for size in range(1, len(mark))
            if text.endswith(mark[:size])
        ]
        # Half of a UTF-8 character decodes as U+FFFD.
        return min([*starts, len(text.rstrip("\ufffd"))])

    def _replaced(self, text: str) -> str:
        for old, new in self.replacements.items():
            text = text.replace(old, new)
        return text

    def _send(self, text: str) -> None:
        if self.on_text is not None and (piece := self._replaced(text)[self.sent :]):
            self.sent += len(piece)
            self.on_text(piece)
