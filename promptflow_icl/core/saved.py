"""The file of a saved program: readable JSON, with a version."""

from __future__ import annotations

import json
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from promptflow_icl.checks import explain
from promptflow_icl.core.body import Program
from promptflow_icl.core.state import StepState
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.files import PathLike, read_text, read_versioned, write_text
from promptflow_icl.plain import plain
from promptflow_icl.template.form import flat_fields
from promptflow_icl.template.wording import Template
from promptflow_icl.types import Example

if TYPE_CHECKING:
    from promptflow_icl.core.step import Step

FORMAT, VERSION = "promptflow_icl program", 1


@dataclass
class _SavedStep:
    signature: str
    template: dict[str, Any] = field(default_factory=dict)
    pools: dict[str, tuple[Example, ...]] = field(default_factory=dict)
    traced: tuple[Example, ...] = ()
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Only a run showed this step, so it is checked when it is first called.
    traced_only: bool = False

    def state(self) -> StepState:
        template = Template.from_table(self.template)
        return StepState(self.signature, template, self.pools, self.traced, self.settings)


@dataclass
class _SavedProgram:
    program: str
    steps: dict[str, _SavedStep]


@dataclass(frozen=True)
class Contents:
    """A program's states, by path below it, and the paths that only a run showed."""

    name: str
    states: Mapping[str, StepState]
    traced_only: Set[str]


def contents_of(step: Step[..., Any]) -> Contents:
    states = step.learned()
    if not states and _undeclared_programs(step):
        raise DefinitionError(
            f"No model step is known in '{step.name}', so there is nothing to save. Call or "
            "bootstrap it first, or name its steps: @icl.program(steps=[...])."
        )
    return Contents(step.name, states, states.keys() - step.model_steps().keys())


def check_paths(step: Step[..., Any], contents: Contents, source: str) -> None:
    """Refuse a state that has no step. Those in an undeclared program wait for their first call."""
    known, open_ended = step.model_steps(), tuple(f"{p}/" for p in _undeclared_programs(step))
    for path in contents.states:
        if not (path in known or path in contents.traced_only or path.startswith(open_ended)):
            steps = ", ".join(step.name + each for each in known) or "none"
            raise DataError(
                f"{source} holds the step '{step.name}{path}', which has no place in this "
                f"program. Its steps are: {steps}."
            )


def _undeclared_programs(step: Step[..., Any]) -> list[str]:
    return [p for p, own in step.walk() if isinstance(own.body, Program) and own.body.steps is None]


def write(path: PathLike, contents: Contents) -> None:
    check_replaceable(path)
    name = contents.name
    steps = {name + below: as_json(state) for below, state in sorted(contents.states.items())}
    for below in contents.traced_only:
        steps[name + below]["traced_only"] = True
    document = {"format": FORMAT, "version": VERSION, "program": name, "steps": steps}
    write_text(path, json.dumps(document, ensure_ascii=False, indent=1) + "\n")


def check_replaceable(path: PathLike) -> None:
    try:
        if Path(path).exists() and read_text(path).strip():
            read_versioned(path, FORMAT, VERSION)
    except DataError as error:
        raise DataError(
            f"{path} exists and is not a saved program of this release. Choose another name."
        ) from error


def as_json(state: StepState) -> dict[str, Any]:
    return {
        "signature": state.signature,
        "template": plain(state.template.to_table()),
        **({"settings": plain(state.settings)} if state.settings else {}),
        "pools": {name: [_example(e) for e in pool] for name, pool in state.pools.items()},
        "traced": [_example(example) for example in state.traced],
    }


def from_json(data: Mapping[str, Any]) -> StepState:
    return TypeAdapter(_SavedStep).validate_python(data).state()


def _example(example: Example) -> dict[str, Any]:
    """Without the columns that no prompt shows: they may be large, or private."""
    origin = {key: value for key, value in example.metadata.items() if key in ("origin", "where")}
    data = plain(replace(example, id=None, metadata=origin), round_trip=True)
    # A prompt shows every field of a flat output, even one that its JSON leaves out.
    for name, info in flat_fields(type(output := example.output)).items():
        if info.exclude:
            data["output"][info.serialization_alias or name] = plain(getattr(output, name))
    return {key: value for key, value in data.items() if value or key in ("inputs", "output")}


def read(path: PathLike) -> Contents:
    try:
        saved = TypeAdapter(_SavedProgram).validate_python(read_versioned(path, FORMAT, VERSION))
        steps = {name.removeprefix(saved.program): step for name, step in saved.steps.items()}
        states = {below: step.state() for below, step in steps.items()}
    except (ValidationError, DefinitionError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise DataError(f"{path} is not a valid saved program: {cause}") from error
    return Contents(saved.program, states, {p for p, step in steps.items() if step.traced_only})
