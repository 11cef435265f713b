"""A type's JSON Schema as a prompt shows it, and as decoding is held to it."""

import re
from collections.abc import Callable, Mapping
from typing import Any

_SUBSCHEMAS = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf")
_NAMED_SUBSCHEMAS = ("properties", "$defs")
# What gives a value its shape. Bounds and lengths are left to validation: a grammar would meet
# them by cutting 10 to 1, or a sentence in mid-word.
_ENFORCED = {"type", "enum", "const", "required", "minItems", "maxItems", "$ref"}
_ENFORCED |= {*_SUBSCHEMAS, *_NAMED_SUBSCHEMAS}
# A model may begin to copy "21/11/2027". Held to ISO 8601 alone, it would go on to a valid and
# wrong "2111-11-27". So it may finish such a date, which is then read or refused.
DATE_PATTERN = "([0-9]{4}-[0-9]{2}-[0-9]{2}|[0-9]{1,2}[ ./-][0-9A-Za-z]{1,9}[ ./-][0-9]{2,4})"
# The same goes for "2:30 pm", which would become "23:00", and "02:30 pm", which would lose its end.
TIME_PATTERN = (
    r"[0-9]{1,2}:[0-9]{2}(:[0-9]{2}([.][0-9]{1,6})?)?(Z|[-+][0-9]{2}:[0-9]{2}| ?[AaPp][Mm])?"
)
# JSON Schema's own formats demand a time zone, which the model would have to make up.
_FORMATS = {"date": DATE_PATTERN, "time": TIME_PATTERN}
_FORMATS["date-time"] = f"{DATE_PATTERN}T{TIME_PATTERN}"
_LAYOUTS = {"date": "YYYY-MM-DD", "time": "HH:MM", "date-time": "YYYY-MM-DDTHH:MM"}


def untitled(schema: Any) -> Any:
    """Titles repeat the names beside them, and cost tokens."""
    return _rewritten(schema, lambda part: {k: v for k, v in part.items() if k != "title"})


def for_hint(schema: Any) -> Any:
    """The schema as a prompt shows it, with the layout of each date and time spelt out."""

    def spelt_out(part: dict[str, Any]) -> dict[str, Any]:
        layout = _LAYOUTS.get(part.get("format", ""))
        return part | {"format": layout} if layout else part

    return _rewritten(untitled(schema), spelt_out)


def for_decoding(schema: Any) -> Any:
    """The part of a schema that every server's grammar engine can enforce."""
    return _rewritten(schema, _enforced)


def _enforced(schema: dict[str, Any]) -> dict[str, Any]:
    kept = {key.replace("oneOf", "anyOf"): part for key, part in schema.items() if key in _ENFORCED}
    if "properties" in kept:
        kept.setdefault("additionalProperties", False)
    if schema.get("format") in _FORMATS:
        kept["pattern"] = f"^{_FORMATS[schema['format']]}$"
    elif re.fullmatch(r"\^(?!.*\(\?).*\$", schema.get("pattern", "")):
        # Engines differ on patterns that are unanchored, or look ahead.
        kept["pattern"] = schema["pattern"]
    return kept


def _rewritten(schema: Any, rewrite: Callable[[dict[str, Any]], dict[str, Any]]) -> Any:
    if isinstance(schema, list):
        return [_rewritten(part, rewrite) for part in schema]
    if not isinstance(schema, dict):
        return schema
    schema = dict(rewrite(schema))
    for key in schema:
        if key in _SUBSCHEMAS:
            schema[key] = _rewritten(schema[key], rewrite)
        elif key in _NAMED_SUBSCHEMAS:
            schema[key] = {name: _rewritten(part, rewrite) for name, part in schema[key].items()}
    return schema


def branches(schema: Any, root: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The alternatives that a schema allows, with references and unions opened."""
    if not isinstance(schema, Mapping):
        return [{}]
    if "$ref" in schema:
        return branches(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), root)
    parts = schema.get("anyOf") or schema.get("oneOf")
    return [branch for part in parts for branch in branches(part, root)] if parts else [schema]


def misplaced_key(data: Any, schema: Any, root: Mapping[str, Any]) -> str | None:
    """An unknown key in an object that also lacks a known one.

    Pydantic would ignore the one and give the other its default, and so lose what the model wrote.
    """
    if not isinstance(data, dict | list):
        return None
    options = branches(schema, root)
    fitting = [branch for branch in options if _could_be(data, branch)] or options
    keys = [_misplaced_in_branch(data, branch, root) for branch in fitting]
    return keys[0] if keys and None not in keys else None


def _could_be(data: dict[str, Any] | list[Any], schema: Mapping[str, Any]) -> bool:
    """Whether validation might choose this member of a union."""
    if isinstance(data, list):
        return schema.get("type") in ("array", None)
    tags = {
        key: own["const"] for key, own in schema.get("properties", {}).items() if "const" in own
    }
    has_keys = data.keys() >= set(schema.get("required", ()))
    has_tags = all(data.get(key, tag) == tag for key, tag in tags.items())
    return schema.get("type") in ("object", None) and has_keys and has_tags


def _misplaced_in_branch(
    data: dict[str, Any] | list[Any], schema: Mapping[str, Any], root: Mapping[str, Any]
) -> str | None:
    if isinstance(data, list):
        schemas = [*schema.get("prefixItems", ()), *[schema.get("items")] * len(data)]
        parts = list(zip(data, schemas, strict=False))
    else:
        known, others = schema.get("properties", {}), schema.get("additionalProperties")
        if not others and data.keys() - known.keys() and known.keys() - data.keys():
            return next(key for key in data if key not in known)
        parts = [(part, known.get(key, others)) for key, part in data.items()]
    keys = (misplaced_key(part, own, root) for part, own in parts if own)
    return next((key for key in keys if key is not None), None)
