"""What a bootstrapped demonstration shows, for each kind of input and result."""

from typing import Annotated

import pytest
from pydantic import SecretStr

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from promptflow_icl.types import ToolCall
from tests.helpers import ask, pairs, prompt_of

TEXTS = ["A party began.", "Rain fell.", "Snow fell.", "They made art.", "Wind blew."]
PASSAGES = [icl.Passage(id="private-id", text=t, metadata={"acl": "private"}) for t in TEXTS]


@pytest.fixture(params=["in memory", "from a file"])
def bootstrapped(request, tmp_path):
    def make(program, replies, *inputs):
        with icl.using(FakeLM(replies)):
            made = icl.bootstrap(program, [icl.Example(each, "") for each in inputs], lambda *_: 1)
        made.save(tmp_path / "saved.json")
        return made if request.param == "in memory" else program.load(tmp_path / "saved.json")

    return make


def test_tool_calls_and_their_results_come_before_the_answer(bootstrapped):
    def add(a: int, b: int) -> int:
        """Add."""
        return a + b

    replies = [ToolCall("c1", "add", '{"a": 20, "b": 3}'), "23"]
    made = bootstrapped(icl.react([add])(ask), replies, {"question": "20 + 3?"})
    _, asked, call, result, reply, _ = prompt_of(made, "1 + 1?").messages
    assert "20 + 3?" in asked.content
    assert (call.parts[0].name, result.parts[0].text, reply.content) == ("add", "23", "23")


def test_citations_name_the_passages_that_are_shown(bootstrapped, tmp_path):
    @icl.step
    def cite(context: list[icl.Passage], question: str) -> icl.Cited: ...

    reply = "Snow [3], art [4] and wind [5]."
    made = bootstrapped(cite, reply, {"context": PASSAGES, "question": "What?"})
    _, asked, replied, _ = prompt_of(made, PASSAGES[:1], "New?").messages
    assert "\n[3] Snow fell.\n[4] They made art.\n[5] Wind blew.\nQuestion" in asked.content
    assert "Rain" not in asked.content
    assert replied.content == reply
    assert "private" not in (tmp_path / "saved.json").read_text()


def test_every_span_is_in_a_passage_that_is_shown(bootstrapped):
    @icl.step
    def find(context: list[icl.Passage], what: str) -> list[Annotated[str, icl.Span()]]: ...

    made = bootstrapped(find, '["art", "Wind"]', {"context": PASSAGES, "what": "Nouns"})
    asked = prompt_of(made, PASSAGES[:1], "Verbs").messages[1]
    assert [text for text in TEXTS if text in asked.content] == ["They made art.", "Wind blew."]


def test_a_history_is_shown_as_it_was_at_the_call(bootstrapped):
    @icl.step
    def chat(history: list[icl.Message], message: str) -> str: ...

    @icl.program
    def talk(opening: str) -> str:
        history = []
        for message in (opening, "And then?"):
            reply = chat(history, message)
            history += [icl.Message("user", message), icl.Message("assistant", reply)]
        return reply

    made = bootstrapped(talk, ["One.", "Two."], {"opening": "Count."})
    turns = [turn.content for turn in prompt_of(made, "New.").messages]
    assert turns == ["Count.", "One.", "Count.", "One.", "And then?", "Two.", "New."]


def test_a_secret_is_in_no_demonstration(bootstrapped, tmp_path):
    @icl.step
    def check(user: str, password: SecretStr) -> str: ...

    @icl.program
    def login(user: str, password: SecretStr) -> str:
        return ask(check(user, password))

    made = bootstrapped(login, "It is hunter2.", {"user": "ann", "password": SecretStr("hunter2")})
    with icl.using(lm := FakeLM("Fine.")):
        made("bob", SecretStr("sesame"))
    assert ["It is ****" in prompt for prompt in lm.prompts] == [True, True]
    assert "sesame" in lm.prompts[0]
    assert "hunter2" not in "".join(lm.prompts) + (tmp_path / "saved.json").read_text()


class Tenants:
    def __init__(self, tenant=None):
        self.tenant = tenant

    def where(self, tenant):
        return Tenants(tenant)

    def search(self, query, k):
        return [icl.Passage(text=f"The plans of {self.tenant}.")]


@icl.retrieve(Tenants(), where=["tenant"])
@icl.step
def look_up(context: list[icl.Passage], question: str, tenant: str) -> str: ...


def test_one_tenants_passages_are_shown_to_no_other(bootstrapped):
    asked = ({"question": "Plans?", "tenant": tenant} for tenant in ("acme", "zenith"))
    made = bootstrapped(look_up, "Big.", *asked)
    prompts = {t: str(prompt_of(made, "New?", t)) for t in ("acme", "zenith", "other")}
    assert [prompt.count("of acme") for prompt in prompts.values()] == [2, 0, 0]
    assert [prompt.count("of zenith") for prompt in prompts.values()] == [0, 2, 0]


def test_a_later_step_outside_the_filter_shows_no_tenants_answer(bootstrapped):
    @icl.program
    def polished(question: str, tenant: str) -> str:
        return ask(look_up(question, tenant))

    made = bootstrapped(polished, "Buy a rival.", {"question": "Plans?", "tenant": "acme"})
    with icl.using(lm := FakeLM("None.")):
        made("New?", "zenith")
    assert len(lm.prompts) == 2
    assert "rival" not in "".join(lm.prompts)


def test_a_teacher_replaces_a_steps_own_model_and_not_a_judges():
    student, teacher, judge = FakeLM("wrong"), FakeLM("A-q"), FakeLM("yes")

    @icl.step(lm=student)
    def own(question: str) -> str: ...

    @icl.step(lm=judge)
    def is_right(value: str, expected: str) -> bool: ...

    made = icl.bootstrap(own, pairs("q"), lambda a, b: is_right(a, b), teacher=teacher)
    assert [len(lm.requests) for lm in (student, teacher, judge)] == [0, 1, 1]
    assert {path: own.traced[0].output for path, own in made.states.items()} == {"": "A-q"}


def test_a_data_frame_serves_as_examples():
    frame = pytest.importorskip("pandas").DataFrame({"question": ["q"], "answer": ["A-q"]})
    with icl.using(FakeLM("A-q")):
        assert "A-q" in str(icl.bootstrap(ask, frame).prompt("new"))
