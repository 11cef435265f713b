"""A user's examples as a task: its kind, its step, and its two sets of examples."""

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from promptflow_icl.core.body import Predictor
from promptflow_icl.core.likelihood import Normalisation
from promptflow_icl.core.scope import as_lm, current_lm
from promptflow_icl.core.step import Step
from promptflow_icl.datasets.examples import load_examples, sampled
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.evaluation.evaluate import checked
from promptflow_icl.evaluation.metrics import (
    Metric,
    accuracy,
    check_labels,
    exact_match,
    label,
    numeric_match,
)
from promptflow_icl.files import PathLike
from promptflow_icl.lab.guessing import (
    are_numbers,
    guess_step,
    offers_choices,
    tidied,
    with_answers_spelt,
)
from promptflow_icl.predict.beam_search import beam_search
from promptflow_icl.predict.rank import rank
from promptflow_icl.template.form import Form
from promptflow_icl.template.render import show
from promptflow_icl.template.scalars import options_of
from promptflow_icl.types import LM, Example

Source: TypeAlias = PathLike | Iterable[Example]
AnyStep: TypeAlias = Step[..., Any]

SAMPLES = Path(__file__).parent / "samples"
LIMIT = 200

_DEMONSTRATING = ("few_shot", "knn_demos")


@dataclass(frozen=True)
class Task:
    name: str
    # It has no demonstrations and no model of its own.
    step: AnyStep
    # No text is in both.
    train: list[Example]
    data: list[Example]
    # The parameter that holds the text.
    text: str
    # A classification has labels. Multiple choice has a parameter that lists the choices.
    labels: list[Any]
    choices: str | None
    own_lm: LM | str | None

    @property
    def predictor(self) -> Predictor:
        return self.step.predictor

    @property
    def ranks(self) -> bool:
        return bool(self.labels or self.choices)

    @property
    def kind(self) -> str:
        if self.labels:
            return "classification"
        return "multiple choice" if self.choices else "open answers"

    @property
    def metric(self) -> Metric:
        if self.ranks:
            return accuracy
        return numeric_match if are_numbers(e.output for e in self.data) else exact_match

    @property
    def unit(self) -> str:
        return self.metric.__name__.replace("_", " ")

    def title(self, *models: LM, unit: str = "") -> str:
        who = f"{len(models)} models" if models[1:] else models[0].info.name
        about = f"{self.kind}; input: {', '.join(self.step.parameters)}"
        return f"{who}: {unit or self.unit} on {len(self.data)} examples of {self.name} ({about})"

    def warn_of_strategies(self, experiment: str) -> None:
        if names := list(self.step.keyed):
            problem = f"{experiment} has a protocol of its own, and leaves out {', '.join(names)}."
            warnings.warn(problem, stacklevel=3)

    def model(self, lm: LM | str | None) -> LM:
        return as_lm(given) if (given := lm or self.own_lm) else current_lm()

    def need(self, count: int, why: str = "") -> None:
        if count > len(self.train):
            raise DataError(
                f"{why or f'k={count}'} needs {count} training examples, and {self.name} has "
                f"{len(self.train)} that are not also scored. Lower k, or give more with --train."
            )

    def undescribed(self) -> AnyStep:
        """The step with no instructions, and no line that lists the labels."""
        body = self.predictor
        wording = replace(body.form.template, instructions="", descriptions={})
        form = Form(body.form.signature, wording)
        form.outputs = tuple(
            replace(own, description="", codec=replace(own.codec, hint="")) for own in form.outputs
        )
        return replace(self.step, body=replace(body, form=form))

    def answering(self, step: AnyStep, beams: int, normalize: Normalisation | None) -> AnyStep:
        """Labels and choices are ranked, and open answers searched, unless it has its own way."""
        own_way = any(each is not self.step.search for each in self.step.strategies)
        if self.ranks and not own_way:
            return rank(choices=self.choices, normalize=normalize)(step)
        if normalize:
            raise DefinitionError("normalize needs labels or choices, and no strategy on the step.")
        return beam_search(beams)(step) if beams > 1 and not own_way else step


