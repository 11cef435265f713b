"""Where examples run: on this process's threads, or on those of Ray's workers."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import TypeVar

from promptflow_icl.checks import check_count
from promptflow_icl.core.scope import configured, current, within
from promptflow_icl.core.threads import MAX_CONCURRENCY, as_finished

T = TypeVar("T")
R = TypeVar("R")


def finished(
    work: Callable[[T], R], items: Iterable[T], concurrency: int, ray: str | None = None
) -> Generator[R, None, None]:
    """Each item's result, as it ends."""
    if ray is None:
        with closing(as_finished(work, items, concurrency)) as outcomes:
            yield from (outcome.result() for _, outcome in outcomes)
        return
    from promptflow_icl.cluster.batches import on_cluster

    check_count("concurrency", concurrency, most=MAX_CONCURRENCY)
    scope, items = current(), list(items)
    # What `using` and `configure` have set here, since a worker inherits neither.
    inherited = {
        "lm": scope.lm or configured(),
        "override": scope.override,
        "temperature": scope.temperature,
    }

    def work_on(batch: list[T]) -> list[R]:
        with within(**inherited):
            return list(finished(work, batch, concurrency))

    # A batch ends on its slowest item, so a long run has longer ones.
    size = concurrency * max(1, min(8, len(items) // (256 * concurrency)))
    batches = [items[start : start + size] for start in range(0, len(items), size)]
    with closing(on_cluster(ray, work_on, batches)) as results:
        yield from (result for batch in results for result in batch)
