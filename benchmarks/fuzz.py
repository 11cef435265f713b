"""Fuzzes the reply parser or the template loader: python benchmarks/fuzz.py parser --seconds 600

Prints the shortest input for each kind of fault, and exits with 1 if there is any.
"""

import argparse
import enum
import json
import random
import re
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import promptflow_icl as icl
from promptflow_icl.template.form import Form
from promptflow_icl.template.parse import Parser
from promptflow_icl.template.render import write_reply
from promptflow_icl.testing import FakeLM
from promptflow_icl.types import Mode


class Colour(enum.Enum):
    DARK_RED = 1
    BLUE = 2


class Person(BaseModel):
    name: str
    age: int = 0
    city: str | None = None


class Note(BaseModel):
    name: str


class Verdict(BaseModel):
    answer: str
    final_answer: bool


class Team(BaseModel):
    members: list[Person] = []
    weight: float = 0


Mood = Literal["positive", "negative", "None", "!"]
KINDS: list[Any] = [
    *(str, int, float, bool, date, Mood, Colour, Person, Note, Verdict, Team),
    *(list[str], list[int], list[float], list[Mood], list[list[str]], list[Person]),
    *(int | None, Mood | None, Team | None, list[str | None]),
    *(dict[str, int], set[int], tuple[str, int], int | str, Person | Note),
]
REPLIES = [
    *("Paris", "1,234", "-2.5e3", "1/36", "Yes.", "March 2nd, 1972", "dark red", "null", "!"),
    "It lies on the Seine. Answer: Paris\n\nQuestion: Next?",
    "<think>Answer: Lyon? No.</think>**Answer:** positive",
    "Ada\nAge: 36\nCity: None",
    "x\nFinal answer: yes",
    '```json\n{"members": [{"name": "Ada", "age": 36}], "weight": 1.5}\n```',
    *('["a", "b"]', "[1, 2.5]", '[["a"], []]', '[{"name": "Ada"}]', "- 1\n- 2", "1. a\n2) b"),
]
REPLY_PIECES = [
    *"\n\r\t \"'`*#-+.,:/\\[]{}$eE019\0\x1b\x85\u2028−٣İß😀",
    *("\n\n", "**", "```", "~~~", "<think>", "</think>", "Answer:", "Final answer:", "Question:"),
    *("Reasoning:", "Name:", "Age:", "None", "NaN", "Infinity", "1e999", "true", "\\ud800", "\\n"),
    *('{"', '"name": ', "The answer is ", " million", "9" * 5000),
]
TEMPLATES = [
    'version = 1\ninstructions = "Rate it."\n',
    '[labels]\nquestion = "Review"\noutput = "It was"\nrationale = "Why"\n',
    'labels = { name = "Who", age = "Years" }\ndescriptions = { question = "short" }\n',
    '[words]\npositive = "great"\nnegative = "awful"\n',
    'words = { yes = "aye", no = "nay" }\n',
    '[[demos]]\nquestion = "Dull."\nrationale = "So."\noutput = "negative"\n',
    "[[demos]]\nquestion = 7\noutput = 1.0\n",
    'demos = [{ question = "Who?", output = { name = "Ada", age = 36 } }]\n',
    '[[demos]]\ncontext = [{ title = "T", text = "x" }]\nquestion = "Q"\noutput = ["a"]\n',
]
TEMPLATE_PIECES = [
    *"\n\r \"'=.,:#*[]{}\\1\0\ufeff\udcffé",
    *('""', '"""', "\\n", "\\r", "\\u0000", "\\u2028", "nan", "inf", "true", "1979-05-27"),
    *("07:32:00", "1979-05-27T07:32:00Z", "output", "rationale", "question", "None", "Final "),
    *("Answer", "Review", "great", "<think>", "</think>", "a.", "0x" + "f" * 5000, *TEMPLATES),
]
SLOW_SECONDS = 1.0


class Fault(Exception):
    """A broken promise, as against a crash."""


def returning(kind: Any, template: Path | None = None) -> icl.Step[..., Any]:
    def value(context: list[icl.Passage], question: str) -> Any: ...

    value.__annotations__["return"] = kind
    return icl.step(template=template)(value)


