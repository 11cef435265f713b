"""Reads HotpotQA (original and Hugging Face layouts), 2WikiMultihopQA and MuSiQue."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from promptflow_icl.datasets.hub import fetch
from promptflow_icl.errors import DataError
from promptflow_icl.files import PathLike
from promptflow_icl.tabular.records import column_key, read_records
from promptflow_icl.types import Example, Passage

T = TypeVar("T")
Fact: TypeAlias = tuple[str, int]

_HUB_REPO = "hotpotqa/hotpot_qa"
_HUB_FILES = {
    "dev": "distractor/validation-00000-of-00001.parquet",
    "train": "distractor/train-00000-of-00002.parquet",
}


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    # The answer, and then its aliases.
    answers: tuple[str, ...]
    paragraphs: tuple[Passage, ...]
    facts: frozenset[Fact]
    # MuSiQue marks whole paragraphs, not sentences, and its titles repeat.
    supporting: tuple[Passage, ...] = ()

    def example(self) -> Example:
        return Example({"question": self.text}, list(self.answers), id=self.id)


def locate(name: PathLike) -> Path:
    """A file's path. "dev" and "train" are fetched from the Hugging Face hub, once."""
    if str(name) not in _HUB_FILES or Path(name).is_file():
        return Path(name).expanduser()
    return fetch(_HUB_REPO, _HUB_FILES[str(name)])


def read_questions(
    path: PathLike, most: int | None = None, corpus: Iterable[Passage] = ()
) -> list[Question]:
    """A context may also name its paragraphs by title, when they are in `corpus`."""
    titled = {passage.title: passage for passage in corpus}
    marked: set[bool] = set()

    def question(row: dict[str, Any], number: int) -> Question:
        parsed = _question(row, number, titled)
        marked.add("paragraphs" in row or "supporting_facts" in row)
        if len(marked) > 1:
            raise ValueError("either all questions have supporting_facts, or none")
        return parsed

    return _read(path, "questions", question, most)


def read_corpus(path: PathLike) -> list[Passage]:
    return _read(path, "passages", lambda row, _: paragraph(row.get("title") or "", row["text"]))


def pooled(questions: Iterable[Question]) -> list[Passage]:
    return list(dict.fromkeys(p for question in questions for p in question.paragraphs))


def paragraph(title: Any, text: str | Sequence[str]) -> Passage:
    """A passage from text or from sentences, whose numbering supporting facts go by."""
    if isinstance(text, str):
        return Passage(title=_text(title), text=text.strip())
    joined, starts = "", []
    for sentence in map(str.strip, text):
        joined += " " if joined and sentence else ""
        starts.append(len(joined))
        joined += sentence
    return Passage(title=_text(title), text=joined, metadata={"sentence_starts": starts})


def _read(
    path: PathLike, what: str, convert: Callable[[dict[str, Any], int], T], most: int | None = None
) -> list[T]:
    items = []
    for number, (place, row) in enumerate(itertools.islice(read_records(path), most), 1):
        try:
            if not isinstance(row, dict):
                raise TypeError(f"it is {row!r:.40}, not an object with fields")
            items.append(convert({column_key(key): v for key, v in row.items()}, number))
        except KeyError as error:
            raise DataError(f"{path}, {place}: the field {error} is missing.") from error
        except (TypeError, ValueError, AttributeError) as error:
            raise DataError(
                f"{path}, {place} is not in the layout of HotpotQA, 2Wiki or MuSiQue: {error}."
            ) from error
    if not items:
        raise DataError(f"{path} holds no {what}.")
    return items


def _question(row: dict[str, Any], number: int, titled: Mapping[str, Passage]) -> Question:
    text, answer = _text(row["question"]).strip(), row["answer"]
    aliases = row.get("answer_aliases") or []
    answers = [*(answer if isinstance(answer, list) else [answer]), *aliases]
    if not text or not answers or answers[0] is None:
        raise ValueError("its question or its answer is empty")
    if "paragraphs" in row:
        paragraphs = [paragraph(p["title"], p["paragraph_text"]) for p in row["paragraphs"]]
        marks = [part.get("is_supporting") for part in row["paragraphs"]]
        supporting = tuple(itertools.compress(paragraphs, marks))
        facts = [(passage.title, 0) for passage in supporting]
    else:
        context, supporting = _pairs(row.get("context"), "sentences"), ()
        if unknown := [part for part in context if isinstance(part, str) and part not in titled]:
            raise ValueError(f"its context names '{unknown[0]}', which no --corpus holds")
        paragraphs = [titled[p] if isinstance(p, str) else paragraph(*p) for p in context]
        facts = [(_text(t), int(n)) for t, n in _pairs(row.get("supporting_facts"), "sent_id")]
    return Question(
        id=_text(row.get("id", number)),
        text=text,
        answers=tuple(map(_text, answers)),
        paragraphs=tuple(passage for passage in paragraphs if passage.text),
        facts=frozenset(facts),
        supporting=supporting,
    )


def _pairs(value: Any, second: str) -> list[Any]:
    """The original layout has a list of pairs; the hub's has a pair of lists."""
    if isinstance(value, dict):
        return list(zip(value["title"], value[second], strict=True))
    if not isinstance(value, list | None):
        raise TypeError(f"{value!r:.40} is not a list")
    return value or []


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, str | int | float):
        raise TypeError(f"{value!r:.40} is not text")
    return str(value)
