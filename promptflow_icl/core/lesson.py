"""What a compiled or loaded program lays over one of its steps."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from promptflow_icl.template.wording import Template
from promptflow_icl.types import Example

# For each strategy by name, the arguments that differ from those in the code.
Settings: TypeAlias = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Lesson:
    """A step's wording, its strategies' pools of examples by name, and its traced demonstrations.

    Values may be plain JSON data: they get their types when the lesson meets its step.
    """

    signature: str
    template: Template
    pools: Mapping[str, tuple[Example, ...]]
    traced: tuple[Example, ...] = ()
    settings: Settings = field(default_factory=dict)
    # Steps with this lesson laid over them, so that its examples are checked only once.
    applied: WeakKeyDictionary[Any, Any] = field(default_factory=WeakKeyDictionary, init=False)
    retuned: WeakKeyDictionary[Any, Any] = field(default_factory=WeakKeyDictionary, init=False)
