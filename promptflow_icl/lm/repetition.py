"""Tells when a model has fallen into a loop."""

# A loop is one stretch of text, exactly and at least four times over, that fills such a window.
# Tables and code repeat their shape, but not every character of it for that long.
_SHORT, _LONG = 2048, 8192
_BLANK = 256
# So short a reply is not worth watching.
LEAST_TOKENS = 512


def is_looping(text: str, ended: bool = False) -> bool:
    """Whether the text ends in a loop. With `ended`, it has already met its token limit."""
    if len(text) >= _BLANK and text[-_BLANK:].isspace():  # As JSON under a constraint can.
        return True
    if len(text) < _SHORT:
        return False
    unit = _repeated_unit(text[-_SHORT:])
    # A matrix of zeros or an empty grid does repeat itself exactly, so it gets the long window.
    if unit and (ended or any(map(str.isalpha, unit))):
        return True
    return len(text) >= _LONG and bool(_repeated_unit(text[-_LONG:]))


def _repeated_unit(window: str) -> str:
    period = window.find(window[: len(window) * 3 // 4], 1)
    return window[:period] if period > 0 and window[period:] == window[:-period] else ""
