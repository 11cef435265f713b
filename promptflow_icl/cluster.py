"""Batches of work on Ray Data, which places them, and repeats those of a worker that died."""

import contextlib
import functools
import importlib
import io
import logging
import os
import pickle
import secrets
import socket
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

from promptflow_icl.errors import DefinitionError, Error, needs_extra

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
    with _connected(address) as ray:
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


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    """Ray, on a new local cluster or the one at HOST:PORT. A caller's own `ray.init` is kept."""
    with contained(own_token=address == "local") as ray, contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            try:
                with _silent_stderr():
                    ray.init(
                        address,
                        include_dashboard=False,
                        log_to_driver=False,
                        logging_level=logging.CRITICAL,
                    )
            except Exception as error:  # Ray raises this very type when a node is slow to start.
                raise Error(
                    f"Cannot run Ray at {address}. To join a cluster, be on one of its nodes, with "
                    f"its versions of Python and Ray. The cause: {error}"
                ) from error
        context = ray.data.DataContext.get_current()
        # The detectors ask the dashboard, and a slow model is no stalled run.
        stack.enter_context(patch.object(context.issue_detectors_config, "detectors", []))
        stack.enter_context(
            patch.multiple(context, enable_progress_bars=False, execution_no_progress_timeout_s=-1)
        )
        for handler in logging.getLogger("ray.data").handlers:
            if handler.name == "console":
                stack.enter_context(patch.object(handler, "level", logging.CRITICAL))
        # Ray reports a worker's death on stdout, which is for results.
        stack.enter_context(patch("ray._private.worker.print_to_stdstream", _warn))
        yield ray


def _warn(message: dict[str, Any], ignore_prefix: bool) -> None:
    warnings.warn(f"Ray: {' '.join(message['lines']).partition('. ')[0]}.", stacklevel=1)


@contextlib.contextmanager
def _silent_stderr() -> Iterator[None]:
    """Ray's C++ writes to it too."""
    with os.fdopen(os.dup(2)) as kept, Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)


def check_address(address: str) -> None:
    """Ray itself would try a dead address for minutes."""
    with needs_extra("Running on Ray", "ray"):
        importlib.import_module("ray.data")
    if address == "local":
        return
    host, _, port = str(address).rpartition(":")
    if not (host and port.isdigit()) or "/" in host:
        raise DefinitionError("Ray's address is 'local', or the HOST:PORT of a cluster's head.")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=4).close()
    except (OSError, OverflowError) as error:
        raise Error(f"No Ray cluster answers at {address} ({error}). Try 'local'.") from error


@contextlib.contextmanager
def contained(own_token: bool) -> Iterator[Any]:
    """Ray, such that the nodes that start inside listen on loopback and contact nothing outside."""
    import ray.data
    from ray._private.authentication_test_utils import reset_auth_token_state

    environment = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # Ray Data sets off a false alarm of Ray's own, on stderr, in every run.
    environment["RAY_BACKEND_LOG_LEVEL"] = os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")
    with contextlib.ExitStack() as stack:
        # Without a token, any user of this machine could run code on the cluster.
        if own_token := own_token and not ray.is_initialized():
            environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
            stack.callback(reset_auth_token_state)
        for change in (
            patch.dict(os.environ, environment),
            # That variable, on any system, keeps Ray from finding its address by a public host.
            patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
            # Even with no dashboard and no statistics, this server asks cloud metadata addresses.
            patch("ray._private.services.start_api_server", return_value=(None, None)),
            # Ray logs the command line, where a URL may hold a password.
            patch("ray._private.utils.get_entrypoint_name", return_value="promptflow_icl"),
        ):
            stack.enter_context(change)
        if own_token:
            reset_auth_token_state()
        yield ray
