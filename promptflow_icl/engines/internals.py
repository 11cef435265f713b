"""The only private names of torch and transformers that the package uses, and its one patch.

Check these first when either library is upgraded.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def cpu_has_bfloat16(torch: Any) -> bool:
    return bool(getattr(torch.cpu, "_is_avx512_bf16_supported", bool)())


def was_loaded(weight: Any) -> bool:
    """transformers marks what it has read from a file, and fills the rest with random numbers."""
    return hasattr(weight, "_is_hf_initialized")


@contextmanager
def refusing_pickles() -> Iterator[None]:
    """Some layers of sentence-transformers turn to a pickle, and have no option against it."""
    from unittest import mock

    import torch

    unpickle, loader = torch.load, threading.get_ident()

    def refuse(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() == loader:
            raise ValueError("some of its weights are pickled")
        return unpickle(*args, **kwargs)  # The user's own code, on another thread.

    with mock.patch("torch.load", refuse):
        yield
