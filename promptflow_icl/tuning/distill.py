"""Teaches a small model what a program does, so that it needs no demonstrations."""

import functools
import json
import random
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from promptflow_icl.checks import check_count
from promptflow_icl.core.awaiting import resolved
from promptflow_icl.core.call import Call
from promptflow_icl.core.draft import as_names
from promptflow_icl.core.scope import current_lm, forget_connection, using
from promptflow_icl.core.state import StepState, state_of
from promptflow_icl.core.step import Step, step_of
from promptflow_icl.core.strategy import BaseStrategy
from promptflow_icl.core.threads import as_finished
from promptflow_icl.demonstrate.pool import Examples
from promptflow_icl.engines.hardware import import_torch
from promptflow_icl.engines.worker import compute
from promptflow_icl.errors import DataError, DefinitionError, LMError
from promptflow_icl.evaluation.evaluate import checked
from promptflow_icl.evaluation.metrics import Metric, exact_match
from promptflow_icl.files import PathLike, parse_json, read_text, replacing, write_text
from promptflow_icl.lm.connect import DEFAULT_MODEL
from promptflow_icl.plain import digest
from promptflow_icl.progress import progress
from promptflow_icl.template.render import render, write_reply
from promptflow_icl.template.signature import taken_by
from promptflow_icl.tuning.bootstrap import is_accepted, unexpected_error
from promptflow_icl.tuning.folder import keeping_earlier, reply_log
from promptflow_icl.tuning.runner import Outcome, Runner
from promptflow_icl.types import LM, Example, Message, Mode, Prompt

# A line of traces.jsonl.
Record: TypeAlias = dict[str, Any]

_MOST_FAILED = 0.1
_TRAINING = "training.json"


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
    train: Examples,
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
    traces.jsonl, the adapter, and the teacher's replies, so that a rerun pays only for what has
    changed. With `epochs=0` nothing is trained.
    """
    check_count("epochs", epochs, least=0)
    check_count("rank", rank)

    def rewarded(value: Any, _: Any, example: Example) -> float:
        assert reward
        return resolved(reward(value, **taken_by(reward, example.inputs, after=1)))

    judge = rewarded if reward else metric
    examples, folder = checked(program := step_of(program), train, judge), Path(out)
    import_torch("distill")
    from promptflow_icl.engines.model import load
    from promptflow_icl.engines.training import train_adapter

    # Loaded first, so that a wrong name fails before the teacher's work.
    with compute:
        model = load(student.removeprefix("hf:"), None, None)
    traces, adapter = folder / "traces.jsonl", folder / "adapter"
    with reply_log(folder, "promptflow_icl distillation", program.name) as log:
        run = functools.partial(Runner(seed, log).run, program, judge, teacher=teacher)
        records, steps = _teach(run, examples, threshold, model.info.mode, concurrency)
        with keeping_earlier(traces) as draft, replacing(draft) as file:
            file.writelines(json.dumps(record) + "\n" for record in records)
        bare = _for_student(program, program.model_steps() | steps)
        if not epochs:
            return Distilled(bare, traces, len(records), None, ())
        recipe = digest([records, model.version, epochs, learning_rate, rank, seed])
        if (losses := _losses_if_trained(adapter, recipe)) is None:
            pairs = list(map(_pair, records))
            random.Random(seed).shuffle(pairs)
            with keeping_earlier(adapter) as draft:
                losses = train_adapter(model, pairs, draft, epochs, learning_rate, rank, seed)
                write_text(draft / _TRAINING, json.dumps({"recipe": recipe, "losses": losses}))
            forget_connection(f"hf:{adapter}")
    return Distilled(bare, traces, len(records), adapter, tuple(losses))


def _losses_if_trained(adapter: Path, recipe: str) -> list[float] | None:
    """None unless the adapter was made from the same traces, weights and options."""
    path = adapter / _TRAINING
    found = parse_json(read_text(path), path) if path.is_file() else None
    return (
        found.get("losses") if isinstance(found, dict) and found.get("recipe") == recipe else None
    )


def _teach(
    run: Callable[[Example], Outcome],
    examples: list[Example],
    threshold: float,
    mode: Mode,
    concurrency: int,
) -> tuple[list[Record], dict[str, Step[..., Any]]]:
    """The model calls of the accepted runs, and by path every step that ran."""
    records: dict[int, list[Record]] = {}
    steps: dict[str, Step[..., Any]] = {}
    errors: list[str] = []
    with (
        closing(as_finished(run, examples, concurrency)) as finished,
        progress("Teaching", len(examples)) as advance,
    ):
        for position, future in finished:
            outcome = future.result()
            steps |= {path: call.source for path, call in outcome.model_calls()}
            if error := unexpected_error(outcome):
                errors.append(outcome.mask(repr(error)))
            elif is_accepted(outcome, threshold):
                records[position] = list(_records(outcome, mode))
            advance(1)
    if errors:
        failed = f"{len(errors)} of {len(examples)} runs failed. The first: {errors[0]}."
        if len(errors) > _MOST_FAILED * len(examples):
            raise LMError(f"{failed} The others are kept, and a rerun tries just those.")
        warnings.warn(f"distill: {failed}", stacklevel=3)
    if not any(records.values()):
        raise DataError(
            f"No model call in {len(examples)} runs was accepted, so there is nothing to learn. "
            "Try a stronger teacher= or a lower threshold=."
        )
    return [record for position in sorted(records) for record in records[position]], steps


@dataclass(frozen=True)
class on_student(BaseStrategy):
    """The student has learned every step, those too that name a model of their own."""

    def around(self, call: Call) -> Any:
        with using(current_lm(), override=True):
            return call.proceed()


def _for_student(program: Step[..., Any], steps: Mapping[str, Step[..., Any]]) -> Step[..., Any]:
    """The same wording and search, with prompts like those that the student is trained on."""
    states = {}
    for path, state in {**program.states, **{p: state_of(s) for p, s in steps.items()}}.items():
        settings = dict(state.settings)
        if "rank" in (steps[path].keyed if path in steps else settings):
            settings["rank"] = {"method": "direct", "vote": 0}
        template, pools = replace(state.template, demos=[]), dict.fromkeys(state.pools, ())
        states[path] = StepState(state.signature, template, pools, (), settings)
    program = replace(program, states=states)
    return on_student()(program) if any(s.predictor.lm for s in steps.values()) else program


def _records(outcome: Outcome, mode: Mode) -> Iterator[Record]:
    """Each model call, as the student will meet it: in its own format, with no demonstrations."""
    for _, call in outcome.model_calls(kept=True):
        if call.turns:
            raise DefinitionError(f"'{call.step}' calls tools, which distill cannot teach.")
        form, search = call.source.predictor.form, call.source.search
        given = {**form.signature.defaults, **call.inputs}
        inputs = {n: v for n, v in given.items() if n not in as_names(search and search.where)}
        reason = bool(call.rationale)
        prompt = render(form, mode, inputs, (), instructions=form.instructions, reason=reason)
        reply = write_reply(form, call.value, call.rationale, mode=mode)
        record: Record = {"prompt": prompt.text, "completion": f" {reply}"}
        if prompt.messages:
            turns = (*prompt.messages, Message("assistant", reply))
            record = {"messages": [{"role": t.role, "content": t.content} for t in turns]}
        yield {"step": call.step, **outcome.mask(record)}


def _pair(record: Record) -> tuple[Prompt, str]:
    if "messages" not in record:
        return Prompt(record["prompt"]), record["completion"].strip()
    *asked, reply = (Message(**turn) for turn in record["messages"])
    return Prompt(messages=tuple(asked)), reply.content
