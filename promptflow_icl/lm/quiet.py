"""Keeps Hugging Face's libraries from telemetry and chatter while the package is using them.

They have only process-wide switches for this, so each is put back afterwards.
"""

import importlib
import logging
import os
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_LOGGERS = ("transformers", "huggingface_hub", "sentence_transformers")
_lock = threading.Lock()
_users = 0
_undo = ExitStack()


@contextmanager
def quietly() -> Iterator[None]:
    """Import transformers first, if it is needed. Of blocks that overlap, the last one restores."""
    global _users
    import_hub()
    with _lock:
        if not _users:
            _silence_hub()
        if "transformers" in sys.modules:
            _hide_loading_bars(sys.modules["transformers"].logging)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _silence_hub() -> None:
    from unittest import mock

    _undo.enter_context(mock.patch("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True))
    # Otherwise transformers asks a service on the hub to convert weights that are pickled.
    if (name := "DISABLE_SAFETENSORS_CONVERSION") not in os.environ:
        os.environ[name] = "1"
        _undo.callback(os.environ.pop, name, None)
    for logger in map(logging.getLogger, _LOGGERS):
        if logger.name in sys.modules:  # Else its import would set a level, which we would undo.
            _undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)


def _hide_loading_bars(settings: Any) -> None:
    def hidden(bar: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return bar(*arguments, **options | {"disable": True})

    _undo.callback(settings.set_tqdm_hook, settings.set_tqdm_hook(hidden))


def import_hub() -> Any:
    """huggingface_hub, without tqdm's complaint about a notebook that has no widgets."""
    if "tqdm.auto" not in sys.modules:
        with warnings.catch_warnings(action="ignore"):
            importlib.import_module("tqdm.auto")
    importlib.import_module("huggingface_hub.utils")  # This sets its own log level.
    return sys.modules["huggingface_hub"]
