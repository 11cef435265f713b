"""Recipes: the TOML files that say how to build an index."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from promptflow_icl.errors import DataError
from promptflow_icl.files import read_toml
from promptflow_icl.index.embedders import DEFAULT_EMBEDDER
from promptflow_icl.index.rerank import DEFAULT_RERANKER


class Recipe(BaseModel):
    """What to index, and how. Passages given in memory leave `sources` empty."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    sources: list[str]
    embedder: str = Field(default=DEFAULT_EMBEDDER, min_length=1)
    # "none" turns reranking off, since TOML has no null.
    reranker: str = Field(default=DEFAULT_RERANKER, min_length=1)
    chunk_tokens: int | None = Field(default=None, ge=16)

    @classmethod
    def checked(cls, fields: dict[str, Any], origin: object) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            fault = error.errors()[-1]
            known = f"Not a known key. The keys are {', '.join(cls.model_fields)}"
            cause = known if fault["type"] == "extra_forbidden" else fault["msg"]
            raise DataError(f"{origin}, '{fault['loc'][0]}': {cause}.") from error

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a recipe. The paths in it count from its own folder."""
        recipe = cls.checked(read_toml(path), path)
        if not recipe.sources:
            raise DataError(f"{path} has no sources. List at least one file or folder.")
        sources = [str(path.parent / Path(source).expanduser()) for source in recipe.sources]
        models = {"embedder": recipe.embedder, "reranker": recipe.reranker}
        beside = {key: path.parent / name for key, name in models.items()}
        folders = {key: str(folder.resolve()) for key, folder in beside.items() if folder.is_dir()}
        return recipe.model_copy(update={"sources": sources, **folders})

    def to_toml(self) -> str:
        fields = self.model_dump(exclude_none=True).items()
        # JSON's strings, numbers and lists are TOML's too.
        return "".join(f"{key} = {json.dumps(item, ensure_ascii=False)}\n" for key, item in fields)
