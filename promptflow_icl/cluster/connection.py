"""Starts or joins Ray, keeping it quiet, on loopback, and away from outside hosts."""

import contextlib
import importlib
import logging
import os
import secrets
import socket
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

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
        # Ray reports a worker's death on stdout, which is for results.
        stack.enter_context(patch("ray._private.worker.print_to_stdstream", _warn))
        yield ray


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
