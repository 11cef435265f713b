"""Teaches a small model what a program does, so that it needs no demonstrations."""

import functools
import json
import random
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from promptflow_icl.checks import check_count
from promptflow_icl.core.scope import using
from promptflow_icl.core.state import StepState
from promptflow_icl.core.step import Step, step_of
from promptflow_icl.core.threads import as_finished
from promptflow_icl.core.trace import Trace
from promptflow_icl.engines.hardware import import_torch
from promptflow_icl.engines.worker import compute
from promptflow_icl.errors import DataError, LMError
from promptflow_icl.evaluation.evaluate import checked
from promptflow_icl.evaluation.folder import claimed
from promptflow_icl.evaluation.metrics import Metric, exact_match
from promptflow_icl.evaluation.settings import describe, describe_function
from promptflow_icl.files import PathLike, replacing
from promptflow_icl.lm.connect import DEFAULT_MODEL
from promptflow_icl.plain import digest
from promptflow_icl.progress import progress
from promptflow_icl.tabular.records import read_records
from promptflow_icl.template.render import render, write_reply
from promptflow_icl.template.signature import taken_by
from promptflow_icl.tuning.bootstrap import training_run
from promptflow_icl.tuning.journal import Journal
from promptflow_icl.types import LM, Example, Message, Mode, Prompt

_MOST_FAILED = 0.1


@dataclass(frozen=True)
class Distilled:
    """Call `program`, which has no demonstrations, on the model `lm`. `losses` are by epoch."""

    program: Step[..., Any]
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

    def rewarded(value: Any, _: Any, example: Example) -> float:
        assert reward
        return reward(value, **taken_by(reward, example.inputs, after=1))

    judge = rewarded if reward else metric
    examples, folder = checked(program := step_of(program), train, judge), Path(out)
    import_torch("distill")
    from promptflow_icl.engines.model import load
    from promptflow_icl.engines.training import train_adapter

    # Loaded first, so that a wrong name fails before the teacher's work.
    with compute:
        model = load(student.removeprefix("hf:"), None, None)
    attempt = functools.partial(training_run, program, judge, threshold)
    plain = _undemonstrated(program)
    with using(teacher, seed=seed, override=True):
        settings = {
            "step": describe(program),
            "accepted": [describe_function(reward or metric), threshold],
            "examples": digest(examples),
            "student": [model.info.name, seed],
            "training": [epochs, rank, learning_rate],
        }
        free = () if (folder / "adapter").exists() else ("training",)
        with claimed(folder, "promptflow_icl distillation", settings, free):
            if not (traces := folder / "traces.jsonl").exists():
                _export(attempt, examples, traces, model.info.mode, concurrency)
            pairs = [_pair(record) for _, record in read_records(traces)]
            if not epochs:
                return Distilled(plain, traces, len(pairs), None, ())
            random.Random(seed).shuffle(pairs)
            losses = train_adapter(
                model, pairs, folder / "adapter", epochs, learning_rate, rank, seed
            )
    return Distilled(plain, traces, len(pairs), folder / "adapter", tuple(losses))


def _export(
    attempt: Callable[[Example], Trace | Exception | None],
    examples: list[Example],
    path: Path,
    mode: Mode,
    concurrency: int,
) -> None:
    done, errors = Journal(journal := path.with_name("teaching.jsonl")), []
    waiting = [position for position in range(len(examples)) if str(position) not in done]
    outcomes = as_finished(lambda position: attempt(examples[position]), waiting, concurrency)
    with closing(outcomes), progress("Teaching", len(examples), done=len(done)) as advance:
        for at, outcome in outcomes:
            if isinstance(trace := outcome.result(), Exception):
                errors.append(trace)
            else:
                done.add(str(waiting[at]), list(_calls(trace, mode)) if trace else [])
            advance(1)
    if errors:
        failed = f"{len(errors)} of {len(examples)} runs failed. The first: {errors[0]!r}."
        if len(errors) > _MOST_FAILED * len(examples):
            raise LMError(f"{failed} The others are kept, and a rerun tries just those.")
        warnings.warn(f"distill: {failed}", stacklevel=3)
    if not any(done.values()):
        raise DataError(
            f"No model call in {len(examples)} runs was accepted, so there is nothing to learn. "
            "Try a stronger teacher= or a lower threshold=, in another folder."
        )
    with replacing(path) as file:
        file.writelines(
            json.dumps(call) + "\n" for at in sorted(done, key=int) for call in done[at]
        )
    journal.unlink()


def _undemonstrated(program: Step[..., Any]) -> Step[..., Any]:
    """The same wording and search, with prompts like those that the student is trained on."""
    states = {}
    for path, state in program.learned().items():
        ranks = "rank" in getattr(program.model_steps().get(path), "keyed", ())
        settings = {
            **state.settings,
            **({"rank": {"method": "direct", "vote": 0}} if ranks else {}),
        }
        template, pools = replace(state.template, demos=[]), dict.fromkeys(state.pools, ())
        states[path] = StepState(state.signature, template, pools, (), settings)
    return replace(program, states=states)


def _calls(root: Trace, mode: Mode) -> Iterator[dict[str, Any]]:
    """Each model call, as the student will meet it: in its own format, with no demonstrations."""
    for trace in root.walk(kept=True):
        if trace.kind == "model":
            form = trace.source.predictor.form
            inputs, reason = {**form.signature.defaults, **trace.inputs}, bool(trace.rationale)
            prompt = render(form, mode, inputs, (), instructions=form.instructions, reason=reason)
            reply = write_reply(form, trace.value, trace.rationale, mode=mode)
            if prompt.messages:
                turns = (*prompt.messages, Message("assistant", reply))
                yield {
                    "step": trace.step,
                    "messages": [{"role": t.role, "content": t.content} for t in turns],
                }
            else:
                yield {"step": trace.step, "prompt": prompt.text, "completion": f" {reply}"}


def _pair(record: dict[str, Any]) -> tuple[Prompt, str]:
    if "messages" not in record:
        return Prompt(record["prompt"]), record["completion"].strip()
    *asked, reply = (Message(**turn) for turn in record["messages"])
    return Prompt(messages=tuple(asked)), reply.content
