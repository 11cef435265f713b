"""Accuracy against how often an example's terms occur in text (Razeghi et al. 2022)."""

import functools
import re
import sys
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from promptflow_icl.core.draft import text_of
from promptflow_icl.demonstrate.few_shot import few_shot
from promptflow_icl.errors import DataError, DefinitionError, needs_extra
from promptflow_icl.evaluation.scores import summarise
from promptflow_icl.files import PathLike
from promptflow_icl.lab.result import Result, workspace
from promptflow_icl.lab.rows import Row, distinct, draw_curves, grouped, having, overlap, row_of
from promptflow_icl.lab.task import LIMIT, SAMPLES, AnyStep, Source, Task, load_task
from promptflow_icl.lab.trials import Trial, counts, run_trials
from promptflow_icl.progress import progress
from promptflow_icl.tabular.records import column_key
from promptflow_icl.tabular.tables import read_table
from promptflow_icl.tabular.workbooks import read_sheet
from promptflow_icl.types import LM

Term = tuple[str, ...]

# A number, a character of a script that has no spaces, or a word.
_HAN, _MARKS = r"\u3040-\u30ff\u3400-\u9fff", r"\u0300-\u036f\u0900-\u0963\u0981-\u0dff"
_WORD = re.compile(rf"\d+(?:[.,]\d+)*|[{_HAN}]|(?:[^\W\d_{_HAN}]|[{_MARKS}])+")
# Not "12.000", which is twelve or twelve thousand.
_COUNT = re.compile(r"(\d{1,18}|\d{1,3}(?:,\d{3}){1,5})(?:\.0)?")
_GROUPS = 4


def frequency(
    data: Source | None = None,
    train: Source | None = None,
    *,
    corpus: PathLike | None = None,
    table: PathLike | None = None,
    k: int | Sequence[int] = 4,
    lm: LM | str | None = None,
    step: AnyStep | None = None,
    columns: Mapping[str, str] | None = None,
    limit: int | None = LIMIT,
    seed: int = 0,
    out: PathLike | None = None,
) -> Result:
    """Group the examples by the count of their rarest term, and score each group.

    Counts come from `corpus`, a file or folder of documents, or from a `table` of terms and counts.
    """
    ks = counts(k)
    if data is None and not (corpus or table):
        corpus = SAMPLES / "news.txt"
    if (corpus is None) == (table is None):
        raise DefinitionError("frequency needs one source of counts: --corpus or --counts.")
    task = load_task(data, train, step, columns, limit, seed, "capitals.jsonl")
    task.need(ks[-1])
    known = _read_counts(table) if table else None
    terms = _terms(task, known)
    seen = _count(corpus, set().union(*terms)) if corpus else known or {}
    rarest = [min((seen.get(term, 0) for term in own), default=0) for own in terms]
    if len(set(rarest)) < 2:
        raise DataError(
            f"The rarest term of every example has the count {rarest[0]}, so there is nothing to "
            "compare. Give more text or more examples, or name their terms in a column 'terms'."
        )
    model, answering = task.model(lm), task.answering(task.step, 1, None)
    steps = {n: few_shot(task.train, n, seed=seed)(answering) for n in ks}
    trials = [
        Trial({"condition": "all", "k": n}, steps[n], task.data, model, fixed=True) for n in ks
    ]
    with workspace(out, "frequency", model=model.info.name, seed=seed) as folder:
        rows = []
        for whole, [result] in run_trials(trials, task.metric, folder, override=bool(lm)):
            for low, high in _spans(rarest):
                own = [r for r in result.records if low <= rarest[r["position"]] <= high]
                name = f"count {low:,}–{high:,}" if high > low else f"count {low:,}"
                score = summarise([sum(record["scores"].values()) for record in own])
                about = {"counts": [low, high], "failed": sum("error" in r for r in own)}
                rows.append(row_of(name, whole["k"], score, len(own), **about))
        rare, *_, common = having(rows, k=ks[-1])
        doubt = "; the intervals overlap" if overlap(rare, common) else ""
        finding = (
            f"With k={ks[-1]}, examples with the commonest terms score {common['score']:.0f}, and "
            f"with the rarest {rare['score']:.0f}{doubt}."
        )
        draw = functools.partial(_draw, rows, task.unit)
        return Result(task.title(model), rows, finding, draw).saved(out)


