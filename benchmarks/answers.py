"""How often the assistant answers, cites and declines rightly, with its embedded defaults.

    python benchmarks/answers.py DATA xquad|mtrag|docs [--split tune] [--limit N] [--out DIR]

The questions in docs_questions.csv, and the files that answer them, are model-written.
"""

import argparse
import csv
import json
import random
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import promptflow_icl as icl
from promptflow_icl.cli.assistant import READER
from promptflow_icl.evaluation.scores import difference, summarise

Row = dict[str, Any]
TUNING_ARTICLES = 16


def xquad(data: Path, tune: bool, folder: Path) -> tuple[icl.Index, list[Row]]:
    """Every other paragraph is indexed. Questions on the rest should be declined."""
    articles = json.loads((data / "xquad/en.json").read_text())["data"]
    paragraphs = [(n, a["title"], p) for n, a in enumerate(articles) for p in a["paragraphs"]]
    passages, rows = [], []
    for number, (article, title, paragraph) in enumerate(paragraphs):
        if held := number % 2 == 0:
            text, source = paragraph["context"], f"paragraph-{number}"
            passages.append(icl.Passage(title=title.replace("_", " "), text=text, source=source))
        for asked in paragraph["qas"] if (article < TUNING_ARTICLES) == tune else ():
            gold = {"files": [source], "answer": asked["answers"][0]["text"]} if held else {}
            rows.append({"question": asked["question"], "files": [], **gold})
    random.Random(0).shuffle(rows)
    return icl.Index.build(passages, folder), rows[:300]


def docs(data: Path, tune: bool, folder: Path) -> tuple[icl.Index, list[Row]]:
    with Path(__file__).with_name("docs_questions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if (row["split"] == "tune") == tune]
    asked = [{"question": row["question"], "files": row["files"].split()} for row in rows]
    return icl.Index.build(data / "docs", folder), asked


def mtrag(data: Path, tune: bool, folder: Path) -> tuple[icl.Index, list[Row]]:
    """Every third conversation is for tuning."""
    lines = (data / "mtrag/conversations.jsonl").read_text().splitlines()
    rows = [json.loads(line) for n, line in enumerate(lines) if (n % 3 == 0) == tune]
    return icl.Index.build(data / "mtrag/corpus.jsonl", folder), rows


class Recording(icl.Assistant):
    """Keeps what the latest question found, so that recall needs no second search."""

    def find(self, question: str, exchanges: Any = ()) -> Any:
        self.found = super().find(question, exchanges)
        return self.found


def answered(assistant: Recording, rows: list[Row], log: Path) -> Iterator[Row]:
    """Each row with its outcome. A rerun goes on where the log ends."""
    done = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    yield from done[: len(rows)]
    if rows[len(done) :]:
        assistant.ask("What is this about?")
    for row in rows[len(done) :]:
        started = time.perf_counter()
        run = assistant.ask.run(row["question"], row.get("history", ()))
        answer = run.value
        outcome = row | {
            "seconds": time.perf_counter() - started,
            "reply": str(answer),
            "query": answer.query,
            "score": assistant.found.score,
            "declined": answer.answer is None,
            "match": icl.answer_match(answer, row.get("answer")),
            "cited": [Path(cited.source).name for cited in answer.citations],
            "cited_ids": [cited.id for cited in answer.citations],
            "real": all(cited.quote and cited.quote in cited.text for cited in answer.citations),
            "found": [passage.id for passage in assistant.found.passages[:5]],
            # The first search is for the last turn alone.
            "alone": [passage.id for passage in run.passages[:5]],
        }
        with log.open("a") as file:
            file.write(json.dumps(outcome) + "\n")
        yield outcome


def rate(title: str, rows: list[Row], counts: Callable[[Row], Any]) -> None:
    if rows:
        print(f"{title}: {summarise([float(counts(row)) for row in rows])} of {len(rows)}")


def recall(row: Row, ids: str) -> float:
    found = {id_.partition("#")[0] for id_ in row[ids]}
    return statistics.fmean(id_ in found for id_ in row["passage_ids"])


def report_conversations(rows: list[Row]) -> None:
    held = [row for row in rows if row["passage_ids"]]
    rate("Recall@5, the last turn alone", held, lambda row: recall(row, "alone"))
    rate("Recall@5, the assistant", held, lambda row: recall(row, "found"))
    gains = [recall(row, "found") - recall(row, "alone") for row in held]
    print(f"Paired difference: {difference(gains)}")
    for kind in ("answerable", "partial"):
        own = [row for row in rows if row["answerability"] == kind]
        rate(f"Wrong refusals, {kind}", own, lambda row: row["declined"])
        rate(
            f"Answers that cite no gold passage, {kind}",
            own,
            lambda row: not (row["declined"] or recall(row, "cited_ids")),
        )
    for kind in ("unanswerable", "underspecified"):
        own = [row for row in rows if row["answerability"] == kind]
        rate(f"Wrong answers, {kind}", own, lambda row: not row["declined"])


def report_questions(rows: list[Row]) -> None:
    held = [row for row in rows if row["files"]]
    rate("Rightly declined", [row for row in rows if not row["files"]], lambda row: row["declined"])
    rate(
        "Answered, citing its source",
        held,
        lambda row: row["cited"][:1] in ([f] for f in row["files"]),
    )
    rate("Holds the gold answer", [row for row in held if "answer" in row], lambda r: r["match"])


def main() -> None:
    sets = {"xquad": xquad, "docs": docs, "mtrag": mtrag}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("set", choices=sets)
    parser.add_argument("--split", choices=["test", "tune"], default="test")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--lm", default=READER)
    parser.add_argument("--out", type=Path, default=Path("runs/assistant"), help="Resumes there.")
    flags = parser.parse_args()
    index, rows = sets[flags.set](flags.data, flags.split == "tune", flags.out / flags.set)
    log = flags.out / f"{flags.set}-{flags.split}.jsonl"
    with icl.using(flags.lm):
        rows = list(answered(Recording(index), rows[: flags.limit], log))
    (report_conversations if flags.set == "mtrag" else report_questions)(rows)
    rate("Every quote is real", [row for row in rows if not row["declined"]], lambda r: r["real"])
    seconds = sorted(row["seconds"] for row in rows if not row["declined"])
    slow = seconds[len(seconds) * 9 // 10]
    print(f"Seconds an answer: median {statistics.median(seconds):.2f}, nine in ten {slow:.2f}")
    print(f"The replies are in {log}")


if __name__ == "__main__":
    main()
