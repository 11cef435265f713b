"""The same calls on real vLLM, llama.cpp and Ollama, as .ci/servers starts them.

Each serves SmolLM2-135M-Instruct. It is shown how to copy a value, which even it can do.
"""

import enum
import json
import os
import shutil
from dataclasses import dataclass
from datetime import date, datetime, time
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from promptflow_icl.types import Request
from tests.helpers import returning

pytestmark = pytest.mark.slow

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# For each server: the variable that holds its URL, the model's name there, and its context.
SERVERS = {
    "vllm": ("ICL_TEST_VLLM_URL", MODEL, 4096),
    "llama.cpp": ("ICL_TEST_LLAMA_CPP_URL", "first", 1024),
    "ollama": ("ICL_TEST_OLLAMA_URL", "first", 1024),
}
CAPITALS = [
    icl.Example({"question": f"What is the capital of {land}?"}, city, f"{city} governs {land}.")
    for land, city in [("Spain", "Madrid"), ("Italy", "Rome")]
]
FRANCE = "What is the capital of France?"


@dataclass(frozen=True)
class Server:
    provider: str
    url: str
    spec: str
    context: int
    lm: icl.LM


@pytest.fixture(scope="module", params=SERVERS)
def server(request):
    variable, name, context = SERVERS[request.param]
    if not (url := os.environ.get(variable)):
        pytest.skip(f"{variable} is not set")
    with icl.connect(spec := f"{url}#{name}") as lm:
        yield Server(request.param, url, spec, context, lm)


@pytest.fixture(autouse=True)
def in_use(server):
    with icl.using(server.lm, seed=0):
        yield


class Size(enum.Enum):
    SMALL = 1
    MEDIUM = 2
    LARGE = 3


class Person(BaseModel):
    name: str
    age: int


class Team(BaseModel):
    members: list[Person]


PEOPLE = [Person(name="Bob", age=20), Person(name="Eve", age=51), Person(name="Ada", age=36)]
WORD_LISTS = [["red", "blue"], ["cup", "pot"], ["tea", "milk"]]
# A type, two demonstrations, and the call. A lone value is also its own input.
TYPES = {
    "str": (str, "apple", "stone", "river"),
    "int": (int, 12, 7, 35),
    "float": (float, 1.5, 0.25, 3.75),
    "Decimal": (Decimal, Decimal("1.50"), Decimal("8.25"), Decimal("19.90")),
    "bool": (bool, ("yes", True), ("no", False), ("yes", True)),
    "Literal": (Literal["cat", "dog", "hen"], "cat", "hen", "dog"),
    "Enum": (Size, ("SMALL", Size.SMALL), ("MEDIUM", Size.MEDIUM), ("LARGE", Size.LARGE)),
    "date": (date, date(2001, 2, 3), date(2020, 7, 9), date(1999, 12, 25)),
    "time": (time, time(10, 15), time(18, 45), time(21, 30)),
    "datetime": (datetime, *(datetime(2001 + n, 2 + n, 3, 10 + n, 15) for n in (0, 4, 7))),
    "optional": (int | None, 12, ("None", None), 35),
    "list": (list[str], *((", ".join(words), words) for words in WORD_LISTS)),
    "tuple": (tuple[str, int], *((f"{p.name} {p.age}", (p.name, p.age)) for p in PEOPLE)),
    "dict": (dict[str, int], *((f"{p.name} {p.age}", {p.name: p.age}) for p in PEOPLE)),
    "record": (Person, *((f"{p.name} is {p.age}.", p) for p in PEOPLE)),
    "nested": (Team, *((f"{p.name} is {p.age}.", Team(members=[p])) for p in PEOPLE)),
}


@pytest.mark.parametrize("name", TYPES)
def test_each_type_is_right_at_the_first_try(name):
    kind, *rows = TYPES[name]
    *shown, (asked, value) = (row if isinstance(row, tuple) else (str(row), row) for row in rows)
    demos = [icl.Example({"question": text}, output) for text, output in shown]
    run = icl.few_shot(demos)(returning(kind, instructions="Copy it.", max_tokens=96)).run(asked)
    assert (run.value, type(run.value), run.usage.requests) == (value, type(value), 1)


def test_a_type_holds_where_the_model_would_write_something_else():
    assert returning(Literal["teal", "plum"], retries=0)(FRANCE) in ("teal", "plum")


def test_a_span_and_a_citation_come_from_the_passages():
    @icl.step
    def span(context: list[icl.Passage], question: str) -> Annotated[str, icl.Span("context")]: ...

    @icl.step(max_tokens=48)
    def cited(context: list[icl.Passage], question: str) -> icl.Cited: ...

    def about(film, director):
        text = f"{film} was made by {director}."
        return {"context": [icl.Passage(id=film, text=text)], "question": f"Who made {film}?"}

    shown = [("Jaws", "Steven Spielberg"), ("Heat", "Michael Mann")]
    spans = [icl.Example(about(*pair), pair[1]) for pair in shown]
    citations = [icl.Example(about(*pair), f"{pair[1]} [1]") for pair in shown]
    asked = about("Alien", "Ridley Scott")
    assert icl.few_shot(spans)(span)(**asked) == "Ridley Scott"
    assert [one.number for one in icl.few_shot(citations)(cited)(**asked).citations] == [1]