def _spans(found: list[int]) -> list[tuple[int, int]]:
    """Ranges of counts that hold about as many examples each. Equal counts stay together."""
    ordered, values = sorted(found), sorted(set(found))
    tops = sorted({ordered[(len(found) * n - 1) // _GROUPS] for n in range(1, _GROUPS + 1)})
    tops = tops if tops[1:] else values[-2:]
    lows = [values[0], *(values[values.index(top) + 1] for top in tops[:-1])]
    return list(zip(lows, tops, strict=True))


def _words(text: str) -> Term:
    return tuple(_WORD.findall(unicodedata.normalize("NFKC", text).casefold()))


def _runs(words: Term, sizes: Collection[int]) -> Iterator[Term]:
    return (words[at : at + size] for size in sizes for at in range(len(words) - size + 1))


def _terms(task: Task, known: Mapping[Term, int] | None) -> list[set[Term]]:
    """Those in an example's column `terms`; else its words, or the table's entries in it."""
    if all(example.metadata.get("terms") for example in task.data):
        named = [example.metadata["terms"] for example in task.data]
        lists = (own if isinstance(own, list) else str(own).split("|") for own in named)
        return [{_words(str(term)) for term in own} - {()} for own in lists]
    sizes = set(map(len, known)) if known else {1}
    found = [set(_runs(_words(text_of(e.inputs, task.text)), sizes)) for e in task.data]
    # Words that most of the examples share are the question's frame.
    spread = Counter(term for own in found for term in own)
    found = [{term for term in own if 2 * spread[term] <= len(found)} for own in found]
    listed = [own & known.keys() for own in found] if known else found
    # A table with most of the words is a word list, and a word that it lacks is a rare one.
    is_word_list = sizes == {1} and 2 * sum(map(len, listed)) > sum(map(len, found))
    return found if is_word_list else listed


def _count(corpus: PathLike, wanted: set[Term]) -> Counter[Term]:
    with needs_extra("Reading a corpus"):
        from promptflow_icl.documents.chunk import Skipped
        from promptflow_icl.documents.chunking import Fit
        from promptflow_icl.documents.reading import read_chunks
        from promptflow_icl.documents.sources import find_files
    files, skipped = find_files([Path(corpus)])
    seen, sizes = Counter[Term](), set(map(len, wanted))
    with progress("Counting", len(files)) as advance:
        for file in files:
            try:
                for chunk in read_chunks(file, Fit(len, sys.maxsize), skipped):
                    runs = _runs(_words(chunk.passage.text), sizes)
                    seen.update(filter(wanted.__contains__, runs))
            except DataError as error:
                skipped.append(Skipped(file.name, str(error)))
            advance(1)
    if skipped:
        first = f"{skipped[0].source}: {skipped[0].reason}"
        if not seen:
            raise DataError(f"No term was found in the corpus. {first}")
        warnings.warn(f"{len(skipped)} files or rows were not counted. {first}", stacklevel=3)
    return seen


def _read_counts(path: PathLike) -> dict[Term, int]:
    """Spellings that differ only in case add up, as they do in a corpus."""
    found = Counter[Term]()
    for place, row in (read_sheet if Path(path).suffix.lower() == ".xlsx" else read_table)(path):
        cells = {column_key(name): value for name, value in row.items()}
        term = cells.get("term", cells.get("word", cells.get("token")))
        count = cells.get("count", cells.get("frequency"))
        if term is None or count is None:
            raise DataError(f"{path} needs the columns term and count, and has {', '.join(row)}.")
        if not (number := _COUNT.fullmatch(count.strip())):
            raise DataError(f"{path}, {place}: {count!r:.40} is not a count, such as 1200.")
        found[_words(term)] += int(number[1].replace(",", ""))
    found.pop((), None)
    if not found:
        raise DataError(f"{path} holds no terms.")
    return found


def _draw(rows: list[Row], unit: str, figure: Any) -> None:
    axes, curves = figure.subplots(), {f"k={k}": own for (k,), own in grouped(rows, "k").items()}
    draw_curves(axes, curves, "condition", distinct(rows, "condition"))
    axes.set_xticklabels(
        [f"{r['condition']}\n{r['n']} examples" for r in having(rows, k=rows[0]["k"])]
    )
    axes.set(xlabel="how often the example's rarest term occurs", ylabel=unit)
    axes.legend()
