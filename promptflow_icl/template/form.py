"""A signature with its wording: the labelled fields that prompts and replies are made of."""

import contextlib
import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic.fields import FieldInfo

from promptflow_icl.checks import explain, refuse_unknown
from promptflow_icl.errors import DefinitionError
from promptflow_icl.template.annotations import item_type, nested, unwrap
from promptflow_icl.template.fields import Field
from promptflow_icl.template.records import flat_fields, object_codec
from promptflow_icl.template.scalars import options_of
from promptflow_icl.template.signature import Signature
from promptflow_icl.template.span import Span
from promptflow_icl.template.structures import codec_for, convert, restored
from promptflow_icl.template.values import Masker
from promptflow_icl.template.wording import Template
from promptflow_icl.types import Example, Mode

__all__ = ["Field", "Form", "flat_fields"]

_MAX_LABEL = 500
_BOUNDS = {"ge": "at least", "gt": "above", "le": "at most", "lt": "below"}


class Form:
    """Checks a template against a signature, and holds what rendering and parsing need."""

    def __init__(self, signature: Signature, template: Template) -> None:
        self.signature = signature
        self.template = template
        given = template.instructions
        self.instructions = (signature.doc if given is None else given).strip()
        self._taken: set[str] = set()
        flat = flat_fields(signature.output)
        kinds: dict[str, Any] = {name: info.annotation for name, info in flat.items()} or {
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
            self._output(name, kind, flat.get(name) or FieldInfo.from_annotation(kind), bool(flat))
            for name, kind in kinds.items()
        )
        final = f"final {first.label.casefold()}" not in self._taken
        self.outputs = (replace(first, final=final), *others)
        labels = "|".join(re.escape(f.label) for f in (*self.inputs, self.rationale, *self.outputs))
        # Matches at the start of any line that a reader could take for a field.
        self.label_like = re.compile(rf"(?im)^(?=[-*# ]{{0,8}}(?:final )?(?:{labels})\**:)")
        # A flat record as a single field, which is how all but base models are asked for it.
        self.record = self._record(flat) if flat else None
        # Set where the whole result is a span, which a constraint can then enforce.
        self.span = first.span if unwrap(signature.output)[0] is str else None
        self.demos = tuple(self.conform(_example(table, signature)) for table in template.demos)

    def reply_fields(self, mode: Mode) -> tuple[Field, ...]:
        """The fields that this kind of model is asked to write."""
        return (self.record,) if self.record and mode != "completion" else self.outputs

    def _record(self, infos: Mapping[str, FieldInfo]) -> Field:
        labels = ("Answer", "Final answer", "Result")
        label = next((each for each in labels if each.casefold() not in self._taken), "JSON object")
        codec = object_codec(self.outputs, infos, self.template.labels, self.template.words)
        final = f"final {label.casefold()}" not in self._taken
        return Field("output", label, codec=codec, final=final)

    def _output(self, name: str, kind: Any, info: FieldInfo, is_flat: bool) -> Field:
        label = _label(name) if is_flat else "Answer"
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
        marks = (*info.metadata, *nested(kind))
        is_text = str in (unwrap(kind)[0], unwrap(item_type(unwrap(kind)[0]))[0])
        return replace(
            field,
            codec=codec,
            description=field.description or info.description or "",
            bounds=tuple(bounds),
            span=next((mark for mark in marks if isinstance(mark, Span) and is_text), None),
        )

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
        form.inputs, form.outputs, form.record = tuple(inputs), (output,), None
        return form

    def restore(self, example: Example) -> Example:
        """`conform`, for an example that may have been saved."""
        signature = self.signature
        with contextlib.suppress(ValueError, KeyError):  # `conform` says what is wrong.
            inputs = {
                name: signature.typed(name, restored(value, signature.types[name]))
                for name, value in example.inputs.items()
            }
            context = signature.context(inputs, is_reply=False)
            output = restored(example.output, signature.output, context)
            example = replace(example, inputs=inputs, output=output)
        return self.conform(example)

    def conform(self, example: Example) -> Example:
        """The example with values of the step's own types. Of several right answers, the first."""
        if not isinstance(example, Example):
            raise DefinitionError(f"expected an icl.Example, and got a {type(example).__name__}.")
        signature = self.signature
        example = example.as_demonstration(signature)
        refuse_unknown(example.inputs, list(signature.types), "input in an example:")
        try:
            inputs = {name: signature.typed(name, v) for name, v in example.inputs.items()}
            return replace(
                example, inputs=inputs, output=self._typed_output(example.output, inputs)
            )
        except ValueError as error:
            public = {n: v for n, v in example.inputs.items() if n not in signature.secret_inputs}
            masked = Masker(signature.with_secrets_wrapped(example.inputs))
            # Pydantic's own error would print the inputs, secrets and all.
            raise DefinitionError(
                f"the example {masked(repr(public)):.100} -> {masked(repr(example.output)):.60} "
                f"does not fit {signature}: {masked(explain(error))}."
            ) from None

    def _typed_output(self, output: Any, inputs: Mapping[str, Any]) -> Any:
        kind, context = self.signature.output, self.signature.context(inputs, is_reply=False)
        try:
            return convert(output, kind, context)
        except ValueError:
            if not (isinstance(output, list | tuple) and output) or item_type(unwrap(kind)[0]):
                raise
            return convert(output[0], kind, context)


def _check_line(text: str, what: str) -> None:
    if len(text.strip().splitlines()) != 1 or len(text) > _MAX_LABEL:
        raise DefinitionError(f"{what} must be one line of 1 to {_MAX_LABEL} characters.")


def _label(name: str) -> str:
    words = name.strip("_").replace("_", " ") or "Input"
    return words[0].upper() + words[1:]


def _example(table: Mapping[str, Any], signature: Signature) -> Example:
    if "output" not in table and not unwrap(signature.output)[1]:
        raise DefinitionError(f"the demonstration {dict(table)!r:.100} has no 'output'.")
    inputs = {key: value for key, value in table.items() if key not in ("output", "rationale")}
    rationale = table.get("rationale")
    return Example(inputs, table.get("output"), str(rationale) if rationale else None)
