"""Typed demonstrate-search-predict prompt programs for local models.

The public names are listed in __init__.pyi. Each is imported when it is first used.
"""

import lazy_loader

from promptflow_icl.errors import needs_extra

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    with needs_extra(f"icl.{name}"):
        return _load(name)
