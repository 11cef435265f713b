"""Teaches a small model what a program does, so that it needs no demonstrations."""

import json
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from promptflow_icl.core.draft import digest
from promptflow_icl.core.scope import using
from promptflow_icl.core.step import Step
from promptflow_icl.core.threads import as_finished, check_count
from promptflow_icl.core.trace import Trace
from promptflow_icl.errors import DataError
from promptflow_icl.evaluation.evaluate import checked
from promptflow_icl.evaluation.folder import claimed
from promptflow_icl.evaluation.metrics import Metric, exact_match, measure
from promptflow_icl.evaluation.settings import describe, describe_function
from promptflow_icl.files import PathLike, read_records, replacing
from promptflow_icl.lm.connect import DEFAULT_MODEL
from promptflow_icl.lm.hardware import import_torch
from promptflow_icl.progress import progress
from promptflow_icl.template.render import render, write_reply
from promptflow_icl.template.signature import taken_by
from promptflow_icl.tuning.bootstrap import training_run
from promptflow_icl.types import LM, Example, Message, Mode, Prompt


@dataclass(frozen=True)
class Distilled:
    """`lm` is the spec of the trained model. `losses` has the mean loss of each epoch."""

    traces: Path
    calls: int
    adapter: Path | None
    losses: tuple[float, ...]

    @property
    def lm(self) -> str:
        if self.adapter is None:
            raise DataError("No adapter was trained: epochs was 0.")
        return f"hf:{self.adapter}"


def distill(
    program: Step[..., Any],
    train: Iterable[Example],
    metric: Metric = exact_match,
    *,
    out: PathLike,
    student: str = DEFAULT_MODEL,
    teacher: LM | str | None = None,
    reward: Callable[..., float] | None = None,
    threshold: float = 1.0,
    epochs: int = 2,
    learning_rate: float = 1e-3,
    rank: int = 8,
    seed: int = 0,
    concurrency: int = 32,
) -> Distilled:
    """Run the program, keep the runs that score `threshold`, and train a LoRA adapter on them.

    A `reward(value)` takes the metric's place, for examples with no labels. The folder `out` gets
    traces.jsonl, which a rerun reuses, and the adapter. With `epochs=0` nothing is trained.
    """
    check_count("epochs", epochs, least=0)
    check_count("rank", rank)
    examples, folder = checked(program, train), Path(out)
    import_torch("distill")
    from promptflow_icl.lm.embedded.model import load
    from promptflow_icl.lm.embedded.training import train_adapter

    # Loaded first, so that a wrong name fails before the teacher's work.
    model = load(student.removeprefix("hf:"), None, None)

    def attempt(example: Example) -> Trace | None:
        if (run := training_run(program, example)) is None:
            return None
        if reward is None:
            return run.trace if measure(metric, program, run, example) >= threshold else None
        score = reward(run.value, **taken_by(reward, example.inputs, after=1))
        return run.trace if score >= threshold else None

    with using(teacher, seed=seed):
        settings = {
            "step": describe(program),
            "accepted": [describe_function(reward or metric), threshold],
            "examples": digest(examples),
            "student": [model.info.name, seed, rank, learning_rate],
        }
        with claimed(folder, "promptflow_icl distillation", settings):
            if not (traces := folder / "traces.jsonl").exists():
                _export(attempt, examples, traces, model.info.mode, concurrency)
            pairs = [_pair(record) for _, record in read_records(traces)]
            if not epochs:
                return Distilled(traces, len(pairs), None, ())
            random.Random(seed).shuffle(pairs)
            losses = train_adapter(
                model, pairs, folder / "adapter", epochs, learning_rate, rank, seed
            )
    return Distilled(traces, len(pairs), folder / "adapter", tuple(losses))


def _export(
    attempt: Callable[[Example], Trace | None],
    examples: list[Example],
    path: Path,
    mode: Mode,
    concurrency: int,
) -> None:
    outcomes, lines = as_finished(attempt, examples, concurrency), {}
    with closing(outcomes), progress("Teaching", len(examples)) as advance:
        for position, outcome in outcomes:
            if trace := outcome.result():
                lines[position] = "".join(json.dumps(call) + "\n" for call in _calls(trace, mode))
            advance(1)
    if not any(lines.values()):
        raise DataError(
            f"No model call in {len(examples)} runs was accepted, so there is nothing to learn. "
            "Try a stronger teacher= or a lower threshold=."
        )
    with replacing(path) as file:
        file.writelines(lines[position] for position in sorted(lines))


def _calls(root: Trace, mode: Mode) -> Iterator[dict[str, Any]]:
    """Each model call, as the student will meet it: in its own format, with no demonstrations."""
    for trace in root.walk(kept=True):
        if trace.kind == "model":
            form = trace.source.form
            inputs, reason = {**form.signature.defaults, **trace.inputs}, bool(trace.rationale)
            prompt = render(form, mode, inputs, (), instructions=form.instructions, reason=reason)
            reply = write_reply(form, trace.value, trace.rationale)
            if prompt.messages:
                turns = (*prompt.messages, Message("assistant", reply))
                yield {"step": trace.name, "messages": list(map(asdict, turns))}
            else:
                yield {"step": trace.name, "prompt": prompt.text, "completion": f" {reply}"}


def _pair(record: dict[str, Any]) -> tuple[Prompt, str]:
    if "messages" not in record:
        return Prompt(record["prompt"]), record["completion"].strip()
    *asked, reply = (Message(**turn) for turn in record["messages"])
    return Prompt(messages=tuple(asked)), reply.content
