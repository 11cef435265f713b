"""The file of a saved program: readable JSON, with a version."""

import json
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from promptflow_icl.checks import explain
from promptflow_icl.core.lesson import Lesson
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.files import PathLike, read_text, read_versioned, write_text
from promptflow_icl.plain import plain
from promptflow_icl.template.form import flat_fields
from promptflow_icl.template.wording import Template
from promptflow_icl.types import Example

FORMAT, VERSION = "promptflow_icl program", 1


@dataclass
class _SavedStep:
    signature: str
    template: dict[str, Any] = field(default_factory=dict)
    pools: dict[str, tuple[Example, ...]] = field(default_factory=dict)
    traced: tuple[Example, ...] = ()
    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The program's code does not name this step, so it is checked when it is first called.
    traced_only: bool = False

    def lesson(self) -> Lesson:
        template = Template.from_table(self.template)
        return Lesson(self.signature, template, self.pools, self.traced, self.settings)


@dataclass
class _SavedProgram:
    program: str
    steps: dict[str, _SavedStep]


def write(path: PathLike, name: str, lessons: Mapping[str, Lesson], traced_only: Set[str]) -> None:
    check_replaceable(path)
    steps = {name + below: as_json(lesson) for below, lesson in sorted(lessons.items())}
    for below in traced_only:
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


def as_json(lesson: Lesson) -> dict[str, Any]:
    return {
        "signature": lesson.signature,
        "template": plain(lesson.template.to_table()),
        **({"settings": plain(lesson.settings)} if lesson.settings else {}),
        "pools": {name: [_example(e) for e in pool] for name, pool in lesson.pools.items()},
        "traced": [_example(example) for example in lesson.traced],
    }


def from_json(data: Mapping[str, Any]) -> Lesson:
    return TypeAdapter(_SavedStep).validate_python(data).lesson()


def _example(example: Example) -> dict[str, Any]:
    """Without the columns that no prompt shows: they may be large, or private."""
    origin = {key: value for key, value in example.metadata.items() if key == "origin"}
    data = plain(replace(example, id=None, metadata=origin), round_trip=True)
    # A prompt shows every field of a flat output, even one that its JSON leaves out.
    for name, info in flat_fields(type(output := example.output)).items():
        if info.exclude:
            data["output"][info.serialization_alias or name] = plain(getattr(output, name))
    return {key: value for key, value in data.items() if value or key in ("inputs", "output")}


def read(path: PathLike) -> tuple[str, dict[str, Lesson], set[str]]:
    """The program's name, its lessons by path below it, and the paths known only by tracing."""
    try:
        saved = TypeAdapter(_SavedProgram).validate_python(read_versioned(path, FORMAT, VERSION))
        steps = {name.removeprefix(saved.program): step for name, step in saved.steps.items()}
        lessons = {below: step.lesson() for below, step in steps.items()}
    except (ValidationError, DefinitionError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise DataError(f"{path} is not a valid saved program: {cause}") from error
    return saved.program, lessons, {below for below, step in steps.items() if step.traced_only}
