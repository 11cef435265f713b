import json
import re

import pytest

from promptflow_icl.lm.connect import connect
from promptflow_icl.lm.constraints import encode
from promptflow_icl.lm.patterns import as_grammar, as_json_pattern, portable
from promptflow_icl.types import Constraint, Prompt, Request


def schema_of(handler):
    return handler.body.get("response_format", {}).get("json_schema", {}).get("schema")


def host(value=None, objects_only=False):
    """Takes only JSON Schema, and writes `value` or else the first choice, a letter at a time."""

    def answer(h):
        if (schema := schema_of(h)) is None:
            return h.say("Hi")
        if objects_only and schema.get("type") != "object":
            return h.refuse("Invalid schema for response_format: it must be an object")
        inner = schema.get("properties", {}).get("value")
        meant = (inner or schema).get("enum", [value])[0]
        return h.stream(*json.dumps({"value": meant} if inner else meant), " \n")

    return answer


@pytest.mark.parametrize("objects_only", [False, True])
@pytest.mark.parametrize(
    ("constraint", "value", "expected"),
    [
        (Constraint(choice=('São "Paulo" 😀', "Rio")), None, 'São "Paulo" 😀'),
        (Constraint(regex=r"-?\d+"), "-12", "-12"),
        (Constraint(json={"type": "array"}), [{"a": {}}], '[{"a": {}}]'),
    ],
)
def test_json_schema_alone_holds_any_constraint(mock, constraint, value, expected, objects_only):
    mock.be_unfamiliar()
    mock.probe = mock.default = host(value, objects_only)
    pieces, request = [], Request(prompt=Prompt("City?"), constraint=constraint)
    [sample] = connect(mock.url).submit(request, pieces.append).result().completions
    assert sample.text.strip() == expected
    assert ("".join(pieces), len(mock.asked)) == (sample.text, 1)
    assert len(pieces) > 2


def test_a_server_that_ignores_its_own_field_gets_json_schema(mock):
    mock.probe = mock.default = host()
    lm, request = connect(mock.url), Request(prompt=Prompt("?"), constraint=Constraint(("a", "b")))
    assert lm.info
    mock.probed.clear()
    futures = [lm.submit(request) for _ in range(5)]
    assert {future.result().completions[0].text for future in futures} == {"a"}
    assert ["structured_outputs" in body for body in mock.probed] == [True, False]


def test_a_host_that_ignores_constraints_has_its_text_left_alone(mock):
    mock.be_unfamiliar()
    mock.default = lambda h: h.say('"Paris" is it.')
    request = Request(prompt=Prompt("?"), constraint=Constraint(choice=("Paris",)))
    assert connect(mock.url).submit(request).result().completions[0].text == '"Paris" is it.'


def test_a_schema_that_a_host_refuses_is_left_out_of_that_request_alone(mock):
    mock.be_unfamiliar()
    mock.probe = mock.default = host()
    mock.script = [lambda h: h.refuse("response_format: prefixItems is not permitted")]
    lm, request = connect(mock.url), Request(prompt=Prompt("?"), constraint=Constraint(("a",)))
    first, second = (lm.submit(request).result() for _ in range(2))
    assert (first.completions[0].text, second.completions[0].text) == ("Hi", "a")
    assert ("refused the constraint" in first.notes[0], second.notes) == (True, ())


@pytest.mark.parametrize(
    ("regex", "matches", "others"),
    [
        (r" ?(-?\d{1,3}(?:\.\d+)?)\.?\n?", ["-12.5", " 7."], ["1234", "1,5", "7\n"]),
        (r"[^\n]+?|None", ["São [x]", "None"], ['a"b', "a\\b", ""]),
        (r"^\w+@[a-c\]]\(é\)$", ["a_1@](é)"], ["a@d(é)"]),
    ],
)
def test_a_pattern_keeps_its_meaning_in_the_narrow_spelling(regex, matches, others):
    pattern = as_json_pattern(regex)
    assert [text for text in matches + others if re.fullmatch(pattern, text)] == matches
    assert not re.search(r"\\[^u]|\(\?|\[\^", pattern)


@pytest.mark.parametrize("regex", [r"(?=a)a", r"(a)\1", r"a\bb", "a{9999}", r"a\nb", "(?i)a"])
def test_a_pattern_with_no_such_spelling_is_not_sent(regex):
    assert as_json_pattern(regex) is None


def test_a_grammar_may_span_lines():
    assert as_grammar(r"a\n(b|\d)+") == r'"a" [\u000a] ( "b" | [\u0030-\u0039] ) +'


def test_what_crashes_ollama_is_taken_out_of_a_schema():
    fields = {
        "pattern": {"type": "string", "pattern": r"^\d$", "maxLength": 9},
        "long": {"type": "string", "maxLength": 5000, "pattern": "^(?!x).*$"},
    }
    assert portable({"properties": fields})["properties"] == {
        "pattern": {"type": "string", "pattern": r"^([\u0030-\u0039])$", "maxLength": 9},
        "long": {"type": "string"},
    }


@pytest.mark.parametrize(
    "constraint", [Constraint(choice=("C++", "a.b")), Constraint(regex=r"C\+\+|a\.b")]
)
def test_after_a_thought_vllms_constraint_allows_the_blank_line_that_a_model_writes(constraint):
    regex = encode(constraint, "native", after_thought=True)[0]["structured_outputs"]["regex"]
    texts = ["\n\nC++", "\na.b", "C++", "\n\naxb", "\n\n"]
    assert [bool(re.fullmatch(regex, text)) for text in texts] == [True, True, True, False, False]
