"""What readers hand to the store."""

from dataclasses import dataclass

from promptflow_icl.types import Passage


@dataclass(frozen=True)
class Chunk:
    """A passage that fits the embedder, with both ends of its hyperlinks.

    A chunk links to each chunk that has one of its `links` among its `anchors`.
    """

    passage: Passage
    anchors: tuple[str, ...] = ()
    links: tuple[str, ...] = ()


@dataclass(frozen=True)
class Skipped:
    """A file that was left out of an index, and why."""

    source: str
    reason: str
