"""What an assistant gives: an answer with its citations, or the passages that came nearest."""

from dataclasses import dataclass

from promptflow_icl.display import ShownAsText
from promptflow_icl.template.cited import Citation

MAX_QUESTION = 10_000  # Characters.
DECLINED = "I could not find that in the documents."
NOT_ASKED = "Ask me a question about the documents."


@dataclass(frozen=True)
class Answer(ShownAsText):
    """`answer` is None where the documents do not hold one. Then `nearest` offers passages."""

    answer: str | None
    citations: tuple[Citation, ...] = ()
    nearest: tuple[Citation, ...] = ()
    # The question as it was searched for. A follow-up has been made to stand alone.
    query: str = ""

    @property
    def text(self) -> str:
        """The reply without its sources: what is streamed, and what a history holds."""
        return self.answer or (DECLINED if self.query else NOT_ASKED)

    @property
    def sources(self) -> str:
        """What follows `text`: a line for each place, with any quote that the text lacks."""
        lines = ["Nearest passages:"] if self.nearest else []
        for number, cited in enumerate(self.citations or self.nearest, 1):
            lines.append(f"[{number}] {cited.place}")
            if _words(cited.quote) not in _words(self.text):
                lines += [f"    {line}".rstrip() for line in cited.quote.splitlines()]
        return "\n".join(lines)

    def __str__(self) -> str:
        return f"{self.text}\n\n{self.sources}".rstrip()


def _words(text: str) -> str:
    return " ".join(text.replace("```", "").split())