def mutated(draw: random.Random, seeds: Sequence[str], pieces: Sequence[str]) -> str:
    text = draw.choice(seeds)
    for _ in range(draw.choice((1, 1, 2, 3, 8))):
        # Edits at the ends of words keep more of the input valid.
        edges = [found.start() for found in re.finditer(r"\b|$", text[:500])]
        at = draw.randrange(len(edges))
        start = edges[at] if draw.random() < 0.7 else draw.randint(0, len(text))
        end = draw.choice((start, start, start + 1, edges[min(at + 1, len(edges) - 1)]))
        new = draw.choice((draw.choice(pieces), draw.choice(pieces), draw.choice(seeds), ""))
        times = 2000 // (len(new) + 1) + 1 if draw.random() < 0.01 else 1
        text = text[:start] + new * times + text[end:]
    return text


def reads_back(form: Form, value: Any, rationale: str | None = None, mode: Mode = "chat") -> None:
    written = icl.Completion(write_reply(form, value, rationale, mode=mode))
    if Parser(form, mode, reason=bool(rationale)).parse(written).value != value:
        raise Fault("a value does not read back")


FORMS = [returning(kind).predictor.form for kind in KINDS]


def check_reply(text: str, number: int) -> bool:
    """Whether the input was accepted. Raises for a fault."""
    mode: Mode = "chat" if number % 11 < 6 else "completion"
    parser = Parser(form := FORMS[number % len(FORMS)], mode, reason=number % 5 == 0)
    parser.partial_value(text)
    reading = parser.parse(icl.Completion(text))
    if reading.fault:
        return False
    json.dumps(to_jsonable_python(reading.value), allow_nan=False)
    # Text with a line that opens like a label is ambiguous, so it is not promised back.
    if not (isinstance(reading.value, str) and re.search(r"\n.*:", reading.value)):
        reads_back(form, reading.value, reading.rationale, mode)
    return True


def check_template(text: str, number: int) -> bool:
    kind = (str, float, bool, Mood, Mood | None, Person, list[str])[number % 7]
    with tempfile.TemporaryDirectory() as folder, icl.using(FakeLM("")):
        (path := Path(folder, "t.toml")).write_bytes(text.encode(errors="surrogateescape"))
        try:
            step = icl.chain_of_thought()(returning(kind, path))
        except icl.Error as error:
            if path.name not in str(error) or len(str(error)) > 1000:
                raise Fault("an error is too long, or does not name the file") from error
            return False
        form, prompt = step.predictor.form, step.prompt([], "Why?")
        step.save(saved := Path(folder, "t.json"))
        if icl.chain_of_thought()(returning(kind)).load(saved).prompt([], "Why?") != prompt:
            raise Fault("a saved template gives another prompt")
    values: dict[Any, list[Any]] = {str: ["x"], float: [1.5], bool: [True, False]}
    values |= {list[str]: [["x"]], Person: [Person(name="Ada", age=36)]}
    for value in values.get(kind, ["positive", "negative", "None", "!"]):
        reads_back(form, value)
        reads_back(form, value, "So.")
    return True


TARGETS: dict[str, tuple[Callable[[str, int], bool], list[str], list[str]]] = {
    "parser": (check_reply, REPLIES, REPLY_PIECES),
    "template": (check_template, TEMPLATES, TEMPLATE_PIECES),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    check, seeds, pieces = TARGETS[options.target]
    draw, end = random.Random(options.seed), time.monotonic() + options.seconds
    finds: dict[str, tuple[str, int]] = {}
    grown, number, accepted = list(seeds), 0, 0
    while (number := number + 1) and time.monotonic() < end:
        text, fault = mutated(draw, draw.choice((seeds, grown)), pieces), None
        started = time.process_time()
        try:
            if check(text, number):
                accepted += 1
                grown += [text] if len(text) < 200 and len(grown) < 100_000 else []
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            cause = error if isinstance(error, Fault) else type(error).__name__
            variant = number % (len(FORMS) if check is check_reply else 7)
            fault = f"{cause} in {place.name}, type {variant}"
        if time.process_time() - started > SLOW_SECONDS:
            fault = "slow"
        if fault and len(text) < len(finds.get(fault, (text + " ",))[0]):
            finds[fault] = text, number
    print(f"{number:,} inputs, {accepted:,} accepted, in {time.process_time():.0f} CPU-seconds")
    for fault, (text, number) in sorted(finds.items()):
        print(f"{fault}: {check.__name__}({text!r:.300}, {number})")
    sys.exit(bool(finds))


if __name__ == "__main__":
    main()
