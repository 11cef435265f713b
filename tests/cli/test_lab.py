import json
from pathlib import Path

import pytest

STEP = """
from typing import Literal
import promptflow_icl as icl

print("loading")

@icl.step(lm=icl.testing.FakeLM("good"))
def mood(review: str) -> Literal["good", "bad"]: ...
"""
OWN = "--step app.py:mood --data [b]$x^$.csv --column review=body"


@pytest.fixture
def cli(command):
    Path("app.py").write_text(STEP)
    Path("[b]$x^$.csv").write_text("body,label\n" + "".join(f"text {n},good\n" for n in range(8)))
    return command("lab")


def test_json_has_a_row_for_each_condition_and_k(cli):
    assert cli(f"shots {OWN} --k 2,3 --condition Random --json") == 0
    printed = json.loads(cli.out)
    assert [(row["condition"], row["k"], row["score"]) for row in printed["rows"]] == [
        ("random", k, 100) for k in range(4)
    ]
    assert printed["rows"][0]["interval"] == [51.01, 100]
    assert Path(printed["out"], "plot.png").is_file()


def test_the_table_and_plot_take_a_file_name_as_text(cli):
    assert cli(f"ablate {OWN} --k 1 --condition none --method direct --out here") == 0
    assert "[b]$x^$.csv" in cli.out and "no demonstrations 100" in " ".join(cli.out.split())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("task-vectors --lm vllm:some/model", "need the embedded engine"),
        (f"task-vectors {OWN} --k 1", "need the embedded engine"),
        (f"frequency {OWN}", "--corpus or --counts"),
        (f"shots {OWN} --k 5", "k=5 needs 5 training examples"),
        ("shots --k few", "whole numbers"),
        ("ablate --train x.csv", "need --data"),
    ],
)
def test_a_mistake_gives_one_message(cli, line, message):
    assert cli(line) != 0
    assert message in cli.err
