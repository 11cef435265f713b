"""A signature with its wording: the labelled fields that prompts and replies are made of."""

import contextlib
import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_origin

from pydantic import RootModel
from pydantic.fields import FieldInfo

from promptflow_icl.checks import explain, refuse_unknown
from promptflow_icl.errors import DefinitionError
from promptflow_icl.template.scalars import Codec, options_of
from promptflow_icl.template.signature import Signature
from promptflow_icl.template.structures import codec_for, convert, is_model, restored, unwrap
from promptflow_icl.template.wording import Template
from promptflow_icl.types import Example

_MAX_LABEL = 500
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


@dataclass(frozen=True)
class Field:
    name: str
    label: str
    description: str = ""
    codec: Codec = Codec(str)  # noqa: RUF009 (frozen)
    # Whether "Final" may come before the label.
    final: bool = False

    @cached_property
    def opening(self) -> re.Pattern[str]:
        """Matches `Answer:`, `**Answer:**`, `**Answer**:` or `## Answer:` at a line's start."""
        return self._after(r"^(?:#{1,4} |- )?")

    @cached_property
    def inline(self) -> re.Pattern[str]:
        return self._after(r"(?<![\w*])")

    def _after(self, before: str) -> re.Pattern[str]:
        name = ("(?:final )?" if self.final else "") + re.escape(self.label)
        return re.compile(rf"(?im){before}(?:\*\*{name}(?::\*\*|\*\*:|(?P<bold>:))|{name}:)")


class Form:
    """Checks a template against a signature, and holds what rendering and parsing need."""

    def __init__(self, signature: Signature, template: Template) -> None:
        self.signature = signature
        self.template = template
        given = template.instructions
        self.instructions = (signature.doc if given is None else given).strip()
        self._taken: set[str] = set()
        flat = flat_fields(signature.output)
        self.is_flat = bool(flat)
        kinds = {name: info.annotation for name, info in flat.items()} or {
            "output": signature.output
        }
        names = [*signature.types, "rationale", *kinds]
        refuse_unknown([*template.labels, *template.descriptions], names, "field")
        choices = [option for kind in kinds.values() for option in options_of(unwrap(kind)[0])]
        refuse_unknown(template.words, [name for _, own in choices for name in own], "choice")
        for name, word in template.words.items():
            _check_line(word, f"the word for '{name}'")

        self.inputs = tuple(self._field(name, _label(name)) for name in signature.types)
        self.rationale = self._field("rationale", "Reasoning", spare="Step by step")
        first, *others = (
            self._output(name, kind, flat[name] if flat else FieldInfo.from_annotation(kind))
            for name, kind in kinds.items()
        )
        final = f"final {first.label.casefold()}" not in self._taken
        self.outputs = (replace(first, final=final), *others)
        labels = "|".join(re.escape(f.label) for f in (*self.inputs, self.rationale, *self.outputs))
        # Matches at the start of any line that a reader could take for a field.
        self.label_like = re.compile(rf"(?im)^(?=[-*# ]{{0,8}}(?:final )?(?:{labels})\**:)")
        self.demos = tuple(self.conform(_example(table, signature)) for table in template.demos)

    def _output(self, name: str, kind: Any, info: FieldInfo) -> Field:
        label = _label(name) if self.is_flat else "Answer"
        field = self._field(name, label, spare=f"Final {label.lower()}")
        try:
            codec = codec_for(kind, self.template.words)
        except TypeError as error:
            raise DefinitionError(str(error)) from error
        bounds = [
            f"{words} {getattr(limit, key)}"
            for limit in info.metadata
            for key, words in _BOUNDS.items()
            if getattr(limit, key, None) is not None
        ]
        codec = replace(codec, hint=", ".join([codec.hint, *bounds]))
        return replace(field, codec=codec, description=field.description or info.description or "")

    def _field(self, name: str, label: str, spare: str | None = None) -> Field:
        """`spare` serves where an input has taken the usual label."""
        label = spare if spare and label.casefold() in self._taken else label
        if not (spare and name in self.signature.types):
            label = self.template.labels.get(name, label).strip().removesuffix(":")
        _check_line(label, f"the label of '{name}'")
        if label.casefold() in self._taken:
            raise DefinitionError(f"'{name}' needs a label that no other field has.")
        self._taken.add(label.casefold())
        return Field(name, label, self.template.descriptions.get(name, ""))

    def rearranged(self, inputs: Sequence[Field], output: Field) -> "Form":
        """The same wording over other fields, as scoring by likelihood needs."""
        form = copy.copy(self)
        form.inputs, form.outputs = tuple(inputs), (output,)
        return form

    def restore(self, example: Example) -> Example:
        """`conform`, for an example that may have been saved."""
        types = self.signature.types
        with contextlib.suppress(ValueError):  # `conform` words the fault.
            inputs = {n: restored(value, types.get(n)) for n, value in example.inputs.items()}
            output = restored(example.output, self.signature.output)
            example = replace(example, inputs=inputs, output=output)
        return self.conform(example)

    def conform(self, example: Example) -> Example:
        """The example with values of the step's own types. Of several right answers, the first."""
        if not isinstance(example, Example):
            raise DefinitionError(f"expected an icl.Example, and got {example!r:.80}.")
        signature = self.signature
        example = example.as_demonstration(signature)
        refuse_unknown(example.inputs, list(signature.types), "input in an example:")
        output, kind = example.output, unwrap(signature.output)[0]
        if isinstance(output, list | tuple) and output and get_origin(kind) is not list:
            output = output[0]
        try:
            inputs = {name: signature.typed(name, v) for name, v in example.inputs.items()}
            return replace(example, inputs=inputs, output=convert(output, signature.output))
        except ValueError as error:
            raise DefinitionError(
                f"the example {dict(example.inputs)!r:.100} -> {example.output!r:.60} "
                f"does not fit {signature}: {explain(error)}."
            ) from error


def _check_line(text: str, what: str) -> None:
    if len(text.strip().splitlines()) != 1 or len(text) > _MAX_LABEL or "think>" in text:
        raise DefinitionError(
            f"{what} must be one line of 1 to {_MAX_LABEL} characters, with no <think> tag."
        )


def _label(name: str) -> str:
    words = name.strip("_").replace("_", " ") or "Input"
    return words[0].upper() + words[1:]


def flat_fields(output: Any) -> Mapping[str, Any]:
    """The fields of a model whose every field fits on a line; none for any other type."""
    kind, nullable = unwrap(output)
    if nullable or not is_model(kind) or issubclass(kind, RootModel):
        return {}
    try:
        nested = any(codec_for(f.annotation, {}).schema for f in kind.model_fields.values())
    except TypeError:
        return {}
    return {} if nested else dict(kind.model_fields)


def _example(table: Mapping[str, Any], signature: Signature) -> Example:
    if "output" not in table and not unwrap(signature.output)[1]:
        raise DefinitionError(f"the demonstration {dict(table)!r:.100} has no 'output'.")
    inputs = {key: value for key, value in table.items() if key not in ("output", "rationale")}
    rationale = table.get("rationale")
    return Example(inputs, table.get("output"), str(rationale) if rationale else None)
