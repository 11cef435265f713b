import re

import pytest

import promptflow_icl as icl


@pytest.fixture
def pets():
    """Each text names its own label. The first 24 are for demonstrations."""
    kinds = ("cat", "dog")
    rows = [icl.Example({"text": f"{kinds[n % 2]} number {n}"}, kinds[n % 2]) for n in range(30)]
    return {"train": rows[:24], "data": rows[24:]}


@pytest.fixture
def copier():
    """A model that gives the label shown for the last text with the same first word, or "cat"."""

    def reply(prompt):
        *shown, (word, _) = re.findall(r"\w+: (\w+).*\n\w+: ?(.*)", prompt)
        return dict(shown).get(word, "cat")

    return icl.testing.FakeLM(reply, mode="completion", context=400, identity="copier")
