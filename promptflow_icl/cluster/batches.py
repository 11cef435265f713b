"""Batches of work on Ray Data, which places them, and repeats those of a worker that died."""

import functools
import io
import os
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

from promptflow_icl.cluster.connection import check_address, connected
from promptflow_icl.errors import DefinitionError, Error

T = TypeVar("T")
R = TypeVar("R")

# Each worker holds a copy of the models, so one for each core would not fit in memory.
_CPUS_A_WORKER = 4
_ATTEMPTS = 4


def on_cluster(
    address: str,
    work: Callable[[Any], R],
    batches: Sequence[T],
    *,
    fetch: Callable[[T], Any] | None = None,
    gpus: bool = True,
) -> Generator[R, None, None]:
    """`work(batch)` for each batch, once, as each ends. A worker keeps its `work` for all batches.

    With `fetch`, work gets `fetch(batch)`, which runs on this machine shortly before it is needed.
    """
    check_address(address)
    if not batches:
        return
    with connected(address) as ray:
        environment = {key: value for key, value in os.environ.items() if key.startswith("ICL_")}
        # By reference, since Ray logs arguments and environments, and these may hold a key.
        job = ray.put((environment, sys.path, _pack(work)))
        rows = ray.data.from_items(
            [{"batch": _pack(batch)} for batch in batches], override_num_blocks=len(batches)
        )
        if fetch is not None:
            rows = rows.map(
                lambda row: {"batch": _pack(fetch(pickle.loads(row["batch"])))},
                compute=ray.data.TaskPoolStrategy(size=min(2, len(batches))),
                num_cpus=0,
                label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
            )
        count, needs = _workers(ray, gpus)
        # Without a limit, a batch that exhausts memory would kill workers for ever.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            outcomes = rows.map(
                _Worker,
                fn_constructor_args=([job],),
                compute=ray.data.ActorPoolStrategy(size=min(count, len(batches))),
                max_task_retries=_ATTEMPTS - 1,
                **needs,
            )
        try:
            for block in outcomes.iter_batches(batch_size=None, prefetch_batches=0):
                for outcome in block["outcome"]:
                    result, error, warned = pickle.loads(outcome)
                    for message in warned:
                        warnings.warn(message, stacklevel=2)
                    if error is not None:
                        raise error
                    yield result
        except ray.exceptions.RayError as error:
            raise Error(
                "Ray could not finish a batch. Check that every node has this package and enough "
                f"memory, and run again to resume. The cause: {str(error).strip()[-500:]}"
            ) from error


class _Worker:
    def __init__(self, job: list[Any]) -> None:
        import ray

        environment, folders, packed = ray.get(job[0])
        os.environ.update(environment)
        sys.path += folders
        self._work = functools.cache(lambda: pickle.loads(packed))

    def __call__(self, row: dict[str, bytes]) -> dict[str, bytes]:
        result = failure = None
        with warnings.catch_warnings(record=True) as warned:
            try:
                result = self._work()(pickle.loads(row["batch"]))
            except Exception as error:  # Returned, so that it keeps its type and stays out of logs.
                failure = error
        return {"outcome": _pack((result, failure, [str(each.message) for each in warned]))}


def _workers(ray: Any, gpus: bool) -> tuple[int, dict[str, int]]:
    """How many workers the cluster holds, and what each takes: a GPU, or else a few cores."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    kind = "GPU" if gpus and any(node.get("GPU") for node in nodes) else "CPU"
    usable = [node for node in nodes if node.get(kind, 0) >= 1] or [{"CPU": 1}]
    if kind == "GPU":
        cores = min(node.get("CPU", 0) // node["GPU"] for node in usable)
        needs = {"num_gpus": 1, "num_cpus": int(min(cores, _CPUS_A_WORKER))}
        return sum(int(node["GPU"]) for node in usable), needs
    cores = int(min(_CPUS_A_WORKER, *(node["CPU"] for node in usable)))
    return sum(int(node["CPU"]) // cores for node in usable), {"num_cpus": cores}


def _pack(value: object) -> bytes:
    """For this run's own processes: nothing packed is stored. Locks and caches start afresh."""
    from ray import cloudpickle

    class Packer(cloudpickle.CloudPickler):  # type: ignore[misc]
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, type(threading.Lock())):
                return threading.Lock, ()
            if isinstance(item, functools._lru_cache_wrapper) and "<" in item.__qualname__:
                return functools.cache, (item.__wrapped__,)
            return super().reducer_override(item)

    # No worker can import the file that FILE.py:NAME loaded under such a name.
    for name in [name for name in sys.modules if name.startswith("_icl_")]:
        cloudpickle.register_pickle_by_value(sys.modules[name])
    file = io.BytesIO()
    try:
        Packer(file).dump(value)
    except (TypeError, pickle.PicklingError) as error:
        raise DefinitionError(
            f"This cannot be sent to Ray's workers ({error}). Open files and connections inside "
            "the function that uses them."
        ) from error
    return file.getvalue()
