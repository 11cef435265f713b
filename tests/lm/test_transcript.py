import pytest

from promptflow_icl.lm.transcript import Transcript
from promptflow_icl.types import Completion


@pytest.mark.parametrize(
    ("raw", "opened", "cut", "expected"),
    [
        ("Paris\n\nQ: more", False, True, Completion("Paris")),
        ("Paris\n\nQuite so", False, False, Completion("Paris\n\nQuite so")),
        ("Paris\n\n", False, True, Completion("Paris\n\n", cut=True)),
        (
            "\n<think>a\n\nQ: b</think>\n\nParis",
            False,
            False,
            Completion("Paris", thought="a\n\nQ: b"),
        ),
        ("a\n\nQ: b</think>Paris", True, False, Completion("Paris", thought="a\n\nQ: b")),
        ("<think>Lyon", False, True, Completion("", cut=True, thought="Lyon")),
        ("Lyon", True, True, Completion("", cut=True, thought="Lyon")),
        ("Paris", True, False, Completion("Paris")),
        ("[THINK]Hm[/THINK]Paris", False, False, Completion("Paris", thought="Hm")),
        (
            "<|channel|>analysis<|message|>Hm<|end|>"
            "<|start|>assistant<|channel|>final<|message|>Paris",
            False,
            False,
            Completion("Paris", thought="Hm"),
        ),
        ("<|channel|>final<|message|>Paris", False, False, Completion("Paris")),
        ('{"tag": "</think>"}', False, False, Completion('{"tag": "</think>"}')),
        ("Use <think> and </think>.", False, False, Completion("Use <think> and </think>.")),
        ("<th", False, False, Completion("<th")),
    ],
)
def test_the_stream_is_exactly_the_final_text(raw, opened, cut, expected):
    pieces = []
    transcript = Transcript(("\n\nQ:",), pieces.append, opened)
    for end in range(len(raw) + 1):
        transcript.update(raw[:end])
    assert transcript.finish(cut) == expected
    assert "".join(pieces) == expected.text


def test_half_a_character_is_held_back():
    pieces = []
    transcript = Transcript(on_text=pieces.append)
    transcript.update("S\ufffd")
    transcript.update("São")
    assert pieces == ["S", "ão"]
