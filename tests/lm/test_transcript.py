from dataclasses import replace

import pytest

from promptflow_icl.lm.transcript import Transcript
from promptflow_icl.types import Completion


@pytest.mark.parametrize(
    ("raw", "opened", "cut", "expected"),
    [
        ("Paris\n\nQ: more", False, True, Completion("Paris")),
        ("Paris\n\nQuite so", False, False, Completion("Paris\n\nQuite so")),
        ("Paris\n\n", False, True, Completion("Paris\n\n", cut=True)),
        ("\n<think>a\n\nQ: b</think>\n\nParis", False, False, Completion("Paris")),
        ("a\n\nQ: b</think>Paris", True, False, Completion("Paris")),
        ("<think>Lyon", False, True, Completion("", cut=True)),
        ("Lyon", True, True, Completion("", cut=True)),
        ("Paris", True, False, Completion("Paris")),
        ("<th", False, False, Completion("<th")),
    ],
)
def test_the_stream_is_exactly_the_final_text(raw, opened, cut, expected):
    pieces = []
    transcript = Transcript(("\n\nQ:",), pieces.append, opened)
    for end in range(len(raw) + 1):
        transcript.update(raw[:end])
    assert replace(transcript.finish(cut), thought="") == expected
    assert "".join(pieces) == expected.text


def test_half_a_character_is_held_back():
    pieces = []
    transcript = Transcript(on_text=pieces.append)
    transcript.update("S\ufffd")
    transcript.update("São")
    assert pieces == ["S", "ão"]
