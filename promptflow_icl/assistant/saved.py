"""Loads an assistant that release 0.1 saved: its readers `write` and `extract` are now `read`."""

from dataclasses import dataclass, replace
from typing import Any, Self

from promptflow_icl.answer import Answer
from promptflow_icl.assistant import steps
from promptflow_icl.core import saved
from promptflow_icl.core.state import StepState, state_of
from promptflow_icl.core.step import Step
from promptflow_icl.files import PathLike
from promptflow_icl.plain import digest
from promptflow_icl.types import Example

# Digests of 0.1's own instructions. Any others were tuned, and are kept.
_OLD_WORDING = {"/write": "e5f05f86cfc73840", "/rewrite": "e08566c905457af3"}


@dataclass(frozen=True, eq=False, repr=False)
class AskStep(Step[..., Answer]):
    def load(self, source: PathLike | Step[..., Any]) -> Self:
        if isinstance(source, Step) or "/entails" not in (old := saved.read(source)).states:
            return super().load(source)
        states = {path: state for path, state in old.states.items() if path != "/entails"}
        if "/extract" in states:
            short, written = states.pop("/extract"), states.pop("/write")
            both = replace(written, traced=(*map(_untagged, written.traced), *short.traced))
            states["/read"] = _upgraded("/write", both, steps.read)
        if "/rewrite" in states:
            states["/rewrite"] = _upgraded("/rewrite", states["/rewrite"], steps.rewrite)
        loaded = replace(self, states=states)
        saved.check_paths(loaded, replace(old, states=states), str(source))
        return loaded


def _upgraded(path: str, old: StepState, step: Step[..., Any]) -> StepState:
    new = state_of(step)
    is_tuned = digest(old.template.instructions) != _OLD_WORDING[path]
    return replace(old, signature=new.signature, template=(old if is_tuned else new).template)


def _untagged(example: Example) -> Example:
    context = [
        passage | {"text": passage["text"].removeprefix("<passage>\n").removesuffix("\n</passage>")}
        for passage in example.inputs["context"]
    ]
    return replace(example, inputs={**example.inputs, "context": context})
