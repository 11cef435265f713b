"""How one value is written in a prompt, constrained at decoding, and read from a reply."""

import contextlib
import enum
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from typing import Any, Literal, TypeVar, get_args, get_origin

from promptflow_icl.plain import as_pattern
from promptflow_icl.template.schemas import DATE_PATTERN, TIME_PATTERN

Number = TypeVar("Number", Fraction, Decimal)


@dataclass(frozen=True)
class Codec:
    """The text form of a type. `read` raises a ValueError whose message is shown to the model.

    What `read` gives has yet to be validated. A type has a `pattern`, a `schema`, or is free text.
    """

    read: Callable[[str], Any]
    write: Callable[[Any], str] = str
    hint: str = ""
    pattern: str | None = None
    choices: tuple[str, ...] | None = None
    schema: Mapping[str, Any] | None = None


_LEAD_IN = re.compile(r"(?:so,? )?(?:the )?(?:final )?answer is:? ", re.IGNORECASE)
_NUMBER = re.compile(
    r"(?P<sign>[-+]?)[$€£¥]?(?P<number>[-+]?(?:[1-9]\d{0,2}(?:,\d{3})+|\d*)(?:\.\d+)?"
    r"(?:e[-+]?\d{1,3}|/\d+)?)(?: (?P<unit>[^\W\d]{3,}))?"
)
# A unit may follow a number, but not a word that changes its value.
_NOT_A_UNIT = re.compile(
    r"(?:hundred|thousand|\w+illion|dozen|lakh|crore|percent|half|halve|third|quarter)(?:th)?s?"
    r"|\w*(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf|teen|tie)ths?"
    r"|squared|cubed|point|plus|minus|grand|mil|bil|mln|bln"
)
_MAX_DIGITS = 400
# Wider than the type, so that "18.5" is refused and not clipped to "18".
_NUMBER_PATTERN = r"-?[0-9]{1,20}(,[0-9]{3}){0,6}(\.[0-9]{1,20})?"
_TWELVE_HOUR = re.compile(
    r"(?<![\d:])(?P<hour>0?[1-9]|1[0-2])(?P<rest>(:\d\d){1,2}) ?(?P<half>[AaPp])[Mm]$"
)
_DATE_FORMATS = ("%Y-%m-%d", "%Y/%m/%d", "%B %d %Y", "%d %B %Y", "%b %d %Y", "%d %b %Y")


def undressed(text: str) -> str:
    """A short value without the dressing that models put around it."""
    text = text.strip()
    if lead_in := _LEAD_IN.match(text):
        text = text[lead_in.end() :]
    return text.lstrip("*`\"'“‘ ").rstrip("*`\"'”’.! ")


def _number(text: str, kind: Callable[[str], Number]) -> Number:
    bare = undressed(text).replace("−", "-").lower()
    match = _NUMBER.fullmatch(bare) if len(bare) < 2 * _MAX_DIGITS else None
    if match and not _NOT_A_UNIT.fullmatch(match["unit"] or ""):
        with contextlib.suppress(ValueError, ZeroDivisionError, InvalidOperation):
            return kind(match["sign"] + match["number"].replace(",", ""))
    raise ValueError("it must be a single number, in digits")


def _read_int(text: str) -> int:
    if (number := _number(text, Fraction)).denominator != 1:
        raise ValueError("it must be a whole number")
    if abs(number) >= 10**_MAX_DIGITS:
        raise ValueError("the number is too large")
    return int(number)


def _read_float(text: str) -> float:
    try:
        return float(_number(text, Fraction))
    except OverflowError:
        raise ValueError("the number is too large") from None


def _read_date(text: str) -> date:
    plain = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|,", "", undressed(text))
    for layout in _DATE_FORMATS:
        with contextlib.suppress(ValueError):
            return datetime.strptime(plain, layout).date()
    raise ValueError("it must be a date, as YYYY-MM-DD")


def _in_24_hours(clock: re.Match[str]) -> str:
    return f"{int(clock['hour']) % 12 + 12 * (clock['half'] in 'Pp'):02}{clock['rest']}"


def _moment(kind: type[datetime] | type[time], layout: str, pattern: str) -> Codec:
    def read(text: str) -> datetime | time:
        # A date alone would be read as its midnight, and "1230" as half past twelve.
        if ":" in (bare := undressed(text)):
            with contextlib.suppress(ValueError):
                return kind.fromisoformat(_TWELVE_HOUR.sub(_in_24_hours, bare))
        raise ValueError(f"it must be {layout}")

    return Codec(read, kind.isoformat, layout, pattern)


def _loose(text: str) -> str:
    return " ".join(undressed(text).casefold().replace("_", " ").split())


