"""The rules for putting strategies on a step, and the order in which they then work."""

from collections import Counter
from collections.abc import Sequence

from promptflow_icl.checks import refuse_unknown
from promptflow_icl.core.draft import as_names
from promptflow_icl.core.strategy import AnyStrategy, BaseSearch
from promptflow_icl.errors import DefinitionError
from promptflow_icl.template.signature import Signature


def by_key(strategies: Sequence[AnyStrategy]) -> dict[str, AnyStrategy]:
    """Outermost first. Of two with one name, the outer is "few_shot#2"."""
    seen, keyed = Counter[str](), []
    for strategy in reversed(strategies):
        seen[name := strategy.name] += 1
        keyed.append((name if seen[name] == 1 else f"{name}#{seen[name]}", strategy))
    return dict(reversed(keyed))


def editors(strategies: Sequence[AnyStrategy]) -> tuple[AnyStrategy, ...]:
    """Sorted by name, so that the order of the decorators does not change a prompt."""
    keyed = by_key(strategies)
    return tuple(keyed[key] for key in sorted(keyed) if keyed[key].edits)


def wrappers(strategies: Sequence[AnyStrategy]) -> tuple[AnyStrategy, ...]:
    """Outermost first."""
    return tuple(sorted((s for s in strategies if s.wraps), key=lambda s: s.innermost))


def check_stack(
    name: str, signature: Signature, strategies: Sequence[AnyStrategy], *, is_program: bool
) -> None:
    for place, strategy in enumerate(strategies):
        if is_program and (strategy.edits or strategy.innermost):
            raise DefinitionError(
                f"{strategy.name} changes a model's request, and '{name}' is a program. "
                "Put it on a step inside, or give the program demonstrations with icl.bootstrap."
            )
        for other in (*strategies[:place], *strategies[place + 1 :]):
            if isinstance(strategy, BaseSearch) and isinstance(other, BaseSearch):
                raise DefinitionError(
                    f"'{name}' has two searches, {strategy.name} and {other.name}. Keep one."
                )
            if other.name in strategy.conflicts() or (strategy.innermost and other.innermost):
                raise DefinitionError(
                    f"'{name}' has both {strategy.name} and {other.name}, which cannot "
                    "work together. Keep one."
                )
        try:
            on = as_names(getattr(strategy, "on", None))
            refuse_unknown(on, list(signature.types), "parameter in on=:")
            strategy.check(signature)
        except DefinitionError as error:
            raise DefinitionError(f"{strategy.name} on '{name}': {error}") from error
