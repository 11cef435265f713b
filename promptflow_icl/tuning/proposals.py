"""The changes that `optimize` tries, most promising first. Each is made to the best so far."""

import contextlib
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, TypeAlias

from promptflow_icl.core import saved
from promptflow_icl.core.body import Predictor
from promptflow_icl.core.scope import using
from promptflow_icl.core.state import StepState
from promptflow_icl.core.step import Step
from promptflow_icl.decorators import step
from promptflow_icl.errors import DataError, DefinitionError, ParseError
from promptflow_icl.evaluation.metrics import Metric
from promptflow_icl.template.render import show
from promptflow_icl.template.scalars import options_of
from promptflow_icl.template.structures import unwrap
from promptflow_icl.template.wording import Template
from promptflow_icl.tuning.bootstrap import bootstrap
from promptflow_icl.tuning.trials import Trial, Trials, identity
from promptflow_icl.types import LM, Example

Program: TypeAlias = Step[..., Any]
Change: TypeAlias = Callable[[Trial], Program]

_DEMONSTRATORS = ("knn_demos", "few_shot")
_ROUNDS = 3
_FIXED_DEMOS = 8
_BOOTSTRAP_TRIES = 12
_FAILURES_READ = 5
_MOST_REWORDED_LABELS = 10


@step(max_tokens=96, temperature=0.8, stop="\n")
def better_instruction(instruction: str, mistakes: str) -> str:
    """A model followed the instruction and made these mistakes. Write a better instruction."""
    raise NotImplementedError


@step(max_tokens=8, temperature=0.5, stop="\n")
def label_word(label: str, examples: str) -> str:
    """Write one plain word that names what these examples have in common, like the label."""
    raise NotImplementedError