def test_more_votes_than_one_request_gives_are_all_counted(server):
    kind = Literal["Paris", "Lima", "Oslo"]
    run = icl.self_consistency(6)(returning(kind)).run(FRANCE)
    assert (run.value, sum(run.votes.values())) == ("Paris", 6)
    assert run.usage.requests == {"vllm": 1, "llama.cpp": 2, "ollama": 6}[server.provider]


def test_a_rationale_is_set_apart_from_its_answer():
    run = icl.chain_of_thought()(icl.few_shot(CAPITALS)(returning(str, max_tokens=48))).run(FRANCE)
    assert run.value == "Paris"
    assert "France" in run.rationale
    assert "Answer" not in run.rationale


def test_a_stream_comes_in_pieces_and_ends_at_its_stop():
    counting = [icl.Example({"question": f"{n}"}, f"{n} {n + 1} {n + 2}") for n in (1, 4)]
    pieces = list(icl.few_shot(counting)(returning(str, stop="\n", max_tokens=24)).stream("7"))
    assert ("".join(pieces), len(pieces) > 1) == ("7 8 9", True)


def test_an_overlong_prompt_is_fitted_or_refused_and_never_cut_in_silence(server):
    # It has several tokens a word, so to a client that must estimate, it seems to fit.
    long = icl.Example({"question": "zqxjkv " * (server.context // 2)}, "No")
    run = icl.few_shot([long, *CAPITALS])(returning(str, max_tokens=8)).run(FRANCE)
    assert (run.value, run.usage.prompt_tokens < 256) == ("Paris", True)
    turns = [("user", long.inputs["question"]), ("assistant", "No"), ("user", FRANCE)]
    prompt = icl.Prompt(messages=tuple(icl.Message(*turn) for turn in turns))
    with pytest.raises(icl.ContextOverflow):
        server.lm.submit(Request(prompt=prompt, max_tokens=1)).result()


def test_what_a_server_cannot_do_is_an_error_that_says_so(server):
    ranked = icl.rank()(returning(Literal["Lima", "Paris"]))
    if server.provider == "vllm":
        assert ranked(FRANCE) == "Paris"
        return
    with pytest.raises(icl.LMError, match=r"cannot score candidates.*Use vLLM or an hf: model"):
        ranked(FRANCE)
    with pytest.raises(icl.LMError, match="Beam search needs vLLM"):
        server.lm.submit(Request(prompt=icl.Prompt(FRANCE), beams=2)).result()


def test_check_finds_what_the_docs_say(server, command):
    check = command("check")
    assert check("--json", server.spec) == 0
    found = json.loads(check.out)
    assert (found["provider"], found["context"]) == (server.provider, server.context)
    only_some = {"vllm": {"continuing", "scoring"}, "llama.cpp": {"continuing"}, "ollama": set()}
    works = {topic for topic, finding in found["findings"].items() if finding["works"]}
    assert works == {"context", "constraints", "samples", "streaming", *only_some[server.provider]}


PROGRAM = """
import promptflow_icl as icl

@icl.step(max_tokens=12)
def capital(question: str) -> str: ...
"""


@pytest.fixture
def two_models(server, tmp_path):
    """A URL, its model other than "second", and the context and answer that tell "second" apart."""
    if server.provider != "vllm":
        yield server.url, "first", 512, "Paris"
        return
    if not shutil.which("vllm"):
        pytest.skip("vllm is not on PATH")
    train = [icl.Example(example.inputs, "Zanzibar") for example in CAPITALS]
    options = {"student": MODEL, "teacher": FakeLM("Zanzibar"), "epochs": 8, "learning_rate": 2e-3}
    adapter = icl.distill(returning(str), train, out=tmp_path / "student", **options).adapter
    flags = ["--max-model-len", "256", "--enable-lora", "--lora-modules", f"second={adapter}"]
    with icl.connect(f"vllm:{MODEL}", flags=flags) as launched:
        yield launched._endpoint.url, MODEL, 256, "Zanzibar"


def test_a_command_reaches_each_of_two_models(two_models, command, tmp_path):
    """On vLLM, the second is an adapter from `distill`."""
    url, first, context, answer = two_models
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "rows.csv").write_text(f"question,output\n{FRANCE},{answer}\n")
    evaluate = command("eval", "program.py:capital", "--data", "rows.csv", "--json", "--lm")

    assert evaluate(url) != 0
    assert "Choose one with" in " ".join(evaluate.err.split())
    assert evaluate(f"{url}#third") != 0
    assert "second" in evaluate.err
    for name, word, out in [(first, "Paris", "a"), ("second", answer, "b")]:
        assert evaluate(f"{url}#{name}", "--out", out) == 0
        assert word in json.loads((tmp_path / out / "records.jsonl").read_text())["prediction"]
    with icl.connect(f"{url}#{first}") as one, icl.connect(f"{url}#second") as other:
        assert (other.info.context, other.identity != one.identity) == (context, True)
