"""The likeliest answer among several that are grown side by side."""

from dataclasses import replace

from promptflow_icl.checks import check_count
from promptflow_icl.core.strategy import Strategy, editing


def beam_search(width: int = 4) -> Strategy:
    """Decode with `width` beams. The answer is validated, but decoding is not constrained."""
    check_count("width", width, most=20)
    excludes = ("self_consistency", "best_of", "rank")
    return editing("beam_search", lambda d: replace(d, beams=width), excludes=excludes, width=width)
