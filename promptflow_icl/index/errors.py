"""The two ways in which an index becomes unusable."""

from pathlib import Path

from promptflow_icl.errors import IndexUnusable


class SourceUnavailable(IndexUnusable):
    """A source is missing or has no files, as when its drive is not mounted. Nothing is deleted."""


def damaged(folder: Path, cause: object) -> IndexUnusable:
    return IndexUnusable(
        f"The index in {folder} is damaged ({cause}). Building it again mends it: "
        f"icl index build SOURCE --out {folder}"
    )
