"""A step's wording, as a TOML template holds it."""

import difflib
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import tomli
from pydantic import TypeAdapter, ValidationError

from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.files import PathLike, check_version, naming, read_text
from promptflow_icl.template.structures import explain

VERSION = 1
MAX_TEMPLATE_BYTES = 2_000_000


@dataclass(frozen=True)
class Template:
    """Wording for a step. Fields go by their names, `output` and `rationale` among them.

    A demonstration is a table of field values. `words` gives a word for each choice of a
    Literal, an Enum or a bool.
    """

    instructions: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)
    words: dict[str, str] = field(default_factory=dict)
    demos: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def load(cls, path: PathLike) -> "Template":
        with naming(path):
            try:
                table = tomli.loads(read_text(path, MAX_TEMPLATE_BYTES))
                check_version(path, table.pop("version", VERSION), VERSION)
                repr(table)  # Fails on a number too long for any message or prompt.
                return cls.from_table(table)
            except (ValueError, DefinitionError) as error:
                raise DataError(f"{path} is not a valid template: {error!s:.500}") from error

    @classmethod
    def from_table(cls, table: dict[str, Any]) -> "Template":
        refuse_unknown(table, [part.name for part in fields(cls)], "key")
        try:
            return TypeAdapter(cls).validate_python(table)
        except ValidationError as error:
            raise DefinitionError(explain(error)) from error

    def to_table(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value or value == ""}


def refuse_unknown(given: Any, known: list[str], what: str) -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, 1)
            advice = f"Did you mean '{close[0]}'?" if close else f"Known: {', '.join(known)}."
            raise DefinitionError(f"unknown {what} '{name!s:.80}'. {advice * bool(known)}".strip())
