"""The changes that `optimize` tries, most promising first. Each is made to the best so far."""

import contextlib
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

from promptflow_icl.core.body import Predictor
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.template.annotations import unwrap
from promptflow_icl.template.scalars import options_of
from promptflow_icl.template.wording import Template
from promptflow_icl.tuning.bootstrap import demonstrated, is_accepted, until_accepted
from promptflow_icl.tuning.instructions import InstructionSearch
from promptflow_icl.tuning.trials import OutOfBudget, Trials
from promptflow_icl.types import LM, Example

_DEMONSTRATORS = ("knn_demos", "few_shot")
_ROUNDS = 3
_BOOTSTRAPPED, _BOOTSTRAP_TRIES = 3, 12


@dataclass(frozen=True)
class Proposals:
    trials: Trials
    pool: Sequence[Example]
    templates: Sequence[Template]
    teacher: LM | str | None

    def try_all(self) -> None:
        for try_change in self._changes():
            if self.trials.is_perfect:
                return
            with contextlib.suppress(OutOfBudget):
                self.trials.afford(len(self.trials.validation) // 2)
                try_change()

    def _changes(self) -> Iterator[Callable[[], None]]:
        """Made as they are needed, so that they cover the steps that are known by then."""
        for path in (answering := self._answering()):
            yield partial(self._demonstrations, path, "knn_demos", k=8)
        for path in answering:
            if options_of(unwrap(self.trials.steps[path].declared.output)[0]):
                yield partial(self._setting, path, "rank", vote=0.5)
                yield partial(self._setting, path, "rank", method="calibrated")
                yield partial(self._setting, path, "rank", method="channel")
        for path, (number, template) in product(answering, enumerate(self.templates, 1)):
            yield partial(self._race, path, f"template {number}", template=template)
        for turns, seed in enumerate(range(first := self.trials.runner.seed, first + _ROUNDS), 1):
            yield partial(InstructionSearch(self.trials, self.teacher, turns, seed).run, self.pool)
            yield partial(self._bootstrap, seed)
            for path in self._answering():
                yield partial(self._demonstrations, path, "few_shot", k=8, seed=seed)
            if seed == first:
                yield from self._settings()

    def _settings(self) -> Iterator[Callable[[], None]]:
        for path, k in product(answering := self._answering(), (4, 16)):
            yield partial(self._demonstrations, path, "knn_demos", k=k)
        best = self.trials.program(self.trials.best.candidate).model_steps()
        for path, step in (self.trials.steps | best).items():
            for name, strategy in step.keyed.items():
                if not (path in answering and name in _DEMONSTRATORS):
                    for key, values in strategy.tunable_settings.items():
                        for value in values:
                            yield partial(self._setting, path, name, **{key: value})

    def _answering(self) -> list[str]:
        """The steps that give the program's result, and of which its examples are examples too."""
        paths = []
        for path, step in self.trials.steps.items():
            with contextlib.suppress(DefinitionError, DataError):
                if path in ("", *self.trials.answering) and self._typed_pool(step.predictor):
                    paths.append(path)
        return paths

    def _typed_pool(self, predictor: Predictor) -> tuple[Example, ...]:
        return tuple(map(predictor.form.conform, self.pool))

    def _demonstrations(self, path: str, name: str, **settings: Any) -> None:
        """Demonstrations of this kind in place of any others that the search has added."""
        state, pool = self.trials.state(path), self._typed_pool(self.trials.steps[path].predictor)
        added = [kind for kind in _DEMONSTRATORS if kind in state.settings]
        self._race(
            path,
            _described(name, settings),
            settings={**state.settings, **{kind: {"k": 0} for kind in added}, name: settings},
            pools={**state.pools, **dict.fromkeys(added, ()), name: pool},
        )

    def _setting(self, path: str, name: str, /, **values: Any) -> None:
        settings = self.trials.state(path).settings
        changed = {**settings, name: {**settings.get(name, {}), **values}}
        self._race(path, _described(name, values), settings=changed)

    def _race(self, path: str, change: str, **parts: Any) -> None:
        candidate = {**self.trials.best.candidate, path: replace(self.trials.state(path), **parts)}
        self.trials.race(f"{self.trials.start.name}{path}: {change}", candidate)

    def _bootstrap(self, seed: int) -> None:
        trials, best = self.trials, self.trials.best.candidate
        tried = random.Random(seed).sample(self.pool, min(_BOOTSTRAP_TRIES, len(self.pool)))
        trials.afford(len(tried) + len(trials.validation))
        run = partial(trials.run, best, teacher=self.teacher)
        outcomes = until_accepted(run, tried, _BOOTSTRAPPED, 1.0)
        found = demonstrated(outcome for outcome in outcomes if is_accepted(outcome, 1.0))
        states = {path: replace(trials.state(path), traced=found[path].traced) for path in found}
        change = f"{trials.start.name}: bootstrapped demonstrations, draw {seed}"
        trials.race(change, {**best, **states})


def _described(strategy: str, settings: dict[str, Any]) -> str:
    return f"{strategy}({', '.join(f'{key}={value!r}' for key, value in settings.items())})"