@dataclass(frozen=True)
class Proposals:
    pool: Sequence[Example]
    validation: Sequence[Example]
    metric: Metric
    trials: Trials
    teacher: LM | str | None
    templates: Sequence[Template]
    seed: int

    def all(self, program: Program) -> Iterator[tuple[str, Change]]:
        """Each change with its description."""
        for path, what, change in self._by_step(program):
            yield f"{program.name}{path}: {what}", change

    def _by_step(self, program: Program) -> Iterator[tuple[str, str, Change]]:
        parts = program.model_steps()
        answering = [path for path, part in parts.items() if self._fits(part)]
        labelled = [path for path in answering if _labels(parts[path])]
        for path in answering:
            yield path, "8 nearest demonstrations", self._showing(path, "knn_demos", k=8)
        for path in labelled:
            yield path, "rank, with the neighbours' vote", _setting(path, "rank", vote=0.5)
            for method in ("calibrated", "channel"):
                yield path, f"rank, {method}", _setting(path, "rank", method=method)
        for path, (number, template) in product(answering, enumerate(self.templates, 1)):
            yield path, f"template {number}", _worded(path, template)
        for draw in range(self.seed, self.seed + _ROUNDS):
            yield "", f"bootstrapped demonstrations, draw {draw}", partial(self._traced, draw)
            for path in answering or parts:
                yield path, f"proposed instruction {draw}", partial(self._instructed, path, draw)
            for path in answering:
                change = self._showing(path, "few_shot", k=_FIXED_DEMOS, seed=draw)
                yield path, f"fixed demonstrations, draw {draw}", change
            if draw == self.seed:
                for path, inner in program.walk():
                    yield from self._settings(path, inner, path in answering)
                for path in labelled:
                    yield path, "proposed label words", partial(self._relabelled, path)

    def _settings(
        self, path: str, inner: Program, answering: bool
    ) -> Iterator[tuple[str, str, Change]]:
        for k in (4, 16) if answering else ():
            yield path, f"{k} nearest demonstrations", self._showing(path, "knn_demos", k=k)
        for name, strategy in inner.keyed.items():
            if isinstance(inner.body, Predictor) and not (answering and name in _DEMONSTRATORS):
                for key, values in strategy.tunable_settings.items():
                    for value in values:
                        yield path, f"{name} {key}={value}", _setting(path, name, **{key: value})

    def _fits(self, part: Program) -> bool:
        """Whether the program's examples are examples of this step too."""
        try:
            return all(map(part.predictor.form.conform, self.pool))
        except (DefinitionError, DataError):
            return False

    def _showing(self, path: str, name: str, **settings: Any) -> Change:
        """Demonstrations of this kind in place of any others that the search has added."""

        def change(state: StepState) -> StepState:
            kinds = [kind for kind in _DEMONSTRATORS if kind in state.settings]
            off = {kind: {"k": 0} for kind in kinds}
            pools = {**state.pools, **dict.fromkeys(kinds, ()), name: tuple(self.pool)}
            return replace(state, settings={**state.settings, **off, name: settings}, pools=pools)

        return lambda best: _changed(best.program, path, change)

    def _traced(self, seed: int, best: Trial) -> Program:
        tried = random.Random(seed).sample(self.pool, min(_BOOTSTRAP_TRIES, len(self.pool)))
        self.trials.afford(best.each.plus(best.each, len(tried)))

        def work() -> Any:
            made = bootstrap(best.program, tried, self.metric, teacher=self.teacher, seed=seed)
            # The pools are large, and the same as before.
            return {p: saved.as_json(replace(own, pools={})) for p, own in made.states.items()}

        found, _ = self.trials.once([identity(best.program), "bootstrap", seed], work)
        known = best.program.learned()
        traced = {path: saved.from_json(data) for path, data in found.items()}
        states = {
            p: replace(known[p], traced=own.traced) if p in known else own
            for p, own in traced.items()
        }
        return replace(best.program, states={**best.program.states, **states})

    def _instructed(self, path: str, seed: int, best: Trial) -> Program:
        outcomes = zip(self.validation, best.predictions, best.scores, strict=True)
        wrong = [(example, guess) for example, guess, score in outcomes if score < 1]
        mistakes = "\n".join(
            f"- {_inputs(e)[:300]} -> wrote {show(guess)[:80]!r}, not {show(e.output)[:80]!r}"
            for e, guess in random.Random(seed).sample(wrong, min(_FAILURES_READ, len(wrong)))
        )
        part = best.program.model_steps().get(path)
        text = part and self._ask(
            better_instruction, seed, part.predictor.form.instructions, f"\n{mistakes}"
        )
        return _worded(path, instructions=text)(best) if text else best.program

    def _relabelled(self, path: str, best: Trial) -> Program:
        part, words = best.program.model_steps()[path], {}
        if len(_labels(part)) > _MOST_REWORDED_LABELS:
            return best.program
        examples = [part.predictor.form.conform(example) for example in self.pool]
        for value, (name, *_) in _labels(part):
            own = [_inputs(example)[:200] for example in examples if example.output == value]
            words[name] = self._ask(label_word, self.seed, name, " | ".join(own[:3])) or name
        return _worded(path, words=words)(best)

    def _ask(self, writer: Step[[str, str], str], seed: int, *texts: str) -> str | None:
        def work() -> str | None:
            with using(self.teacher, seed=seed, override=True), contextlib.suppress(ParseError):
                return writer(*texts).strip(' ."')
            return None

        text: str | None = self.trials.once([writer.name, seed, texts], work)[0]
        return text


def _inputs(example: Example) -> str:
    return " ".join(map(show, example.inputs.values()))


def _labels(part: Program) -> list[tuple[Any, list[str]]]:
    return options_of(unwrap(part.declared.output)[0])


def _changed(program: Program, path: str, change: Callable[[StepState], StepState]) -> Program:
    if (state := program.learned().get(path)) is None:  # An earlier change took that step away.
        return program
    return replace(program, states={**program.states, path: change(state)})


def _setting(path: str, name: str, **values: Any) -> Change:
    def change(state: StepState) -> StepState:
        own: Mapping[str, Any] = {**state.settings.get(name, {}), **values}
        return replace(state, settings={**state.settings, name: own})

    return lambda best: _changed(best.program, path, change)


def _worded(path: str, template: Template | None = None, **parts: Any) -> Change:
    def change(state: StepState) -> StepState:
        return replace(state, template=template or replace(state.template, **parts))

    return lambda best: _changed(best.program, path, change)
