"""How often the assistant answers rightly, answers wrongly and declines.

    python benchmarks/answers.py DATA docs|xquad|mtrag [--lm SPEC [--plain]] [--split tune]

Without --lm it measures the embedded reader. --plain measures a "passages, then question" prompt
over the same search. A rerun goes on where the last one stopped, so use a new --out after a change.

The questions in docs_questions.csv are model-written, and have a blank value where the documents
hold no answer. Its odd rows are for tuning.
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
from promptflow_icl.evaluation.scores import summarise

Row = dict[str, Any]
Ask = Callable[[str, list[Any]], icl.Answer]
Corpora = dict[str, Any]
TUNING_ARTICLES = 16
MOST_WORDS = 80


def docs(data: Path, tune: bool) -> tuple[Corpora, list[Row]]:
    with Path(__file__).with_name("docs_questions.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))[0 if tune else 1 :: 2]
    return {row["folder"]: data / "docs" / row["folder"] for row in rows}, rows


def xquad(data: Path, tune: bool) -> tuple[Corpora, list[Row]]:
    """Every other paragraph is indexed. Questions on the rest should be declined."""
    articles = json.loads((data / "xquad/en.json").read_text())["data"]
    paragraphs = [(n, a["title"], p) for n, a in enumerate(articles) for p in a["paragraphs"]]
    passages, rows = [], []
    for number, (article, title, paragraph) in enumerate(paragraphs):
        if held := number % 2 == 0:
            text, source = paragraph["context"], f"paragraph-{number}"
            passages.append(icl.Passage(title=title.replace("_", " "), text=text, source=source))
        for asked in paragraph["qas"] if (article < TUNING_ARTICLES) == tune else ():
            gold = {"source": source, "value": asked["answers"][0]["text"]} if held else {}
            rows.append({"folder": "xquad", "question": asked["question"], "value": "", **gold})
    random.Random(0).shuffle(rows)
    return {"xquad": passages}, rows[:300]


def mtrag(data: Path, tune: bool) -> tuple[Corpora, list[Row]]:
    """Every third conversation is for tuning."""
    lines = (data / "mtrag/conversations.jsonl").read_text().splitlines()
    rows = [json.loads(line) for n, line in enumerate(lines) if (n % 3 == 0) == tune]
    return {"mtrag": data / "mtrag/corpus.jsonl"}, [row | {"folder": "mtrag"} for row in rows]


def plain_prompt(index: icl.Index, lm: icl.LM) -> Ask:
    """What a short script would send: five passages, then the question, after the history."""

    def ask(question: str, history: list[Any]) -> icl.Answer:
        passages = index.search(question, 5)
        text = "\n\n".join([*map(str, passages), f"Question: {question}"])
        rule = 'Answer briefly from the passages. If they do not say, write "unanswerable".'
        turns = [{"role": "system", "content": rule}, *history, {"role": "user", "content": text}]
        prompt = icl.Prompt("", tuple(icl.Message(**turn) for turn in turns))
        reply = lm.submit(icl.Request(prompt=prompt, max_tokens=400)).result().completions[0].text
        if "unanswerable" in reply.lower():
            return icl.Answer(None, query=question)
        return icl.Answer(reply, tuple(map(icl.Citation.of, passages)), query=question)

    return ask


def holds(answer: icl.Answer, value: str) -> bool:
    def has(wanted: str) -> bool:
        if "=" not in wanted:
            return bool(icl.answer_match(answer, wanted))
        # A parameter must be written as code: answer_match would take the plain word "proxy".
        return wanted in answer.text or f"`{wanted.removesuffix('=')}`" in answer.text

    return any(map(has, filter(None, value.split("|"))))


def outcome_of(row: Row, ask: Ask) -> Row:
    history = list(row.get("history", ()))
    for question in filter(None, row.get("earlier", "").split("|")):
        reply = ask(question, history).text
        history += [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]
    started, cpu = time.perf_counter(), time.process_time()
    answer = ask(row["question"], history)
    return row | {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": time.process_time() - cpu,
        "reply": answer.text,
        "query": answer.query,
        "declined": answer.answer is None,
        "asks_back": answer.answer is not None and not answer.citations,
        "holds": holds(answer, row.get("value", "")),
        "words": len(" ".join(answer.text.split("```")[::2]).split()),
        "sources": [cited.source for cited in answer.citations],
        "ids": [cited.id.partition("#")[0] for cited in answer.citations],
    }


def outcomes(rows: list[Row], askers: dict[str, Ask], log: Path) -> Iterator[Row]:
    done = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    yield from done[: len(rows)]
    for row in rows[len(done) :]:
        outcome = outcome_of(row, askers[row["folder"]])
        with log.open("a") as file:
            file.write(json.dumps(outcome) + "\n")
        yield outcome


def rate(title: str, rows: list[Row], counts: Callable[[Row], Any]) -> None:
    if rows:
        print(f"{title}: {summarise([float(bool(counts(row))) for row in rows])} of {len(rows)}")


def is_answered(row: Row) -> bool:
    return not (row["declined"] or row["asks_back"])


def report_questions(rows: list[Row]) -> None:
    held = [row for row in rows if row["value"]]
    rate("Right, of answerable", held, lambda row: row["holds"] and row["words"] <= MOST_WORDS)
    rate("Wrong, of all", rows, lambda row: is_answered(row) and not row["holds"])
    rate("Declined, of unanswerable", [r for r in rows if not r["value"]], lambda r: r["declined"])
    sourced = [row for row in held if "source" in row]
    rate("Cites its paragraph first", sourced, lambda row: row["sources"][:1] == [row["source"]])


def report_conversations(rows: list[Row]) -> None:
    def of(kind: str) -> list[Row]:
        return [row for row in rows if row["answerability"] == kind]

    def cites_no_gold(row: Row) -> bool:
        return is_answered(row) and set(row["ids"]).isdisjoint(row["passage_ids"])

    for kind in ("answerable", "partial"):
        rate(f"Refusals, {kind}", of(kind), lambda row: row["declined"])
        rate(f"Answers that cite no gold passage, {kind}", of(kind), cites_no_gold)
    for kind in ("unanswerable", "underspecified"):
        rate(f"Wrong answers, {kind}", of(kind), is_answered)


def main() -> None:
    sets = {"docs": docs, "xquad": xquad, "mtrag": mtrag}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("set", choices=sets)
    parser.add_argument("--split", choices=["test", "tune"], default="test")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--lm")
    parser.add_argument("--plain", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("runs/assistant"), help="Resumes there.")
    flags = parser.parse_args()
    if flags.plain and not flags.lm:
        parser.error("--plain needs --lm")

    corpora, rows = sets[flags.set](flags.data, flags.split == "tune")
    lm = icl.connect(flags.lm) if flags.lm else None
    reader = lm.info.name.replace("/", "-") if lm else "embedded"
    log = flags.out / f"{flags.set}-{flags.split}-{reader}{'-plain' * flags.plain}.jsonl"
    askers: dict[str, Ask] = {}
    with icl.using(lm):
        for name, corpus in corpora.items():
            index = icl.Index.build(corpus, flags.out / name)
            if lm and flags.plain:
                askers[name] = plain_prompt(index, lm)
            else:
                (assistant := icl.Assistant(index)).load_models()
                askers[name] = assistant.ask
        rows = list(outcomes(rows[: flags.limit], askers, log))

    (report_conversations if flags.set == "mtrag" else report_questions)(rows)
    for clock in ("seconds", "cpu_seconds"):
        times = sorted(row[clock] for row in rows)
        slow = times[len(times) * 9 // 10]
        print(f"{clock}: median {statistics.median(times):.2f}, nine in ten {slow:.2f}")
    print(f"The replies are in {log}")


if __name__ == "__main__":
    main()
