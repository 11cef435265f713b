"""The values that `connect`'s options may have."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, ValidationError

from promptflow_icl.errors import DefinitionError
from promptflow_icl.lm.backend import PRECISIONS, Precision

_OWN_FIELDS = ("model", "messages", "prompt", "n", "stream")


def _check_body(body: Mapping[str, Any]) -> Mapping[str, Any]:
    try:
        fields = json.loads(json.dumps(dict(body), allow_nan=False))
    except TypeError as error:
        raise ValueError(error) from None
    if fields.keys() & _OWN_FIELDS or type(fields.get("chat_template_kwargs", {})) is not dict:
        raise ValueError
    return body


_Text = Annotated[str, Field(pattern=r"\S")]
_HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")]
_HeaderValue = Annotated[str, Field(pattern=r"^[ -~]*$")]


class _Options(BaseModel, strict=True, arbitrary_types_allowed=True):
    """Each description ends the sentence "It must be"."""

    model: _Text = Field(description="the name of a served model")
    api_key: str = Field(description="a string")
    headers: Mapping[_HeaderName, _HeaderValue] = Field(
        description="a dict of header names and values, each one line of ASCII"
    )
    timeout: float = Field(gt=0, allow_inf_nan=False, description="seconds, above 0")
    concurrency: int = Field(gt=0, description="a whole number, 1 or more")
    cache: _Text | os.PathLike = Field(description="the path of a file")  # type: ignore[type-arg]
    mode: Literal["chat", "completion"] = Field(description='"chat" or "completion"')
    extra_body: Annotated[Mapping[str, Any], AfterValidator(_check_body)] = Field(
        description=f"a dict of JSON values that sets none of {', '.join(_OWN_FIELDS)}"
    )
    thinking: bool = Field(description="True or False")
    device: str = Field(
        pattern=r"^(cpu|(cuda|mps|xpu)(:\d+)?)$",
        description='a torch device, such as "cpu" or "cuda:0"',
    )
    precision: Precision = Field(description=" or ".join(PRECISIONS))
    flags: str | Sequence[str] = Field(description="a string, or a list of strings")


def check_values(options: Mapping[str, Any]) -> None:
    """The error does not repeat a value, which may be a key."""
    try:
        _Options.model_validate(options)
    except ValidationError as error:
        for name in (str(fault["loc"][0]) for fault in error.errors()):
            if name in options:
                expected = _Options.model_fields[name].description
                raise DefinitionError(f"{name}= must be {expected}.") from None
