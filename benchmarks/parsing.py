"""Whether parsing is linear on hostile text: python benchmarks/parsing.py

Each shape is read at 100 kB and at 1 MB. A ratio near 10 is linear, and near 100 quadratic.
"""

import contextlib
import functools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from fuzz import FORMS, KINDS

import promptflow_icl as icl
from promptflow_icl.datasets.supporting_facts import supporting_facts
from promptflow_icl.tabular.tables import read_table
from promptflow_icl.template.parse import Parser
from promptflow_icl.template.render import write_reply

# One for each way of reading.
TYPES = ("str", "float", "date", "Colour", "Person", "Team", "list[int]")
SMALL, LARGE = 100_000, 1_000_000
WORST_RATIO = 30
# Below this, a ratio is only the clock's noise.
NOISE_SECONDS = 0.02
# An opening, and what repeats after it. Each is a near miss for some pattern.
SHAPES = [
    *(("", unit) for unit in (" ", "\n", "a", "a ", "1", "1,", "1.", "*", "`", "[", "{", '"', ":")),
    *(("", unit) for unit in ("**Answer", "Answer:", "\nAnswer:", "final ", "\n\nQuestion", "[]")),
    *(("", unit) for unit in ("```\n", "- a\n", "- 1\n", "{ ", '{"a":', "<think>", "Age: ", "1st")),
    *(("{", " "), ("- a\n", " b\n"), ("- ", " "), ("March", " "), (":", " "), ('"', "\\")),
    *(("[", "1,"), ("[", '"!",'), ("1", ",000"), ("", "a."), ("a,b\n", '"\n'), ("a\tb\n", '\t"\n')),
    *(("Question:", "\n"), ("Question:", "\n```"), ("Question:", "\n" + "a " * 19 + ":")),
]


def readers(folder: Path) -> Iterator[tuple[str, Callable[[str], object]]]:
    def from_file(read: Callable[[Path], object], text: str) -> None:
        (path := folder / "input.csv").write_text(text)
        with contextlib.suppress(icl.DataError):
            read(path)

    def parse(parser: Parser, text: str) -> object:
        return parser.parse(icl.Completion(text))

    for kind, form in zip(KINDS, FORMS, strict=True):
        name = kind.__name__ if isinstance(kind, type) else str(kind).replace("typing.", "")
        if name in TYPES:
            yield name, functools.partial(parse, Parser(form))
            yield f"{name}, chat", functools.partial(parse, Parser(form, "chat"))
    yield "rationale", functools.partial(parse, Parser(FORMS[0], reason=True))
    yield "stream", Parser(FORMS[0], reason=True).settled_answer
    yield "rendering", lambda text: write_reply(FORMS[0], text, text)
    yield "metrics", lambda text: (icl.f1(text, "1"), icl.numeric_match(text, 1))
    yield "facts", lambda text: supporting_facts("Why?", "a", [icl.Passage(text=text)])
    yield "template", functools.partial(from_file, icl.Template.load)
    yield "table", functools.partial(from_file, lambda path: list(read_table(path, lambda _: None)))


def seconds(read: Callable[[str], object], opening: str, unit: str, size: int) -> float:
    text, started = opening + unit * (size // len(unit)) + "x", time.process_time()
    read(text)
    return time.process_time() - started


def main() -> None:
    worst = 0.0
    print("| Reader | Slowest 1 MB, seconds | Worst ratio | Its shape |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, read in readers(Path(folder)):
            times = {shape: [seconds(read, *shape, n) for n in (SMALL, LARGE)] for shape in SHAPES}
            ratios = {s: b / max(a, NOISE_SECONDS / 10) for s, (a, b) in times.items()}
            shape = max(ratios, key=ratios.__getitem__)
            slowest, worst = max(large for _, large in times.values()), max(worst, ratios[shape])
            print(f"| {name} | {slowest:.2f} | {ratios[shape]:.0f} | {shape} |", flush=True)
    sys.exit(worst > WORST_RATIO)


if __name__ == "__main__":
    main()
