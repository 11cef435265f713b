"""A step's wording, as a TOML template holds it."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from pydantic import TypeAdapter, ValidationError

from promptflow_icl.checks import explain, refuse_unknown
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.files import PathLike, check_version, read_toml

VERSION = 1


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
        table = read_toml(path)
        check_version(path, table.pop("version", VERSION), VERSION)
        try:
            return cls.from_table(table)
        except DefinitionError as error:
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
