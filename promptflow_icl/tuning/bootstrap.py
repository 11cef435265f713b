"""Turns question-answer pairs into demonstrations for every step inside a program."""

import contextlib
import functools
import random
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ParamSpec, TypeVar

from promptflow_icl.checks import check_count
from promptflow_icl.core.snapshot import snapshot
from promptflow_icl.core.state import StepState, state_of
from promptflow_icl.core.step import Step, step_of
from promptflow_icl.core.threads import each
from promptflow_icl.core.trace import Trace
from promptflow_icl.demonstrate.pool import Examples
from promptflow_icl.errors import ContextOverflow, ParseError
from promptflow_icl.evaluation.evaluate import checked
from promptflow_icl.evaluation.metrics import Metric, exact_match
from promptflow_icl.plain import digest, plain
from promptflow_icl.progress import progress
from promptflow_icl.template.cited import Citation
from promptflow_icl.template.render import show
from promptflow_icl.template.span import Span
from promptflow_icl.template.values import Masker, parts_of
from promptflow_icl.tuning.runner import Outcome, Runner
from promptflow_icl.types import LM, Example, Passage

P = ParamSpec("P")
R = TypeVar("R")

_PASSAGES_SHOWN = 2


def bootstrap(
    program: Step[P, R],
    train: Examples,
    metric: Metric = exact_match,
    *,
    k: int = 3,
    threshold: float = 1.0,
    teacher: LM | str | None = None,
    seed: int = 0,
) -> Step[P, R]:
    """Run the program on training examples, in a seeded order, until k score `threshold`.

    Every model call in those runs becomes a demonstration for its own step. `teacher` is a
    model to make the runs with, in place of any other. The given program is unchanged.
    """
    check_count("k", k, least=0)
    examples = checked(program := step_of(program), train, metric)
    random.Random(seed).shuffle(examples)
    run = functools.partial(Runner(seed).run, program, metric, teacher=teacher)
    accepted, errors = [], []
    with progress(f"Bootstrapping {program.name}", k) as advance:
        for outcome in until_accepted(functools.partial(each, run), examples, k, threshold):
            if is_accepted(outcome, threshold):
                accepted.append(outcome)
                advance(1)
            elif error := unexpected_error(outcome):
                errors.append(error)
    if len(errors) == len(examples):
        raise errors[0]
    if k and not accepted:
        warnings.warn(
            f"bootstrap: '{program.name}' got none of {len(examples)} training examples right, so "
            "it has no new demonstrations. Try more examples, a lower threshold= or a teacher=.",
            stacklevel=2,
        )
    return replace(program, states={**program.states, **demonstrated(accepted)})


def until_accepted(
    run: Callable[[list[Example]], list[Outcome]], examples: list[Example], k: int, threshold: float
) -> Iterator[Outcome]:
    """The outcomes in order, up to the k-th that is accepted. No example past that one is run."""
    while examples and k:
        outcomes, examples = run(examples[:k]), examples[k:]
        k -= sum(is_accepted(outcome, threshold) for outcome in outcomes)
        yield from outcomes


def is_accepted(outcome: Outcome, threshold: float) -> bool:
    return outcome.error is None and outcome.score >= threshold


def unexpected_error(outcome: Outcome) -> Exception | None:
    """An unreadable reply or a prompt that is too long is only a wrong answer."""
    return None if isinstance(outcome.error, ParseError | ContextOverflow) else outcome.error


def demonstrated(outcomes: Iterable[Outcome]) -> dict[str, StepState]:
    """The state of each step that ran, with its model calls as its demonstrations."""
    states: dict[str, StepState] = {}
    demos: dict[str, dict[str, Example]] = defaultdict(dict)
    for outcome in outcomes:
        unfiltered = _outside_their_filter(outcome.trace)
        for path, call in outcome.model_calls(kept=True):
            state = state_of(call.source)
            states.setdefault(path, state).check_same(state, call.step)
            # A secret filter is saved as asterisks, which would match every caller's.
            if call not in unfiltered and not Masker(call.where).has_secrets:
                demo = outcome.mask(_demonstration(call, outcome.example))
                demos[path].setdefault(digest([demo.inputs, call.where]), demo)
    return {path: replace(own, traced=tuple(demos[path].values())) for path, own in states.items()}


def _outside_their_filter(root: Trace) -> set[Trace]:
    """Calls that may have read what an earlier search found, and do not run under its `where=`."""
    filters: list[tuple[str, Any]] = []
    found = set()
    for node in root.walk():
        filters += [each for each in node.where.items() if each not in filters]
        if len(filters) > len(node.where):
            found.add(node)
    return found


def _demonstration(call: Trace, origin: Example) -> Example:
    signature, output = call.source.declared, snapshot(call.value)
    inputs: dict[str, Any] = {**signature.defaults, **call.inputs}
    citations = [part for part in parts_of(output) if isinstance(part, Citation)]
    for name in signature.passage_inputs:
        inputs[name] = _shortlist(inputs[name] or [], output, citations)
    # A saved program holds nothing of the index but what a prompt shows. A citation keeps its
    # number and its text, from which the prompt numbers the shortlist as the answer does.
    for citation in citations:
        vars(citation).update(source="", id="", page=None, heading=None, metadata={})
    metadata: dict[str, Any] = {"origin": digest(origin.inputs)}
    if call.where:
        metadata["where"] = plain(call.where)
    return Example(inputs, output, call.rationale, metadata=metadata, turns=call.turns)


def _shortlist(
    passages: Sequence[Passage | str], output: Any, citations: Sequence[Citation]
) -> list[Passage]:
    """Those that the answer rests on, and the best others: a demonstration teaches no guessing."""
    shown = [Passage(text=p) if isinstance(p, str) else _bare(p) for p in passages]
    if citations:
        needed = {Passage(title=each.title, text=each.text) for each in citations} & set(shown)
    else:
        texts = [part for part in parts_of(output) if isinstance(part, str)] or [show(output)]
        needed = {holder for text in texts if (holder := _first_to_hold(text, shown))}
    others = [passage for passage in shown if passage not in needed]
    chosen = {*needed, *others[: max(0, _PASSAGES_SHOWN - len(needed))]}
    return [passage for passage in dict.fromkeys(shown) if passage in chosen]


def _bare(passage: Passage) -> Passage:
    return Passage(title=passage.title, text=passage.text)


def _first_to_hold(text: str, passages: Sequence[Passage]) -> Passage | None:
    for passage in passages:
        with contextlib.suppress(ValueError):
            Span().find(text, {"context": [passage]})
            return passage
    return None
