"""Starts or joins Ray, keeping it quiet, on loopback, and away from outside hosts."""

import contextlib
import importlib
import logging
import os
import secrets
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from promptflow_icl.cluster import ray_internals
from promptflow_icl.errors import DefinitionError, Error, needs_extra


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
def connected(address: str) -> Iterator[Any]:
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
                advice = "Be on one of the cluster's nodes, with its versions of Python and Ray."
                advice = "Try again on a quieter machine." if address == "local" else advice
                raise Error(f"Cannot run Ray at {address}. {advice} The cause: {error}") from error
        context = ray.data.DataContext.get_current()
        # The detectors ask the dashboard, and a slow model is no stalled run.
        stack.enter_context(patch.object(context.issue_detectors_config, "detectors", []))
        stack.enter_context(
            patch.multiple(context, enable_progress_bars=False, execution_no_progress_timeout_s=-1)
        )
        for handler in logging.getLogger("ray.data").handlers:
            if handler.name == "console":
                stack.enter_context(patch.object(handler, "level", logging.CRITICAL))
        stack.enter_context(ray_internals.worker_deaths_as_warnings())
        yield ray


@contextlib.contextmanager
def contained(own_token: bool) -> Iterator[Any]:
    """Ray, such that the nodes that start inside listen on loopback and contact nothing outside."""
    import ray.data

    environment = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    # Ray Data sets off a false alarm of Ray's own, on stderr, in every run.
    environment["RAY_BACKEND_LOG_LEVEL"] = os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")
    with contextlib.ExitStack() as stack:
        # Without a token, any user of this machine could run code on the cluster.
        if own_token := own_token and not ray.is_initialized():
            environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
            stack.callback(ray_internals.reload_token)
        stack.enter_context(_environment(environment))
        stack.enter_context(ray_internals.no_outside_contact())
        if own_token:
            ray_internals.reload_token()
        yield ray


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """Ray's processes take these settings in no other way. Each is put back afterwards."""
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextlib.contextmanager
def _silent_stderr() -> Iterator[None]:
    """Ray's C++ writes to it too."""
    with os.fdopen(os.dup(2)) as kept, Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)
