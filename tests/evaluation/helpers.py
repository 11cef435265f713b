import json

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import ask, pairs

EXAMPLES = pairs("one", "two", "six", "ten")
RIGHT = {name: f"A-{name}" for name in ("one", "two", "six", "ten")}


def evaluated(replies, program=ask, examples=EXAMPLES, *, weights="first", **options):
    """The result on a scripted model that says it runs those weights, and that model."""
    lm = FakeLM(replies)
    lm.identity = weights
    with icl.using(lm):
        return icl.evaluate(program, examples, **options), lm


def lines(folder):
    return [json.loads(line) for line in (folder / "records.jsonl").read_text().splitlines()]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
