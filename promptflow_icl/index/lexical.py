"""BM25 on tantivy, with the tags that filters select by."""

import hashlib
import json
import math
import os
import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeAlias

from promptflow_icl.errors import needs_extra
from promptflow_icl.index.manifest import damaged
from promptflow_icl.plain import encodable
from promptflow_icl.types import Passage

with needs_extra("An index"):
    import tantivy
    from tantivy import Filter, Occur, Query

# Each inner tuple lists tags, of which a passage must have one.
Conditions: TypeAlias = tuple[tuple[str, ...], ...]

# Each stemmer leaves the other's alphabet alone.
_ANALYZER = (
    tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple())
    .filter(Filter.remove_long(200))
    .filter(Filter.lowercase())
    .filter(Filter.ascii_fold())
    .filter(Filter.stemmer("english"))
    .filter(Filter.stemmer("russian"))
    .build()
)
_STOP_WORDS = frozenset(
    _ANALYZER.analyze(
        "a an and are as at be but by for if in into is it no not of on or such that the their "
        "then there these they this to was will with"
    )
)
_LARGE = 50_000
# The breve of й stays: it makes another letter, which the Russian stemmer needs.
_ACCENTS = re.compile("(?<!и)[\u0300-\u036f]|(?<=и)[\u0300\u0301]|\u00ad")
# Thai, Lao, Khmer, kana, Han and Hangul, in which spaces do not mark off words.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0002ffff]+"
)
_COMPOUND = re.compile(r"\b[^\W_]++(?:(?:[_/][^\W_]++)+|\+\+|#(?!\w))")
_JOINED = str.maketrans({"_": "", "/": "", "+": "plus", "#": "sharp"})


def terms(text: str) -> list[str]:
    """The terms of a text, in order."""
    return _ANALYZER.analyze(_spaced(text))


def _spaced(text: str) -> str:
    """The text with every term set off by spaces or punctuation."""
    if not text.isascii():
        bare = _ACCENTS.sub("", unicodedata.normalize("NFKD", encodable(text)).casefold())
        text = _UNSPACED.sub(_characters_and_pairs, unicodedata.normalize("NFC", bare))
    if any(map(text.__contains__, "_/+#")):
        # HTTP/2 is found by its parts, and better still as a whole.
        text = _COMPOUND.sub(lambda found: f"{found[0]} {found[0].translate(_JOINED)} ", text)
    return text


def _characters_and_pairs(found: re.Match[str]) -> str:
    run = found[0]
    pairs = (run[at : at + 2] for at in range(len(run) - 1))
    return f" {' '.join(run)} {' '.join(pairs)} "


def tag(key: str, value: object) -> str:
    """One condition as a term. Values compare as text, so that `page=3` matches 3 and "3"."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = json.dumps(value) if value is None or isinstance(value, bool) else str(value)
    term = encodable(f"{key}\0{text}")
    return term if len(term) < 200 else hashlib.sha256(term.encode()).hexdigest()


def _tags(passage: Passage) -> Iterator[str]:
    yield tag("source", passage.source)
    yield tag("title", passage.title)
    for key, value in passage.metadata.items():
        for item in value if isinstance(value, list) else [value]:
            yield tag(key, item)


def write_lexical(folder: Path, passages: Iterable[Passage]) -> None:
    """Index the passages. Their rows count from 0."""
    schema = (
        tantivy.SchemaBuilder()
        .add_text_field("text", tokenizer_name="terms", index_option="freq")
        .add_text_field("tags", tokenizer_name="raw", index_option="basic")
        .add_integer_field("row", fast=True)
        .build()
    )
    folder.mkdir()
    try:
        index = tantivy.Index(schema, str(folder))
        index.config_reader("manual")
        index.register_tokenizer("terms", _ANALYZER)
        # One thread keeps the rows in order, so that ties fall the same way in every build.
        writer = index.writer(heap_size=1_000_000_000, num_threads=1)
        for row, passage in enumerate(passages):
            document = tantivy.Document()
            document.add_integer("row", row)
            document.add_text("text", _spaced(str(passage)))
            for term in _tags(passage):
                document.add_text("tags", term)
            writer.add_document(document)
        writer.commit()
        writer.wait_merging_threads()
    except ValueError as error:
        # tantivy has no other error, even for a full disk.
        raise OSError(f"cannot write the BM25 index ({error})") from error
    # tantivy writes some files for their owner alone, whatever the umask allows.
    for file in folder.iterdir():
        file.chmod(folder.stat().st_mode & 0o666)


class Lexical:
    """A written BM25 index, memory-mapped."""

    terms = staticmethod(terms)

    def __init__(self, folder: Path) -> None:
        # tantivy makes a lock file even to read. Through links, the index may be read-only.
        self._home = folder.parent.parent
        with self._reading(), ExitStack() as stack:
            if not os.access(folder, os.W_OK):
                links = stack.enter_context(tempfile.TemporaryDirectory())
                for file in set(folder.iterdir()) - set(folder.glob("*.lock")):
                    Path(links, file.name).symlink_to(file.resolve())
                folder = Path(links)
            index = tantivy.Index.open(str(folder))
            index.config_reader("manual")
            self._schema, self._searcher = index.schema, index.searcher()
        self.idf("")  # tantivy opens some files only at the first query.

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # tantivy panics on damaged bytes, with an error that is no Exception and has no module.
            if isinstance(error, ValueError) or type(error).__name__ == "PanicException":
                raise damaged(self._home, error) from error
            raise

    def __len__(self) -> int:
        return self._searcher.num_docs

    def idf(self, term: str) -> float:
        with self._reading():
            having = self._searcher.doc_freq("text", term)
        return math.log(1 + (len(self) - having + 0.5) / (having + 0.5))

    def search(self, text: str, k: int, conditions: Conditions) -> list[tuple[int, float]]:
        words = set(terms(text))
        common = _STOP_WORDS
        if len(self) > _LARGE:
            # A term that most passages have weighs almost nothing, and takes most of the time.
            common |= {word for word in words if self.idf(word) < math.log(2)}
        clauses = [
            (Occur.Should, Query.term_query(self._schema, "text", word, "freq"))
            for word in sorted(words - common or words)
        ]
        query = Query.boolean_query(clauses)
        if conditions:
            query = Query.boolean_query([(Occur.Must, query), (Occur.Must, self._all(conditions))])
        return sorted(self._best(query, k), key=lambda hit: (-hit[1], hit[0]))

    def rows(self, conditions: Conditions) -> list[int]:
        """The rows that meet all the conditions."""
        query = self._all(conditions)
        with self._reading():
            counted: Any = self._searcher.search(query, 1)
        return [row for row, _ in self._best(query, counted.count)]

    def _all(self, conditions: Conditions) -> Query:
        each = [Query.term_set_query(self._schema, "tags", list(tags)) for tags in conditions]
        return Query.const_score_query(Query.boolean_query([(Occur.Must, q) for q in each]), 0.0)

    def _best(self, query: Query, k: int) -> list[tuple[int, float]]:
        k = min(k, len(self))
        with self._reading():
            hits = self._searcher.search(query, k, count=False).hits if k > 0 else []
            rows: list[Any] = self._searcher.fast_field_values("row", [at for _, at in hits])
        return [(row, score) for row, (score, _) in zip(rows, hits, strict=True)]
