"""Learns each step's instruction from written feedback, by GEPA (Agrawal et al. 2025)."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from promptflow_icl.core.state import with_state
from promptflow_icl.tuning.runner import Outcome
from promptflow_icl.tuning.trials import Candidate, Trials
from promptflow_icl.tuning.writer import write_instruction
from promptflow_icl.types import LM, Example

_MINIBATCH = 4
# A program that is mostly right gives minibatches with no mistake, which cost runs and no turn.
_MINIBATCHES_PER_TURN = 8


class InstructionSearch:
    """The adapter between the `gepa` package and the trials, which keep the budget and the best.

    gepa picks a parent among the candidates that are best on some example, and a minibatch. If a
    new instruction does better on that, it is raced on the validation examples. The search ends
    once every step has had `turns` turns since the last gain.
    """

    def __init__(self, trials: Trials, teacher: LM | str | None, turns: int, seed: int) -> None:
        self._trials, self._teacher, self._most_turns, self._seed = trials, teacher, turns, seed
        self._start = self._best = trials.best
        self._states = {path: trials.state(path) for path in trials.steps}
        self._instructions = {
            path: with_state(step, self._states[path], path).predictor.form.instructions
            for path, step in trials.steps.items()
        }
        # Since the last gain: the turns of each step that took part in a mistake, and minibatches.
        self._turns, self._minibatches = Counter[str](), 0
        self._last_path: str | None = None
        self._error: Exception | None = None

    def run(self, pool: Sequence[Example]) -> None:
        from gepa.api import optimize  # Importing it takes a quarter of a second.

        count = len(self._trials.validation)
        # Where there are enough others, the writer reads none of the examples that judge its work.
        train: list[Any] = list(pool[count:] if len(pool) >= count + 3 * _MINIBATCH else pool)
        positions: list[Any] = list(range(count))
        if self._instructions:
            optimize(
                self._instructions,
                train,
                positions,
                adapter=self,  # type: ignore[arg-type]
                module_selector=self._next_step,  # type: ignore[arg-type]
                reflection_minibatch_size=min(_MINIBATCH, len(train)),
                stop_callbacks=self._is_done,
                logger=self,
                seed=self._seed,
            )

    def _is_done(self, gepa_state: object) -> bool:
        if self._error:
            raise self._error
        if self._trials.best is not self._best:
            self._best, self._minibatches = self._trials.best, 0
            self._turns = Counter(dict.fromkeys(self._turns, 0))
        self._minibatches += 1
        self._trials.afford(2 * _MINIBATCH + len(self._trials.validation))
        most_minibatches = _MINIBATCHES_PER_TURN * self._most_turns * len(self._instructions)
        all_had_turns = min(self._turns.values(), default=0) >= self._most_turns
        return all_had_turns or self._minibatches > most_minibatches or self._trials.is_perfect

    def _next_step(self, gepa_state: object, outcomes: list[Outcome], *_: object) -> list[str]:
        """Of the steps that took part in a mistake, the one that has waited longest."""
        called = [path for o in outcomes if o.score < 1 for path, _ in o.model_calls()]
        paths = [path for path in dict.fromkeys(called) if path in self._instructions]
        self._turns.update(dict.fromkeys(paths, 0))
        paths.sort(key=lambda path: (self._turns[path], path == self._last_path))
        if paths:
            self._last_path = paths[0]
            self._turns[paths[0]] += 1
        return paths[:1]

    def _changed_paths(self, instructions: Mapping[str, str]) -> list[str]:
        return [path for path, text in instructions.items() if text != self._instructions[path]]

    def _candidate(self, instructions: Mapping[str, str]) -> Candidate:
        candidate = dict(self._start.candidate)
        for path in self._changed_paths(instructions):
            template = replace(self._states[path].template, instructions=instructions[path])
            candidate[path] = replace(self._states[path], template=template)
        return candidate

    # What gepa calls.

    def evaluate(
        self, batch: list[Any], instructions: dict[str, str], capture_traces: bool = False
    ) -> Any:
        """A minibatch holds examples, and the validation set is given by its positions."""
        from gepa.core.adapter import EvaluationBatch

        trials, candidate = self._trials, self._candidate(instructions)
        if isinstance(batch[0], Example):
            outcomes = trials.run(candidate, batch)
            return EvaluationBatch(outcomes, [float(each.score) for each in outcomes], outcomes)
        names = [trials.start.name + path for path in self._changed_paths(instructions)]
        scores = trials.race(f"{', '.join(names)}: new instruction", candidate).scores
        # One that left the race early is best on none of the examples that it did not reach.
        return EvaluationBatch([None] * len(batch), scores + [0.0] * (len(batch) - len(scores)))

    def make_reflective_dataset(
        self, instructions: dict[str, str], batch: Any, paths: list[str]
    ) -> dict[str, list[dict[str, Outcome]]]:
        return {path: [{"run": o} for o in batch.trajectories if o.score < 1] for path in paths}

    def propose_new_texts(
        self,
        instructions: dict[str, str],
        dataset: Mapping[str, Sequence[Mapping[str, Outcome]]],
        paths: list[str],
    ) -> dict[str, str]:
        # gepa swallows what is raised here, so `_is_done` raises it.
        try:
            written = {
                path: write_instruction(
                    self._trials,
                    path,
                    instructions[path],
                    [r["run"] for r in dataset[path]],
                    self._teacher,
                )
                for path in paths
            }
        except Exception as error:
            self._error, written = error, {}
        return {path: text for path, text in written.items() if text and text != instructions[path]}

    def log(self, message: str) -> None:
        """Without a logger, gepa prints."""
