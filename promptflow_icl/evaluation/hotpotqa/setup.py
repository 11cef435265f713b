"""What a HotpotQA method is built from: its index, its training examples and its options."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from promptflow_icl.core.step import Step
from promptflow_icl.errors import DataError, needs_extra
from promptflow_icl.evaluation.hotpotqa.questions import (
    Question,
    locate,
    pooled,
    read_corpus,
    read_questions,
)
from promptflow_icl.evaluation.hotpotqa.run import OwnParagraphs, paragraph_key
from promptflow_icl.files import bundled
from promptflow_icl.plain import digest
from promptflow_icl.progress import announce
from promptflow_icl.types import Example, ModelInfo, Passage, Retriever

if TYPE_CHECKING:
    from promptflow_icl.index.index import Index

QA: TypeAlias = Step[[str], str]

SAMPLE = bundled("programs/samples/hotpotqa.json")
SAMPLE_TRAIN = bundled("programs/samples/hotpotqa-train.json")
_SAMPLE_CORPUS = bundled("indexes/sample-corpus/passages.jsonl")
# Enough to draw demonstrations from, and few enough to index in seconds.
_TRAINING_QUESTIONS = 32
_LARGE_BILLIONS = 3


@dataclass(frozen=True)
class Sources:
    """The files that the flags name. None is the sample."""

    data: str | None
    train: str | None
    corpus: Path | None
    index: Path | None
    distractor: bool
    # The server that embedded --index, if one did.
    embedder: str | None = None
    # Whether there is a search for a better program to feed.
    thorough: bool = False

    @functools.cached_property
    def questions(self) -> list[Question]:
        return self._read(self.data, SAMPLE, None)

    @functools.cached_property
    def training(self) -> list[Question]:
        name = self.train or ("train" if self.data == "dev" else None)
        return self._read(name, SAMPLE_TRAIN, _TRAINING_QUESTIONS * (4 if self.thorough else 1))

    def settings(self) -> dict[str, Any]:
        """What a resumed run must agree with. Reads the files, so a bad one fails early."""
        if missing := next((p for p in (self.index, self.corpus) if p and not p.exists()), None):
            raise DataError(f"{missing}: no such file or folder.")
        return {
            "setting": "distractor" if self.distractor else "pooled",
            "data": digest([(q.id, sorted(q.facts), len(q.paragraphs)) for q in self.questions]),
            "train": digest([q.text for q in self.training]) if self.train else None,
        }

    def _read(self, name: str | None, sample: Path, most: int | None) -> list[Question]:
        if name is None:
            return read_questions(sample, most, read_corpus(_SAMPLE_CORPUS))
        return read_questions(locate(name), most, self._corpus)

    @functools.cached_property
    def _corpus(self) -> list[Passage]:
        return read_corpus(self.corpus) if self.corpus else []

    @functools.cached_property
    def retriever(self) -> Retriever:
        if self.index:
            opened = _index_class().open(self.index, embedder=self.embedder)
            # A wrong embedder should fail here, and not at each question.
            opened.corpus().embed_query("Ready?")
            return opened
        if self.distractor:
            if bare := next((q for q in self.questions if not q.paragraphs), None):
                raise DataError(f"--setting distractor needs paragraphs, and '{bare.id}' has none.")
            return OwnParagraphs(_indexed(pooled(self.questions), self.data))
        if self.corpus:
            return _indexed(self._corpus, self.corpus)
        if not (passages := pooled(self.questions)):
            raise DataError(f"{self.data} has no paragraphs. Give them with --corpus or --index.")
        return _indexed(passages, self.data)

    @functools.cached_property
    def training_retriever(self) -> Retriever:
        passages = pooled(self.training)
        return _indexed(passages, "train") if passages else self.retriever


@dataclass(frozen=True)
class Setup:
    """`k`, `shots`, `votes` and `queries` are None unless their flags are set."""

    sources: Sources
    model: ModelInfo
    hops: int
    k: int | None
    seed: int
    shots: int | None
    votes: int | None
    queries: int | None
    # With --load, a saved program brings its own examples.
    loading: bool = False
    training: bool = False

    @property
    def index(self) -> Retriever:
        """Built or opened at first use, and kept under indexes/."""
        return self.train_index if self.training else self.sources.retriever

    @property
    def train_index(self) -> Retriever:
        """The training questions' own paragraphs."""
        return self.sources.training_retriever

    @property
    def train(self) -> list[Example]:
        return [] if self.loading else [question.example() for question in self.sources.training]

    @property
    def model_is_large(self) -> bool:
        """Whether the model's name, such as Qwen3-8B, states a few billion parameters."""
        size = re.search(r"(?i)(?<![\d.])(\d+(?:\.\d+)?)b(?![a-z])", self.model.name)
        return size is not None and float(size[1]) >= _LARGE_BILLIONS


Method: TypeAlias = Callable[[Setup], QA]


def _index_class() -> "type[Index]":
    with needs_extra("Searching"):
        from promptflow_icl.index.index import Index
    return Index


def _indexed(passages: Sequence[Passage], origin: str | Path | None) -> "Index":
    keyed = {paragraph_key(passage): passage for passage in passages}
    path = Path("indexes") / f"{Path(origin or 'sample').stem}-{digest(sorted(keyed))[:8]}"
    if not path.exists():
        announce(f"Indexing {len(keyed):,} passages into {path}, once.")
    marked = (
        replace(passage, id=key, metadata={**passage.metadata, "paragraph": key})
        for key, passage in keyed.items()
    )
    return _index_class().build(marked, path)
