import inspect
import json

import pytest

from promptflow_icl.lm.repetition import is_looping

PARAGRAPH = " ".join(f"Point {n} of the plan is sound." for n in range(40))


@pytest.mark.parametrize(
    "text",
    [
        "Sure. " + "I cannot help with that. " * 90,
        "是的，" * 700,
        '{"name":' + "\t\n " * 90,
        PARAGRAPH * 8,
        "!" * 9000,
    ],
)
def test_a_loop_is_seen_wherever_it_is_cut(text):
    assert all(is_looping(text[:-cut]) for cut in (1, 2, 7))


@pytest.mark.parametrize(
    "text",
    [
        "".join(f"| {n} | yes | no | yes |\n" for n in range(400)),
        "|   |   |   |   |\n" * 200,
        json.dumps([[0] * 40] * 40),
        json.dumps([{"id": n, "done": False, "tags": []} for n in range(300)], indent=4),
        "    robot.step()\n" * 60,
        PARAGRAPH * 3,
        inspect.getsource(inspect),
    ],
    ids=["table", "empty grid", "matrix", "records", "repeated line", "refrain", "source code"],
)
def test_tables_and_code_are_no_loop_at_any_point(text):
    assert not any(is_looping(text[:end]) for end in range(0, len(text), 97))
