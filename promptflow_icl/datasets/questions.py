"""Reads HotpotQA (original and Hugging Face layouts), 2WikiMultihopQA and MuSiQue."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from promptflow_icl.datasets.hub import HubSet, fetch
from promptflow_icl.datasets.rows import TABLES, listed_cell, records_of
from promptflow_icl.errors import DataError
from promptflow_icl.files import PathLike, bundled
from promptflow_icl.plain import digest
from promptflow_icl.tabular.records import column_key, read_records
from promptflow_icl.types import Example, Passage

T = TypeVar("T")
# A paragraph's title, and the number of one of its sentences.
Fact: TypeAlias = tuple[str, int]

_HUB = HubSet(
    "hotpotqa/hotpot_qa",
    train="distractor/train-00000-of-00002.parquet",
    test="distractor/validation-00000-of-00001.parquet",
)
_HUB_FILES = {"train": _HUB.train, "dev": _HUB.test}
_SAMPLES = {"sample": "hotpotqa.json", "sample-train": "hotpotqa-train.json"}


def load_questions(
    source: PathLike, *, corpus: Iterable[Passage] = (), first: int | None = None
) -> list[Example]:
    """The questions of a file, of HotpotQA's "dev" or "train", or of "sample" or "sample-train".

    An example's output lists the answer and its aliases. Its metadata holds `paragraphs`,
    `supporting_facts`, the `supporting_paragraphs` where a file marks those, and the titles of
    the supporting `passages`. A file may name a paragraph by its title if `corpus` holds it.
    """
    path = Path(source).expanduser()
    if str(source) in _HUB_FILES and not path.is_file():
        path = fetch(_HUB.repo, _HUB_FILES[str(source)])
    elif str(source) in _SAMPLES and not path.is_file():
        path = bundled("programs/samples") / _SAMPLES[str(source)]
        corpus = load_corpus(bundled("indexes/sample-corpus/passages.jsonl"))
    by_title = {passage.title: passage for passage in corpus}
    has_facts: set[bool] = set()

    def question(row: dict[str, Any], number: int) -> Example:
        example = _question(row, number, by_title)
        has_facts.add("paragraphs" in row or "supporting_facts" in row)
        if len(has_facts) > 1:
            raise ValueError("either all questions have supporting_facts, or none")
        return example

    questions = _read(path, "questions", question, first)
    by_id = {each.id: each for each in questions}
    if twin := next((each for each in questions if by_id[each.id] is not each), None):
        raise DataError(f"{path}: two questions have the id '{twin.id}', and predictions go by id.")
    return questions


def load_corpus(path: PathLike) -> list[Passage]:
    """The distinct passages of a file with the fields `title` and `text`."""
    found = _read(path, "passages", lambda row, _: paragraph(row.get("title") or "", row["text"]))
    if not any(passage.text for passage in found):
        raise DataError(f"{path}: the field 'text' is empty in every row.")
    return list(dict.fromkeys(found))


def pooled(questions: Iterable[Example]) -> list[Passage]:
    """The distinct paragraphs of all the questions."""
    return list({p.id: p for each in questions for p in each.metadata["paragraphs"]}.values())


def index_folder(name: PathLike, passages: Iterable[Passage]) -> Path:
    """A folder under indexes/ that only these passages get, so that each set is indexed once."""
    return Path("indexes", f"{Path(name).stem}-{digest(sorted(p.id for p in passages))[:8]}")


def paragraph(title: Any, text: str | Sequence[str]) -> Passage:
    """A passage whose id is its content's. Given sentences, it keeps their numbering."""
    metadata: dict[str, Any] = {}
    if isinstance(text, list | tuple):
        sentences, text, starts = map(str.strip, text), "", []
        for sentence in sentences:
            text += " " if text and sentence else ""
            starts.append(len(text))
            text += sentence
        metadata["sentence_starts"] = starts
    title, text = _text(title), _text(text)
    # `Index.where` filters by metadata, and not by id.
    key = metadata["paragraph"] = digest([title, text])
    return Passage(id=key, title=title, text=text, metadata=metadata)


def _read(
    path: PathLike, what: str, convert: Callable[[dict[str, Any], int], T], most: int | None = None
) -> list[T]:
    records = records_of(path) if Path(path).suffix.lower() in TABLES else read_records(path)
    items = []
    for number, (place, row) in enumerate(itertools.islice(records, most), 1):
        try:
            if not isinstance(row, dict):
                raise TypeError(f"it is {row!r:.40}, not an object with fields")
            items.append(convert({column_key(key): v for key, v in row.items()}, number))
        except KeyError as error:
            raise DataError(f"{path}, {place}: the field {error} is missing.") from error
        except ValueError as error:
            raise DataError(f"{path}, {place}: {error}.") from error
        except (TypeError, AttributeError) as error:
            raise DataError(
                f"{path}, {place} is not in the layout of HotpotQA, 2Wiki or MuSiQue: {error}."
            ) from error
    if not items:
        raise DataError(f"{path} holds no {what}.")
    return items


def _question(row: dict[str, Any], number: int, by_title: Mapping[str, Passage]) -> Example:
    text, answer = _text(row["question"]), row["answer"]
    answers = [*_list(answer), *_list(row.get("answer_aliases") or [])]
    if not text or not answers or answers[0] is None or not _text(answers[0]):
        raise ValueError("its question or its answer is empty")
    if "paragraphs" in row:
        # MuSiQue marks whole paragraphs, not sentences, and its titles repeat.
        paragraphs = [paragraph(p["title"], p["paragraph_text"]) for p in row["paragraphs"]]
        marks = [part.get("is_supporting") for part in row["paragraphs"]]
        supporting = list(itertools.compress(paragraphs, marks))
        facts = [(passage.title, 0) for passage in supporting]
    else:
        context, supporting = _pairs(row.get("context"), "sentences"), []
        if unknown := [part for part in context if isinstance(part, str) and part not in by_title]:
            raise ValueError(f"its context names '{unknown[0]}', which no --corpus holds")
        paragraphs = [by_title[p] if isinstance(p, str) else paragraph(*p) for p in context]
        facts = [(_text(t), int(n)) for t, n in _pairs(row.get("supporting_facts"), "sent_id")]
    metadata = {
        "paragraphs": [passage for passage in paragraphs if passage.text],
        "supporting_facts": sorted(set(facts)),
        "supporting_paragraphs": supporting,
        "passages": list(dict.fromkeys(title for title, _ in facts)),
    }
    outputs = list(map(_text, answers))
    id_ = number if row.get("id") in (None, "") else row["id"]
    return Example({"question": text}, outputs, id=_text(id_), metadata=metadata)


def _pairs(value: Any, second: str) -> list[Any]:
    """The original layout has a list of pairs; the hub's has a pair of lists."""
    if isinstance(value, dict):
        return list(zip(value["title"], value[second], strict=True))
    if not isinstance(value, list | None):
        raise TypeError(f"{value!r:.40} is not a list")
    return value or []


def _list(value: Any) -> list[Any]:
    value = listed_cell(value)
    return value if isinstance(value, list) else [value]


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, str | int | float):
        raise TypeError(f"{value!r:.40} is not text")
    return str(value).strip()
