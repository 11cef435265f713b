"""Regular expressions in the narrow spelling that llama.cpp's grammars take.

Ollama and llama.cpp turn a JSON Schema into such a grammar. A pattern with \\d in it, or a length
in the thousands, makes the one crash and the other drop the constraint.
"""

import functools
import re
from typing import Any

MAX_REPEATS = 500
_BOUNDS = ("minLength", "maxLength", "minItems", "maxItems")
_PIECE = re.compile(
    r"(?P<operator>\((?:\?:)?|[)|])"
    r"|(?P<repeat>[*+?]|\{\d+(?:,\d*)?\})\??"
    r"|(?P<anchor>[$^])"
    r"|(?P<character>\[\^?\]?(?:\\.|[^\]\\])*\]|\\x..|\\u....|\\.|.)",
    re.DOTALL,
)
_LAST = 0xFFFF
# JSON escapes these, and a grammar would match the escaped text where others match the value.
_ESCAPED_IN_JSON = frozenset([*range(32), ord('"'), ord("\\")])


def as_grammar(regex: str) -> str | None:
    """The right-hand side of a GBNF rule. None if the expression has no such form."""
    pieces = _respell(regex, in_json=False)
    return " ".join(f'"{piece}"' if piece.isalnum() else piece for piece in pieces) or None


def as_json_pattern(regex: str) -> str | None:
    """A JSON Schema pattern for those matches that a JSON string holds without escapes."""
    pieces = _respell(regex, in_json=True)
    return f"^({''.join(pieces)})$" if pieces else None


def portable(schema: Any) -> Any:
    """The schema without what those servers fail on. The caller still validates the value."""
    if isinstance(schema, list):
        return [portable(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept = {}
    for key, value in schema.items():
        if key == "pattern" and isinstance(value, str):
            anchored = value.startswith("^") and value.endswith("$")
            if anchored and (pattern := as_json_pattern(value)):
                kept[key] = pattern
        elif not (key in _BOUNDS and isinstance(value, int) and value > MAX_REPEATS):
            is_data = key == "const" or (key == "enum" and isinstance(value, list))
            kept[key] = value if is_data else portable(value)
    return kept


@functools.lru_cache(256)
def _respell(regex: str, in_json: bool) -> tuple[str, ...]:
    """Its operators, and its characters as letters, digits or classes of ranges."""
    pieces: list[str] = []
    for piece in _PIECE.finditer(regex):
        if piece["operator"]:
            pieces.append(piece[0][0])
        elif repeat := piece["repeat"]:
            too_many = any(int(count) > MAX_REPEATS for count in re.findall(r"\d+", repeat))
            if too_many or pieces[-1:] in ([], ["("]):  # The latter is a flag or a lookahead.
                return ()
            if pieces[-1] == "[]" and repeat in "?*":
                pieces.pop()
            else:
                pieces.append(repeat)
        elif piece["character"]:
            pieces.append(_character_class(piece[0], in_json))
    return () if "[]" in pieces else tuple(pieces)


@functools.lru_cache(1024)
def _character_class(atom: str, in_json: bool) -> str:
    if atom.isascii() and atom.isalnum():
        return atom
    try:
        runs = re.finditer(f"(?:{atom})+", _alphabet(in_json), re.ASCII)
    except re.error:  # Such as a back reference.
        return "[]"
    ranges = []
    for run in (run for run in runs if run[0]):
        codes = [ord(character) for character in run[0]]
        starts = [n for n, code in enumerate(codes) if not n or code != codes[n - 1] + 1]
        for start, end in zip(starts, [*starts[1:], len(codes)], strict=True):
            ranges.append(_range(codes[start], codes[end - 1], in_json))
    return f"[{''.join(ranges)}]"


def _range(first: int, last: int, in_json: bool) -> str:
    if last == _LAST and not in_json:
        return rf"\u{first:04x}-\U0010ffff"
    return rf"\u{first:04x}" if first == last else rf"\u{first:04x}-\u{last:04x}"


@functools.cache
def _alphabet(in_json: bool) -> str:
    left_out = _ESCAPED_IN_JSON if in_json else {0}
    return "".join(chr(code) for code in range(_LAST + 1) if code not in left_out)
