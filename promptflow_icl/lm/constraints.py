"""A constraint as the fields of a request, and the way back from the text that they give."""

import contextlib
import json
import re
from typing import Any

from pydantic_core import from_json

from promptflow_icl.lm.patterns import as_grammar, as_json_pattern, portable
from promptflow_icl.lm.profile import ConstraintStyle
from promptflow_icl.lm.transcript import Decoder
from promptflow_icl.plain import as_pattern
from promptflow_icl.types import Constraint

FIELDS = ("structured_outputs", "grammar", "response_format")
_WRAPPED = re.compile(r'\s*\{\s*"value"\s*:\s*')


def encode(
    constraint: Constraint | None, style: ConstraintStyle | None, *, after_thought: bool = False
) -> tuple[dict[str, Any], Decoder | None]:
    if constraint is None or style in (None, "none"):
        return {}, None
    choice, regex = constraint.choice, constraint.regex or ""
    if style == "native":
        if after_thought:
            # vLLM constrains from the closing tag on, where a model wants a blank line. Denied
            # that, it picks almost at random, even against its own thought.
            choice, regex = None, rf"\n{{0,2}}({as_pattern(*choice or ()) or regex})"
        shape: dict[str, Any] = {"choice": choice} if choice else {"regex": regex}
        shape = shape if constraint.json is None else {"json": dict(constraint.json)}
        return {"structured_outputs": shape}, None
    if style == "grammar" and constraint.json is None:
        literals = (json.dumps(text, ensure_ascii=False) for text in choice or ())
        rule = " | ".join(literals) or as_grammar(regex)
        return ({"grammar": f"root ::= {rule}"} if rule else {}), None

    quoted = constraint.json is None
    if constraint.json is not None:
        schema = portable(dict(constraint.json))
    elif choice:
        schema = {"type": "string", "enum": list(choice)}
    elif pattern := as_json_pattern(regex):
        schema = {"type": "string", "pattern": pattern}
    else:
        return {}, None
    decoder: Decoder | None = _unquote if quoted else None
    if style == "object" and schema.get("type") != "object":
        schema, decoder = _wrapped(schema), _unwrap_and_unquote if quoted else _unwrap
    named = {"name": "output", "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": named}}, decoder


def _wrapped(schema: dict[str, Any]) -> dict[str, Any]:
    # References start from the root.
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    fields = {"properties": {"value": schema}, "required": ["value"]}
    return {"type": "object", **fields, "additionalProperties": False, **definitions}


def _unquote(text: str, ended: bool) -> str:
    """What a JSON string holds so far. Text from a server that ignored the schema stays."""
    if not text.lstrip().startswith('"'):
        return text if text.strip() else ""
    with contextlib.suppress(ValueError):
        return str(from_json(text, allow_partial=False if ended else "trailing-strings"))
    return text if ended else ""


def _unwrap(text: str, ended: bool) -> str:
    if opening := _WRAPPED.match(text):
        return text[opening.end() :].rstrip().removesuffix("}").rstrip()
    return text if ended else ""


def _unwrap_and_unquote(text: str, ended: bool) -> str:
    return _unquote(_unwrap(text, ended), ended)
