"""One labelled field of a prompt or a reply."""

import re
from dataclasses import dataclass
from functools import cached_property

from promptflow_icl.template.scalars import Codec
from promptflow_icl.template.span import Span


@dataclass(frozen=True)
class Field:
    name: str
    label: str
    description: str = ""
    codec: Codec = Codec(str)  # noqa: RUF009 (frozen)
    # Whether "Final" may come before the label.
    final: bool = False
    # The bounds of a number, in words.
    bounds: tuple[str, ...] = ()
    span: Span | None = None

    @cached_property
    def opening(self) -> re.Pattern[str]:
        """Matches `Answer:`, `**Answer:**`, `**Answer**:` or `## Answer:` at a line's start."""
        return self._after(r"^(?:#{1,4} |[-*] )?")

    @cached_property
    def inline(self) -> re.Pattern[str]:
        return self._after(r"(?<![\w*])")

    def _after(self, before: str) -> re.Pattern[str]:
        name = ("(?:final )?" if self.final else "") + re.escape(self.label)
        return re.compile(rf"(?im){before}(?:\*\*{name}(?::\*\*|\*\*:|(?P<bold>:))|{name}:)")
