"""Records as the page shows them. Values become text here, since JavaScript rounds long numbers."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from promptflow_icl.evaluation.folder import Record
from promptflow_icl.evaluation.metrics import label
from promptflow_icl.evaluation.scores import scale_of
from promptflow_icl.types import Usage


def row_views(rows: Sequence[Sequence[Record]], metrics: list[str]) -> dict[str, Any]:
    """A row has the records of one example: one from each run."""
    records = [record for row in rows for record in row]
    scales = {name: scale_of(record["scores"][name] for record in records) for name in metrics}
    # An expected list holds aliases only if the program's result is no list.
    kinds = {isinstance(r["prediction"], list) for r in records if r["prediction"] is not None}

    def expected(record: Record) -> list[str]:
        value = record["expected"]
        has_aliases = isinstance(value, list) and value and kinds == {False}
        return list(map(_text, value if has_aliases else [value]))

    def result(record: Record) -> dict[str, Any]:
        return {
            "prediction": _text(record["prediction"]),
            "scores": [scale * record["scores"][name] for name, scale in scales.items()],
            "tokens": Usage(**record["usage"]).total_tokens,
            **{name: record[name] for name in ("error", "missed", "detail")},
        }

    def full_marks(name: str) -> float:
        return 100.0 if scales[name] == 100 else max(record["scores"][name] for record in records)

    views = [
        {
            "id": row[-1]["id"],
            "inputs": _named(row[-1]["inputs"]),
            "expected": expected(row[-1]),
            "labels": row[-1].get("labels"),
            "results": list(map(result, row)),
        }
        for row in rows
    ]
    return {"rows": views, "metrics": metrics, "full_marks": list(map(full_marks, metrics))}


def detail_view(record: Record) -> dict[str, Any]:
    """What a row shows once it is opened."""
    gold = record.get("gold_passages", [])
    names = {label(passage["name"]) for passage in gold}
    feedback: dict[str, list[str]] = {}
    for metric, text in record.get("feedback", {}).items():
        feedback.setdefault(text, []).append(metric)
    return {
        "feedback": [[", ".join(metrics), text] for text, metrics in feedback.items()],
        "gold": gold,
        "trace": _call_view(record["trace"], names) if record.get("trace") else None,
        "judges": [_call_view(trace, names) for trace in record.get("judge_traces", [])],
    }


def _call_view(trace: Mapping[str, Any], gold: set[str], parent: str = "") -> dict[str, Any]:
    """Traces of format 1 have no kind, inputs or roles, and their searches are no calls."""
    kind, children, inputs = trace.get("kind"), trace.get("children", []), trace.get("inputs", {})
    # A row shows the program's inputs, and a prompt those of a model step.
    given = _named(inputs) if parent and kind != "model" else []
    if not any(child.get("kind") == "search" for child in children) and kind != "search":
        given += [["query", query] for query in trace.get("queries", [])]
    results = [["rationale", trace["rationale"]]] if trace.get("rationale") else []
    if votes := trace.get("votes"):
        results.append(["votes", ", ".join(f"{_text(v['value'])} ×{v['count']}" for v in votes)])
    if scored := trace.get("probabilities"):
        listed = (f"{_text(each['value'])} {each['probability']:.2f}" for each in scored)
        results.append(["probabilities", ", ".join(listed)])
    if not trace.get("error") and kind != "search" and (kind == "program" or not children):
        results.append(["value", _text(trace["value"])])
    return {
        "name": trace["name"].removeprefix(f"{parent}/"),
        "seconds": trace["seconds"],
        "discarded": trace.get("discarded"),
        "given": given,
        "passages": _passage_views(trace, gold),
        "children": [_call_view(child, gold, trace["name"]) for child in children],
        "exchanges": [_exchange_view(e, trace.get("error")) for e in trace.get("exchanges", [])],
        "results": results,
        "error": trace.get("error"),
    }


def _passage_views(trace: Mapping[str, Any], gold: set[str]) -> list[dict[str, Any]]:
    """Those that the step was given, and then the runners-up, of which a trace keeps the start."""
    given = trace.get("passages", [])
    others = [
        ranked
        for ranked in trace.get("ranked", [])
        if not any(
            (p["id"], p["title"]) == (ranked["id"], ranked["title"])
            and p["text"].startswith(ranked["text"])
            for p in given
        )
    ]
    return [
        {
            "title": passage["title"],
            "text": passage["text"],
            "gold": not gold.isdisjoint(label(passage.get(n, "")) for n in ("title", "id")),
            "runner_up": 0 < len(given) <= position,
        }
        for position, passage in enumerate((*given, *others))
    ]


def _exchange_view(exchange: Mapping[str, Any], call_error: str | None) -> dict[str, Any]:
    usage, turns = exchange["usage"], exchange.get("messages")
    facts = [
        exchange.get("model"),
        exchange["demos"] and f"{exchange['demos']} demonstrations",
        usage["requests"] and f"{usage['prompt_tokens']:,} + {usage['completion_tokens']:,} tokens",
        exchange["cached"] and "a recorded reply",
        exchange.get("error") and "no reply",
    ]
    return {
        "heading": f"Prompt: {', '.join(filter(None, facts))}".removesuffix(": "),
        "prompt": [[t["role"], t["content"]] for t in turns or []] or [["", exchange["prompt"]]],
        "replies": [["reply", text] for text in exchange["completions"]],
        "notes": [*exchange["notes"], *({exchange.get("error")} - {None, call_error})],
    }


def _named(values: Mapping[str, Any]) -> list[list[str]]:
    return [[name, _text(value)] for name, value in values.items()]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
