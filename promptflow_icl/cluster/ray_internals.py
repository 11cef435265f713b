"""Every use of Ray's private names. Check them when pyproject.toml's bounds on Ray move."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch


@contextlib.contextmanager
def no_outside_contact() -> Iterator[None]:
    """Ray has no public switch for any of these."""
    with (
        # Otherwise Ray finds its own address by the route to a public host.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        # Even with no dashboard and no statistics, this server asks cloud metadata addresses.
        patch("ray._private.services.start_api_server", return_value=(None, None)),
        # Ray logs the command line, where a URL may hold a password.
        patch("ray._private.utils.get_entrypoint_name", return_value="promptflow_icl"),
    ):
        yield


def worker_deaths_as_warnings() -> contextlib.AbstractContextManager[Any]:
    """Ray reports them on stdout, which is for results."""

    def warn(message: dict[str, Any], ignore_prefix: bool) -> None:
        warnings.warn(f"Ray: {' '.join(message['lines']).partition('. ')[0]}.", stacklevel=1)

    return patch("ray._private.worker.print_to_stdstream", warn)


def reload_token() -> None:
    """Ray reads its token from the environment once, and keeps it."""
    from ray._private.authentication_test_utils import reset_auth_token_state

    reset_auth_token_state()