def load_task(
    data: Source | None,
    train: Source | None,
    step: AnyStep | None,
    columns: Mapping[str, str] | None,
    limit: int | None,
    seed: int,
    sample: str,
) -> Task:
    """Without `train`, a seeded half of `data` is set aside for demonstrations."""
    if data is None and (train is not None or step):
        raise DefinitionError("--train and --step need --data: the examples to score.")
    source = SAMPLES / sample if data is None else data
    name = "the examples"
    if isinstance(source, str | os.PathLike):
        name = "the sample" if data is None else "/".join(Path(source).parts[-2:])
    scored = _read(source, step, columns)
    pool = [] if train is None else _read(train, step, columns)
    if train is None or pool == scored:
        pool = sampled(scored, max(len(scored) // 2, 1), seed + 1)
        aside = set(map(id, pool))
        scored = [example for example in scored if id(example) not in aside]
    check_labels([accuracy], [*scored, *pool])
    step = step or guess_step(name, [*scored, *pool], list(columns or ()))
    scored, pool = checked(step, scored), checked(step, pool)
    if not isinstance(step.body, Predictor):
        raise DefinitionError(f"'{step.name}' is a program. The lab needs one @icl.step.")
    inner_states = {path: state for path, state in step.states.items() if path}
    step = step.model_steps()[""]
    body = step.predictor
    if any(isinstance(each, rank) and each.vote for each in step.strategies):
        raise DefinitionError(
            f"The lab chooses the demonstrations of '{step.name}', so take vote= off its rank. "
            "The condition 'vote' of `shots` measures the neighbours' vote."
        )
    types = {name: step.declared.types[name] for name in step.parameters}
    texts = [name for name, kind in types.items() if kind is str and name in scored[0].inputs]
    lists = [name for name, kind in types.items() if kind in (list[str], Sequence[str])]
    labels = [value for value, _ in options_of(step.declared.output)]
    choices = next(
        (n for n in lists if step.declared.output is str and offers_choices(n, scored)), None
    )
    if choices:
        both = with_answers_spelt([*scored, *pool], choices)
        scored, pool = both[: len(scored)], both[len(scored) :]
    if labels and train is not None:
        shown, expected = ({label(e.output) for e in own} for own in (pool, scored))
        if len(shown) > 1 and len(expected) > 1 and shown.isdisjoint(expected):
            raise DataError(
                f"--train has the labels {sorted(shown)!s:.100}, and --data has "
                f"{sorted(expected)!s:.100}. Spell them alike."
            )
    if labels or choices:
        scored, pool = ([_placed(name, e, body.form, choices) for e in x] for x in (scored, pool))

    def case(example: Example) -> frozenset[str]:
        return frozenset(label(sorted(v) if n == choices else v) for n, v in example.inputs.items())

    # A step never shows the example that it is scored on, which would lower k.
    taken = set(map(case, scored))
    pool = [example for example in pool if case(example) not in taken]
    bare = replace(
        body,
        form=Form(body.form.signature, replace(body.form.template, demos=[])),
        lm=None,
    )
    others = tuple(each for each in step.strategies if each.name not in _DEMONSTRATING)
    step = replace(step, body=bare, strategies=others, states=inner_states)
    text = (texts or list(types))[-1]
    return Task(name, step, pool, sampled(scored, limit, seed), text, labels, choices, body.lm)


def _read(source: Source, step: AnyStep | None, columns: Mapping[str, str] | None) -> list[Example]:
    if isinstance(source, str | os.PathLike):
        return list(map(tidied, load_examples(source, step, columns=columns)))
    if not (examples := list(source)) or not all(isinstance(e, Example) for e in examples):
        raise DataError("data= and train= take a file, or a list of icl.Example that is not empty.")
    # Numbered before any are sampled, so that a run can be resumed with a higher limit.
    return [replace(own, id=own.id or str(number)) for number, own in enumerate(examples, 1)]


def _placed(name: str, example: Example, form: Form, choices: str | None) -> Example:
    """The example with one of its candidates as its output."""
    if choices is None:
        truth = show(example.output) if isinstance(example.output, bool | float) else example.output
        return form.conform(replace(example, output=truth))
    own = example.inputs[choices]
    if not (right := [choice for choice in own if accuracy(choice, example.output)]):
        raise DataError(
            f"In {name}, the answer of example {example.id} is {example.output!r:.40}. "
            f"It must be the text of one of its {choices}: {own!r:.100}."
        )
    return replace(example, output=right[0])
