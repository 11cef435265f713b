"""Promises that hold for any value."""

import enum
import re
import tempfile
from datetime import date
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import promptflow_icl as icl
from promptflow_icl.template.parse import Parser
from promptflow_icl.template.render import write_reply
from tests.helpers import WordEmbedder, ask, prompt_of, returning, run

seeded = settings(
    derandomize=True, deadline=None, max_examples=25, suppress_health_check=[HealthCheck.too_slow]
)


class Colour(enum.Enum):
    DARK_RED = 1
    BLUE = "None"


class Flat(BaseModel):
    name: str
    last_name: str
    born: date | None


class Nested(BaseModel):
    people: list[Flat]
    weight: float


Grade = Literal["A", "a", "A+", "!", 3]
FRAME = ["Answer:", "**Final answer:**", "Question:", "Reasoning:", "Name:", "Last name:", "None"]
FRAME += ["<think>", "</think>", "```", '{"', '"', "[", "- ", "\n", "\n\n", " ", "**"]
TEXT = st.lists(st.sampled_from(FRAME) | st.text(st.characters(codec="utf-8"), max_size=3))
TEXT = TEXT.map("".join)
# A reply is trimmed, and a label on a later line of it is the next example or a corrected answer.
PROSE = TEXT.map(str.strip).filter(lambda t: t and not re.search(r"\n(Question|\*\*Final)", t))
FLOATS = st.floats(allow_nan=False, allow_infinity=False)
FLAT = st.builds(Flat, name=TEXT, last_name=TEXT, born=st.none() | st.dates())
VALUES = {
    str: PROSE,
    int | None: st.none() | st.integers(),
    float: FLOATS,
    bool: st.booleans(),
    date: st.dates(),
    Grade: st.from_type(Grade),
    list[Colour | None]: st.lists(st.none() | st.sampled_from(Colour)),
    list[str]: st.lists(TEXT, max_size=3),
    Flat: FLAT,
    Nested: st.builds(Nested, people=st.lists(FLAT, max_size=2), weight=FLOATS),
}
STEPS = {kind: returning(kind) for kind in VALUES}


@pytest.mark.parametrize("kind", VALUES, ids=str)
@seeded
@given(st.data(), st.none() | TEXT.filter(str.strip))
def test_a_written_value_reads_back(kind, data, rationale):
    form, value = STEPS[kind].body.form, data.draw(VALUES[kind])
    written = icl.Completion(write_reply(form, value, rationale))
    reading = Parser(form, reason=bool(rationale)).parse(written)
    assert (reading.fault, reading.value) == (None, value)


@settings(seeded, max_examples=60)
@given(
    st.lists(st.sampled_from(["5", "-5", "5.", "Rome", "rome", '"ROME"', ""]), min_size=2),
    st.data(),
)
def test_a_vote_does_not_depend_on_order(samples, data):
    assume(any(samples))
    voted = icl.self_consistency(len(samples))(ask)
    one, other = (run(voted, order)[0] for order in (samples, data.draw(st.permutations(samples))))
    assert one.votes == other.votes
    assert sum(one.votes.values()) == sum(map(bool, samples))
    leaders = [value for value, n in one.votes.items() if n == max(one.votes.values())]
    assert {one.value, other.value} <= set(leaders)


@settings(seeded, max_examples=30)
@given(st.sampled_from(list(VALUES)), st.data(), TEXT, st.sampled_from(["chat", "completion"]))
def test_save_then_load_gives_the_same_prompts(kind, data, instructions, mode):
    def build(step, fixed, pool):
        near = icl.knn_demos(pool, k=2, embedder=WordEmbedder())
        return icl.chain_of_thought()(near(icl.few_shot(fixed, k=2)(step)))

    inputs = st.fixed_dictionaries({"question": TEXT.map("word {}".format)})
    examples = st.lists(st.builds(icl.Example, inputs, VALUES[kind], st.none() | TEXT), max_size=3)
    step = returning(kind, template=icl.Template(instructions))
    original = build(step, data.draw(examples), data.draw(examples))
    with tempfile.TemporaryDirectory() as folder:
        original.save(path := Path(folder, "saved.json"))
        loaded = build(STEPS[kind], [], []).load(path)
    assert prompt_of(loaded, "word", mode=mode) == prompt_of(original, "word", mode=mode)
