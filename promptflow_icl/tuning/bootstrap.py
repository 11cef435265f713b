"""Turns question-answer pairs into demonstrations for every step inside a program."""

import functools
import random
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

from promptflow_icl.checks import check_count
from promptflow_icl.core.scope import holding_out, using
from promptflow_icl.core.state import StepState, state_of
from promptflow_icl.core.step import Step, step_of
from promptflow_icl.core.threads import each
from promptflow_icl.core.trace import Trace
from promptflow_icl.errors import FATAL, ContextOverflow, ParseError
from promptflow_icl.evaluation.evaluate import checked
from promptflow_icl.evaluation.metrics import Metric, exact_match, measure
from promptflow_icl.plain import digest, plain
from promptflow_icl.progress import progress
from promptflow_icl.template.render import show
from promptflow_icl.types import LM, Example, Passage

P = ParamSpec("P")
R = TypeVar("R")

_PASSAGES_SHOWN = 2


def bootstrap(
    program: Step[P, R],
    train: Iterable[Example],
    metric: Metric = exact_match,
    *,
    k: int = 3,
    threshold: float = 1.0,
    teacher: LM | str | None = None,
    seed: int = 0,
) -> Step[P, R]:
    """Run the program on training examples, in a seeded order, until k score `threshold`.

    Every model call in those runs becomes a demonstration for its own step. `teacher` is a
    model to make the runs with. The given program is unchanged.
    """
    check_count("k", k, least=0)
    waiting = checked(program := step_of(program), train, metric)
    random.Random(seed).shuffle(waiting)
    tried, accepted = len(waiting), list[tuple[Example, Trace]]()
    errors: list[Exception] = []
    judged = functools.partial(training_run, program, metric, threshold)
    with (
        using(teacher, seed=seed, override=True),
        progress(f"Bootstrapping {program.name}", k) as advance,
    ):
        while waiting and (missing := k - len(accepted)):
            batch, waiting = waiting[:missing], waiting[missing:]
            for example, trace in zip(batch, each(judged, batch), strict=True):
                if isinstance(trace, Exception):
                    errors.append(trace)
                elif trace is not None:
                    accepted.append((example, trace))
                    advance(1)
    if errors and len(errors) == tried:
        raise errors[0]
    if k and not accepted:
        warnings.warn(
            f"bootstrap: '{program.name}' got none of {tried} training examples right, so it has "
            "no new demonstrations. Try more examples, a lower threshold= or a teacher=.",
            stacklevel=2,
        )
    return with_demonstrations(program, accepted)


def training_run(
    program: Step[..., Any], metric: Metric, threshold: float, example: Example
) -> Trace | Exception | None:
    """The trace of a run that scores enough, None for one that does not, or what went wrong."""
    try:
        with holding_out(example, path="", states={}):
            run = program.run(**example.inputs)
            return run.trace if measure(metric, program, run, example) >= threshold else None
    except FATAL:
        raise
    except (ParseError, ContextOverflow):
        return None
    except Exception as error:
        return error


def with_demonstrations(program: Step[P, R], runs: Sequence[tuple[Example, Trace]]) -> Step[P, R]:
    """The program with each model call of the runs as a demonstration of its step."""
    states: dict[str, StepState] = {}
    demos: dict[str, dict[str, Example]] = defaultdict(dict)
    for example, root in runs:
        for trace in root.walk(kept=True):
            if trace.kind != "model":
                continue
            path, state = trace.step.removeprefix(root.name), state_of(trace.source)
            states.setdefault(path, state).check_same(state, trace.step)
            demo = _demonstration(trace, example)
            demos[path].setdefault(digest(demo.inputs), demo)
    learned = {
        path: replace(state, traced=tuple(demos[path].values())) for path, state in states.items()
    }
    return replace(program, states={**program.states, **learned})


def _demonstration(trace: Trace, origin: Example) -> Example:
    signature = trace.source.declared
    inputs: dict[str, Any] = {**signature.defaults, **trace.inputs}
    for name in signature.passage_inputs:
        inputs[name] = _shortlist(inputs[name] or [], show(trace.value))
    # What a filtered search found is shown only to calls with the same filter.
    metadata = {
        "origin": digest(origin.inputs),
        **({"where": plain(trace.where)} if trace.where else {}),
    }
    return Example(inputs, trace.value, trace.rationale, metadata=metadata, turns=trace.turns)


def _shortlist(passages: Sequence[Passage], answer: str) -> list[Passage]:
    """The best few, with one that holds the answer: a demonstration should not teach guessing."""
    holder = next((p for p in passages if answer.casefold() in str(p).casefold()), None)
    chosen = list(passages[:_PASSAGES_SHOWN])
    if holder is not None and holder not in chosen:
        chosen[-1] = holder
    # Only what a prompt shows. A saved program holds nothing else of the index.
    return [Passage(title=passage.title, text=passage.text) for passage in chosen]
