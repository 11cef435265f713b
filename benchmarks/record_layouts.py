"""Labelled lines against JSON, for a flat record: python benchmarks/record_layouts.py --lm SPEC

Each layout extracts the same model-written records, with no demonstration and with two. Lines
are constrained where the model is no chat model; JSON always is.
"""

import argparse
import copy
from collections.abc import Iterator
from dataclasses import replace

from pydantic import BaseModel

import promptflow_icl as icl
from promptflow_icl.template import decoding
from promptflow_icl.template.form import Form
from promptflow_icl.template.parse import Parser
from promptflow_icl.template.render import render
from promptflow_icl.template.signature import read_signature
from promptflow_icl.types import LM, Constraint, Request


class Person(BaseModel):
    name: str
    age: int
    city: str


def extract(text: str) -> Person:
    """Extract the person."""
    raise NotImplementedError


PEOPLE = [
    ("{name}, {age}, lives in {city}.", "Ada Byron", 36, "London"),
    ("From {city} comes {name}, who is {age}.", "Tom Hale", 52, "Leeds"),
    ("At {age}, {name} still runs a shop in {city}.", "Rosa Marin", 81, "Madrid"),
    ("{name} of {city} turned {age} on Monday.", "Ken Ito", 29, "Osaka"),
    ("Our {city} office hired {name} ({age}).", "Mia Berg", 24, "Oslo"),
    ("Police in {city} thanked {name}, aged {age}.", "Sam Reed", 17, "Boston"),
    ("{name} is a {age}-year-old nurse from {city}.", "Lena Vogel", 44, "Berlin"),
    ("The winner, {name}, {age}, flew home to {city}.", "Omar Said", 33, "Cairo"),
    ("I am {name}. I am {age} and I live in {city}.", "Paul Roy", 60, "Lyon"),
    ("{city} resident {name} is {age} years old.", "Eva Novak", 47, "Prague"),
    ("Born {age} years ago, {name} never left {city}.", "Ian Moss", 70, "Dublin"),
    ("Meet {name}: {age}, a baker, at home in {city}.", "Gina Rossi", 38, "Rome"),
]
EXAMPLES = [
    icl.Example({"text": text.format(name=n, age=a, city=c)}, Person(name=n, age=a, city=c))
    for text, n, a, c in PEOPLE
]


def layouts(lm: LM) -> Iterator[tuple[str, Form]]:
    form = Form(read_signature(extract, for_model=True), icl.Template())
    assert form.record is not None
    lines = copy.copy(form)
    lines.reply_fields = lambda mode: form.outputs  # type: ignore[method-assign]
    yield "lines", lines
    if lm.info.mode == "completion":
        yield "lines, each text of any length", lines
    as_json = copy.copy(form)
    as_json.reply_fields = lambda mode: (form.record,)  # type: ignore[method-assign,assignment,return-value]
    yield "JSON", as_json


def attempt(lm: LM, name: str, form: Form, example: icl.Example, shots: int) -> tuple[bool, int]:
    mode = lm.info.mode
    prompt = render(form, mode, example.inputs, EXAMPLES[:shots], instructions=form.instructions)
    held = None if (mode, name) == ("chat", "lines") else decoding.constraint(form, prompt, mode)
    if held and held.regex and name.endswith("any length"):
        held = Constraint(regex=held.regex.replace(r"[^\n]+", r"[^\n]+(\n+[^\n]+)*"))
    request = Request(prompt=prompt, max_tokens=60, stop=decoding.frame_stops(form, mode))
    reply = lm.submit(replace(request, constraint=held)).result()
    # As a base model's, so that lines may go on from the prompt's last label.
    reading = Parser(form).parse(reply.completions[0])
    return reading.value == example.output, reply.usage.total_tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lm", required=True)
    parser.add_argument("--limit", type=int, default=10)
    parser.add_argument("--shots", type=int, nargs="+", default=[0, 2], choices=[0, 1, 2])
    options = parser.parse_args()
    lm, cases = icl.connect(options.lm), EXAMPLES[2:][: options.limit]
    print("| Layout | Demonstrations | Right | Tokens a call |\n|---|---|---|---|")
    for name, form in layouts(lm):
        for shots in options.shots:
            right, tokens = zip(*(attempt(lm, name, form, c, shots) for c in cases), strict=True)
            mean = sum(tokens) / len(cases)
            print(f"| {name} | {shots} | {sum(right)} of {len(cases)} | {mean:.0f} |", flush=True)


if __name__ == "__main__":
    main()
