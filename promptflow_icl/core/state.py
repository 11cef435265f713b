"""What a model step has learned, and the one place where that is applied to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary

from promptflow_icl.checks import refuse_unknown
from promptflow_icl.core.body import Predictor
from promptflow_icl.errors import DataError, DefinitionError
from promptflow_icl.template.form import Form
from promptflow_icl.template.wording import Template
from promptflow_icl.types import Example

if TYPE_CHECKING:
    from promptflow_icl.core.step import Step

# For each strategy by name, the settings that differ from those in the code.
Settings: TypeAlias = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class StepState:
    """A step's wording, its strategies' pools of examples, and its bootstrapped demonstrations.

    Values may be plain JSON data: they get their types when the state is applied.
    """

    signature: str
    template: Template
    pools: Mapping[str, tuple[Example, ...]]
    traced: tuple[Example, ...] = ()
    settings: Settings = field(default_factory=dict)
    # What `with_state` has made of it, so that a pool is checked and embedded once.
    _applied: WeakKeyDictionary[Step[..., Any], Step[..., Any]] = field(
        default_factory=WeakKeyDictionary, init=False, repr=False
    )

    def check_same(self, other: StepState, path: str) -> None:
        """Two steps at one path share a state, so they must be alike."""
        parts = ("signature", "template", "pools", "traced", "settings")
        if any(getattr(self, part) != getattr(other, part) for part in parts):
            raise DefinitionError(
                f"Two different steps run as '{path}'. "
                "Tell them apart with @icl.step(name=...) or .named(...)."
            )


def state_of(step: Step[..., Any]) -> StepState:
    """The state of a model step, as `with_state` or a trace's `source` gives it."""
    pools = {key: pool for key, each in step.keyed.items() if (pool := pool_of(each)) is not None}
    own = StepState(str(step.declared), step.predictor.form.template, pools)
    if learned := step.states.get(""):
        return replace(own, traced=learned.traced, settings=learned.settings)
    return own


def pool_of(strategy: object) -> tuple[Example, ...] | None:
    return getattr(strategy, "examples", None)


def with_state(step: Step[..., Any], state: StepState | None, path: str) -> Step[..., Any]:
    """The step with the state's wording, examples and settings in place of its own."""
    if state is None or not isinstance(step.body, Predictor):
        return step
    if (applied := state._applied.get(step)) is None:
        try:
            applied = state._applied.setdefault(step, _apply(step, state))
        except DefinitionError as error:
            raise DataError(f"The saved step '{path}' does not fit: {error}") from error
    return applied


def _apply(step: Step[..., Any], state: StepState) -> Step[..., Any]:
    if state.signature != str(step.declared):
        raise DefinitionError(f"its signature was {state.signature}, and is {step.declared}.")
    addable = {strategy.name: strategy for strategy in step.predictor.addable}
    tunable = [key for key, strategy in step.keyed.items() if strategy.tunable_settings]
    refuse_unknown(state.settings, [*tunable, *addable], "strategy")
    added = {name: addable[name] for name in state.settings if name not in step.keyed}
    if missing := state.pools.keys() - step.keyed.keys() - added.keys():
        raise DefinitionError(f"it had examples for {min(missing)}, which this step lacks.")

    form = Form(step.declared, state.template)
    strategies: list[Any] = []
    for key, strategy in (added | step.keyed).items():
        pool = pool_of(strategy)
        if key in state.settings:
            strategy = strategy.with_settings(**state.settings[key])
        if state.pools.get(key, pool) is not pool:
            pool = tuple(map(form.restore, state.pools[key]))
        # A strategy that does not change stays the same object, and keeps its kNN index.
        changes: dict[str, Any] = {} if pool is pool_of(strategy) else {"examples": pool}
        strategies.append(replace(strategy, **changes) if changes else strategy)
    typed = replace(state, traced=tuple(map(form.restore, state.traced)))
    body = replace(step.predictor, form=form)
    return replace(step, body=body, strategies=tuple(strategies), states={"": typed})
