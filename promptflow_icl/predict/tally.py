"""Which samples give the same answer."""

import dataclasses
import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence, Set
from typing import Any, get_args, get_origin

from pydantic import BaseModel

from promptflow_icl.core.call import Sample
from promptflow_icl.template.cited import Cited
from promptflow_icl.template.render import show
from promptflow_icl.template.scalars import options_of
from promptflow_icl.template.structures import unwrap

# A longer answer is a text, not a span.
_MAX_SPAN_WORDS = 12
_WORD = re.compile(r"[^\s,;:!?()\"“”]+")
# A span with one of these beside it is another answer: they deny it, bound it or add to it.
_QUALIFIERS = re.compile(
    r"\d|n['’]t\b|\b(?:not?|non|never|neither|nor|without|cannot|and|or|but|than|before|after"
    r"|nicht|kein\w*|pas|não|sin|sem|sans|ohne|senza|und|et)\b"
)
# Only these may come before a number or a short word, and leave it the same answer.
_LEAD_IN = {"a", "an", "the", "in", "on", "at", "it", "is", "was", "year"}


def tally(samples: list[Sample], output: Any) -> list[list[Sample]]:
    """Groups of equal answers, largest first, each led by its commonest spelling.

    A tie goes to the group that was drawn first. Records with free text seldom agree whole, so
    among those the commonest fields decide.
    """
    groups: dict[Hashable, list[Sample]] = defaultdict(list)
    for sample in samples:
        groups[_normal(sample.value, output)].append(sample)
    if len(groups) > 1 and all(type(sample.value) is str for sample in samples):
        groups = _merge_spans(groups, _source_text(samples))
    fields = Counter(field for sample in samples for field in _fields(sample.value))

    def support(group: list[Sample]) -> tuple[int, int]:
        return len(group), sum(fields[field] for field in _fields(group[0].value))

    return sorted(map(_commonest_first, groups.values()), key=support, reverse=True)


def as_key(value: Any) -> Any:
    """The value, or its JSON if it cannot be the key of a dict."""
    try:
        hash(value)
    except TypeError:
        return show(value)
    return value


def _commonest_first(group: list[Sample]) -> list[Sample]:
    """Of spellings that are equally common, the shortest."""
    counts = Counter(show(sample.value) for sample in group)
    best = min(counts, key=lambda text: (-counts[text], len(text), text))
    return sorted(group, key=lambda sample: show(sample.value) != best)


def _normal(value: Any, kind: Any = Any) -> Hashable:
    """Ignores case, spacing, bold, a final stop and the order of labels, but no sign or symbol."""
    if isinstance(value, Cited):
        return _normal(value.without_markers)
    if fields := _fields(value):
        return type(value).__name__, tuple(fields)
    kind = unwrap(kind)[0]
    item = get_args(kind)[0] if get_origin(kind) in (list, Sequence) and get_args(kind) else Any
    if isinstance(value, Set) or (isinstance(value, list) and options_of(unwrap(item)[0])):
        return frozenset(Counter(map(_normal, value)).items())
    if isinstance(value, list | tuple):
        return tuple(_normal(each, item) for each in value)
    if type(value) is not str:
        key: Hashable = as_key(value)
        return key
    text = " ".join(unicodedata.normalize("NFC", value).casefold().split())
    text = text.rstrip(".。") or text
    if text.startswith("**") and text.endswith("**"):
        text = text[2:-2] or text
    return text.strip('"“”').rstrip(".。") or text


def _fields(value: Any) -> list[tuple[str, Hashable]]:
    """The normalised fields of a record or a dict. Any other value has none."""
    if isinstance(value, Mapping):
        return sorted(((str(k), _normal(own)) for k, own in value.items()), key=lambda f: f[0])
    if isinstance(value, BaseModel):
        kinds = {name: info.annotation for name, info in type(value).model_fields.items()}
        return [(name, _normal(own, kinds.get(name, Any))) for name, own in value]
    if dataclasses.is_dataclass(value):
        compared = (field for field in dataclasses.fields(value) if field.compare)
        return [(f.name, _normal(getattr(value, f.name), f.type)) for f in compared]
    return []


def _merge_spans(groups: dict[Any, list[Sample]], source: str) -> dict[Hashable, list[Sample]]:
    """Count "Sir Ridley Scott" with "Ridley Scott", where both point to one place in the source."""
    words = {key: _padded(key) for key in groups if len(key.split()) <= _MAX_SPAN_WORDS}
    spelling = {key: groups[key][0].value for key in words}
    source_words, everything = _padded(source.casefold()), "\n".join([source, *spelling.values()])
    known_names = functools.cache(lambda key: _name_parts(key, everything))

    def is_inside(shorter: str, longer: str) -> bool:
        if not _same_span(words[shorter], words[longer], source_words):
            return False
        # A Ridley Scott whom the source lacks is not its Scott, if there is a Tony Scott about.
        return words[longer] in source_words or not any(
            side == other_side and part != other
            for side, part in _name_parts(shorter, spelling[longer])
            for other_side, other in known_names(shorter)
        )

    root: dict[str, str] = {}
    for longer in sorted(words, key=len):
        inside = {root[key] for key in root if is_inside(key, longer)}
        # "Scott and Mann" sides with neither of its two.
        root[longer] = inside.pop() if len(inside) == 1 else longer
    merged: dict[Hashable, list[Sample]] = defaultdict(list)
    for key, group in groups.items():
        merged[root.get(key, key)] += group
    return merged


def _same_span(shorter: str, longer: str, source: str) -> bool:
    if shorter not in longer:
        return False
    # More words may change a number or a yes: "5 million", "over 5", "no idea".
    if not re.search(r"[^\W\d]{4}", shorter):
        return longer.endswith(shorter) and _LEAD_IN.issuperset(
            longer.removesuffix(shorter).split()
        )
    if _QUALIFIERS.search(longer.replace(shorter, " ", 1)):
        return False
    if longer in source:
        # "York" means "New York" only if the source has no other York.
        return source.count(shorter) == source.count(longer)
    return shorter in source or len(shorter.split()) > 1


def _name_parts(span: str, text: str) -> set[tuple[str, str]]:
    """The capitalised words that the text puts right beside the span, each with its side."""
    beside = rf"(?i)\b(?:(?P<before>\w+) )?{re.escape(span)}\b(?: (?P<after>\w+))?"
    return {
        (side, word)
        for found in re.finditer(beside, text)
        for side, word in found.groupdict("").items()
        if word[:1].isupper() and word.casefold() not in _LEAD_IN
    }


def _source_text(samples: list[Sample]) -> str:
    """The passages and texts that the model read."""
    steps = {id(step := sample.trace.last_step): step for sample in samples}
    texts = {show(value) for step in steps.values() for value in step.inputs.values()}
    return "\n".join(sorted(texts))


def _padded(text: str) -> str:
    """With spaces of its own around each word, so that `in` and `count` match whole words."""
    return "".join(f" {word.rstrip('.')} " for word in _WORD.findall(text))
