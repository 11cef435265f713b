"""A step that a model implements: its form, its options and its request edits."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from promptflow_icl.core.draft import Draft, Edit, same_case
from promptflow_icl.core.lesson import Lesson, Settings
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.template.form import Form
from promptflow_icl.types import LM, Example


@dataclass(frozen=True, eq=False)
class Predictor:
    form: Form
    # A spec may hold a password.
    lm: LM | str | None = field(default=None, repr=False)
    max_tokens: int | None = None
    temperature: float = 0.0
    stop: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()
    traced: tuple[Example, ...] = ()
    settings: Settings = field(default_factory=dict)

    def with_edit(self, edit: Edit) -> Predictor:
        if twins := sum(other.name.partition("#")[0] == edit.name for other in self.edits):
            edit = replace(edit, name=f"{edit.name}#{twins + 1}")
        if edit.examples is not None:
            edit = replace(edit, examples=tuple(map(self.form.conform, edit.examples)))
        # Applied by name, so that the order of the decorators does not matter.
        return replace(self, edits=tuple(sorted([*self.edits, edit], key=lambda e: e.name)))

    def lesson(self) -> Lesson:
        pools = {edit.name: edit.examples for edit in self.edits if edit.examples is not None}
        return Lesson(
            str(self.form.signature), self.form.template, pools, self.traced, self.settings
        )

    def check_same(self, other: Predictor, path: str) -> None:
        """Two steps at one path share their demonstrations, so they must be alike."""
        own, others = self.lesson(), other.lesson()
        parts = ("signature", "template", "pools", "traced", "settings")
        if any(getattr(own, part) != getattr(others, part) for part in parts):
            raise DefinitionError(
                f"Two different steps run as '{path}'. "
                "Tell them apart with @icl.step(name=...) or .named(...)."
            )

    def taught(self, lesson: Lesson | None, path: str) -> Predictor:
        """This step with the lesson's wording and examples in place of its own."""
        if lesson is None:
            return self
        if (taught := lesson.applied.get(self)) is None:
            try:
                taught = lesson.applied.setdefault(self, self._apply(lesson))
            except DefinitionError as error:
                raise DataError(f"The saved step '{path}' does not fit: {error}") from error
        assert isinstance(taught, Predictor)
        return taught

    def _apply(self, lesson: Lesson) -> Predictor:
        signature = self.form.signature
        if lesson.signature != str(signature):
            raise DefinitionError(f"its signature was {lesson.signature}, and is {signature}.")
        if missing := lesson.pools.keys() - {edit.name for edit in self.edits}:
            raise DefinitionError(f"it had examples for {min(missing)}, which this step lacks.")
        form = Form(signature, lesson.template)
        # A pool that is already the step's own stays the same object, and keeps its kNN index.
        edits = tuple(
            edit
            if (pool := lesson.pools.get(edit.name, edit.examples)) is edit.examples
            else replace(edit, examples=tuple(map(form.restore, pool or ())))
            for edit in self.edits
        )
        traced = tuple(map(form.restore, lesson.traced))
        return replace(self, form=form, edits=edits, traced=traced, settings=lesson.settings)

    def draft(self, inputs: Mapping[str, Any], held_out: Example | None) -> Draft:
        draft = Draft(inputs, self.form.instructions, self.form.demos, held_out=held_out)
        for edit in self.edits:
            draft = edit.change(replace(draft, examples=edit.examples or ()))
        return draft

    def demonstrations(self, draft: Draft) -> list[Example]:
        """In prompt order. Fixed ones go before neighbours, so that a prefix cache covers them."""
        fixed, near = draft.demos, draft.neighbours
        for traced in self.traced:
            fixed, near = (
                tuple(demo for demo in demos if not same_case(demo, traced.inputs))
                for demos in (fixed, near)
            )
        inputs = self.form.signature.types.keys() - self.form.signature.defaults.keys()

        def is_whole(demo: Example) -> bool:
            return inputs <= demo.inputs.keys() and bool(demo.rationale or not draft.reason)

        # Whole examples go last: they show the model exactly what it is about to write.
        ordered = sorted([*fixed, *self.traced, *near], key=is_whole)
        return list(filter(draft.allows, ordered))
