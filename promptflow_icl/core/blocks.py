"""Makes a `with icl.using(...)` block hold inside a generator.

A context variable is not enough there. A web server resumes a generator in a fresh context for
each item, and two generators that take turns share one. So while a generator has a block open,
blocks are also looked up by the frames on the stack.
"""

import contextlib
import inspect
import sys
from dataclasses import dataclass
from types import FrameType
from typing import Any

_GENERATOR = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


@dataclass(eq=False)
class Block:
    changes: dict[str, Any]
    # The scope that it was opened in.
    outer: Any
    frame: FrameType | None = None
    # It was closed while a block that another generator had opened stood on top of it.
    left_behind: bool = False

    def close(self, scope: Any) -> Any:
        """The scope that follows the block."""
        if self.frame is not None:
            _by_frame[self.frame].remove(self)
            if not _by_frame[self.frame]:
                del _by_frame[self.frame]
            self.frame = None
        if scope.block is not self:
            self.left_behind = True
            return scope
        scope = self.outer
        while scope.block and scope.block.left_behind and scope.block is not self:
            scope = scope.block.outer
        return scope


_by_frame: dict[FrameType, list[Block]] = {}


def open_block(changes: dict[str, Any], outer: Any) -> Block:
    frame = sys._getframe(1)
    # The block belongs to the code with the `with`, not to a context manager that it goes through.
    while frame.f_back and (_in_contextlib(frame) or _is_context_manager(frame)):
        frame = frame.f_back
    block = Block(changes, outer)
    if _by_frame or frame.f_code.co_flags & _GENERATOR:
        block.frame = frame
        _by_frame.setdefault(frame, []).append(block)
    return block


def blocks_on_stack() -> list[Block]:
    """Outermost first. None, unless a generator with an open block is running."""
    if not _by_frame:
        return []
    found: list[Block] = []
    in_generator: list[Block] = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if blocks := _by_frame.get(frame):
            found = [*blocks, *found]
            in_generator = found if frame.f_code.co_flags & _GENERATOR else in_generator
        frame = frame.f_back
    return in_generator


def _in_contextlib(frame: FrameType) -> bool:
    return frame.f_globals is vars(contextlib)


def _is_context_manager(frame: FrameType) -> bool:
    return bool(
        frame.f_code.co_flags & _GENERATOR and frame.f_back and _in_contextlib(frame.f_back)
    )
