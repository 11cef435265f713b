"""What an assistant gives: an answer with its citations, or the passages that came nearest."""

from dataclasses import dataclass
from typing import Any

from promptflow_icl.display import ShownAsText
from promptflow_icl.template.cited import Citation

MAX_QUESTION = 10_000  # Characters.
DECLINED = "I could not find that in the documents."
_SENT = ("source", "title", "page", "heading", "quote", "text", "id")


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
        return self.answer or DECLINED

    @property
    def sources(self) -> str:
        """What follows `text`: a line for each place, with any quote that the text lacks."""
        lines = ["Nearest passages:"] if self.nearest else []
        for number, cited in enumerate(self.citations or self.nearest, 1):
            lines.append(f"[{number}] {cited.place}")
            if not self.holds(cited):
                lines += [f"    {line}".rstrip() for line in cited.quote.splitlines()]
        return "\n".join(lines)

    def holds(self, cited: Citation) -> bool:
        """Whether the text already shows the citation's quote."""
        return _words(cited.quote.removeprefix("- ")) in _words(self.text)

    def to_json(self) -> dict[str, Any]:
        """What a client is sent. A passage's metadata is left out, as it may be private."""

        def listed(citations: tuple[Citation, ...]) -> list[dict[str, Any]]:
            return [{name: getattr(cited, name) for name in _SENT} for cited in citations]

        passages = {"citations": listed(self.citations), "nearest": listed(self.nearest)}
        return {"answer": self.answer, **passages, "query": self.query}

    def __str__(self) -> str:
        return f"{self.text}\n\n{self.sources}".rstrip()


def _words(text: str) -> str:
    return " ".join(text.replace("```", "").split())