def _choice(options: list[tuple[Any, list[str]]], words: Mapping[str, str]) -> Codec:
    """Each option is a value with its names. A label word, or else the first name, is shown."""
    named = [(value, [words[n] for n in names if n in words] + names) for value, names in options]
    shown = tuple(names[0] for _, names in named)
    if len(set(map(str.strip, shown))) < len(shown):
        raise TypeError(f"two choices are written the same way: {', '.join(shown):.300}")
    hint = "one of: " + ", ".join(shown)
    # Shown words come first: they may swap the labels' own names.
    exact = {names[0].strip(): value for value, names in named}

    def read(text: str) -> Any:
        if text.strip() in exact:
            return exact[text.strip()]
        for last in (1, None) if (loose := _loose(text)) else ():
            found = [value for value, names in named if loose in map(_loose, names[:last])]
            if len(found) == 1:
                return found[0]
        raise ValueError(f"it must be {hint}")

    def write(value: Any) -> str:
        # With `use_enum_values`, a model holds an Enum's value and not its member.
        return next(
            n[0] for option, n in named if value in (option, getattr(option, "value", option))
        )

    return Codec(read, write, hint, as_pattern(*shown), shown)


def _names(value: Any) -> list[str]:
    if isinstance(value, bool):
        return ["yes", "true"] if value else ["no", "false"]
    if isinstance(value, enum.Enum):
        own = str(value.value)
        return [own, value.name] if isinstance(value.value, str) else [value.name, own]
    return [str(value)]


def options_of(kind: Any) -> list[tuple[Any, list[str]]]:
    """The values of a bool, Literal or Enum type, each with its names. Other types have none."""
    if get_origin(kind) is Literal:
        values = list(get_args(kind))
    elif isinstance(kind, enum.EnumMeta):
        values = list(kind)
    else:
        values = [True, False] if kind is bool else []
    return [(value, _names(value)) for value in values]


def scalar_codec(kind: Any, words: Mapping[str, str]) -> Codec | None:
    """The codec of a one-line type, or None for any other."""
    if options := options_of(kind):
        return _choice(options, words)
    if kind is str:
        return Codec(str)
    if kind is int:
        return Codec(_read_int, hint="a whole number", pattern=_NUMBER_PATTERN)
    if kind is float:
        pattern = _NUMBER_PATTERN + "(/[0-9]{1,9}|[eE][-+]?[0-9]{1,3})?"
        return Codec(_read_float, hint="a number", pattern=pattern)
    if kind is date:
        return Codec(_read_date, hint="a date, YYYY-MM-DD", pattern=DATE_PATTERN)
    if kind is Decimal:
        return Codec(lambda text: _number(text, Decimal), hint="a number", pattern=_NUMBER_PATTERN)
    if kind is datetime:
        layout = "a date and time, YYYY-MM-DDTHH:MM"
        return _moment(datetime, layout, f"{DATE_PATTERN}T{TIME_PATTERN}")
    if kind is time:
        return _moment(time, "a time, HH:MM", TIME_PATTERN)
    return None


def optional(codec: Codec) -> Codec:
    """The codec of `T | None`. A choice that is itself called "none" keeps that name."""
    taken = set(map(_loose, codec.choices or ()))
    nothing = [word for word in ("None", "null") if word.lower() not in taken] or ["nothing"]

    def read(text: str) -> Any:
        return None if _loose(text) in map(str.lower, nothing) else codec.read(text)

    return replace(
        codec,
        read=read,
        write=lambda value: nothing[0] if value is None else codec.write(value),
        hint=f"{codec.hint or 'text'}, or {nothing[0]}",
        pattern=codec.pattern and f"{codec.pattern}|{nothing[0]}",
        choices=codec.choices and (*codec.choices, nothing[0]),
    )


def read_leading_choice(codec: Codec, text: str) -> Any:
    """The choice that opens a reply and is then explained, as in "Yes, the sum is right."

    Nothing that follows on its line may name another choice, and no later line may be one.
    """
    first_line, _, later = text.partition("\n")
    opening, *rest = re.split(r"[,.;:!]\**\s|\s[-–—(]|—", first_line, maxsplit=1)
    value = codec.read(opening)
    rest_of_line = " {} ".format(" ".join(re.findall(r"[\w+#]+", _loose("".join(rest)))))
    later_lines = {_loose(line.rpartition(":")[2].lstrip("-• ")) for line in later.splitlines()}
    for other in (_loose(word) for word in codec.choices or () if codec.read(word) != value):
        if f" {other} " in rest_of_line or other in later_lines:
            raise ValueError(f"it must be just {codec.hint}")
    return value
