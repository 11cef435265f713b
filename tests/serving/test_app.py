import datetime
import json
import sys
import threading
from typing import Annotated, Literal

import pydantic
import pytest
from fastapi import FastAPI

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import WordEmbedder

CITED = {
    "source": "tea.md", "title": "", "page": None, "heading": "Brewing", "id": "",
    "quote": "Steep for three minutes.", "text": "Boil water. Steep for three minutes.",
}  # fmt: skip


class Order(pydantic.BaseModel):
    item: str
    due: datetime.date


@icl.program
def plan(order: Order, json: Annotated[int, pydantic.Field(gt=0)], _gap: int = 1) -> list[Order]:
    """Plan in secret."""
    return [Order(item=order.item, due=order.due + datetime.timedelta(_gap))] * json


@icl.step
def mood(review: str, strict: bool = False) -> Literal["good", "bad"]:
    """Judge the review."""


def said(response):
    return response.status_code, response.json()["error"]["message"]


def test_ask_gives_the_answer_with_its_citations(serve, lm):
    history = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Tea?"}]
    found = serve().post("/ask", json={"question": "How long?", "history": history}).json()
    assert found == {
        "answer": "Three minutes.", "citations": [CITED], "nearest": [], "query": "How long?"
    }  # fmt: skip
    assert "system=Be brief | user=Tea?" in lm.prompts[0]


def test_a_refusal_is_a_success_with_no_answer(serve):
    response = serve().post("/ask", json={"question": "And coffee?"})
    assert response.status_code == 200
    assert (response.json()["answer"], response.json()["nearest"]) == (None, [CITED])


def test_one_clients_words_do_not_reach_the_next_prompt(serve, lm):
    client = serve()
    client.post("/ask", json={"question": "Mine?", "history": [{"role": "user", "content": "Pin"}]})
    client.post("/ask", json={"question": "Yours?"})
    assert [("Mine" in prompt, "Pin" in prompt) for prompt in lm.prompts] == [(1, 1), (0, 0)]


def test_an_index_that_was_updated_is_used_without_a_restart(serve, tmp_path):
    (documents := tmp_path / "docs").mkdir()
    (documents / "tea.md").write_text("Green tea is steeped for three minutes.")
    writer = icl.Index.build(documents, tmp_path / "index", embedder=WordEmbedder(), reranker=None)
    index = icl.Index.open(writer.path, embedder=WordEmbedder())
    assistant = icl.Assistant(index, judge=None, verify=None)
    replies = {"Standalone question": "How is green tea steeped?", "Answer": "In hot water [1]."}
    client = serve(assistant.ask, lm=FakeLM(replies))

    def cited():
        history = [{"role": "user", "content": "For how long is green tea steeped?"}]
        chat = {"messages": [*history, {"role": "user", "content": "How is it steeped?"}]}
        found = client.post("/v1/chat/completions", json=chat).json()
        assert "green tea" in found["query"].lower()
        return found["citations"][0]["text"]

    assert cited() == "Green tea is steeped for three minutes."
    (documents / "tea.md").write_text("Green tea is steeped for ninety seconds.")
    writer.update()
    assert cited() == "Green tea is steeped for ninety seconds."


def test_any_program_gets_a_typed_route(serve):
    client, order = serve(plan), {"item": "tea", "due": "2030-01-31"}
    assert client.post("/run", json={"order": order, "json": 1}).json() == {
        "value": [{"item": "tea", "due": "2030-02-01"}]
    }
    assert said(client.post("/run", json={"order": order, "json": 0, "gap": 2})) == (
        422, "body.json: Input should be greater than 0; body.gap: Extra inputs are not permitted"
    )  # fmt: skip
    schema = client.get("/openapi.json").json()
    assert set(schema["paths"]) == {"/run", "/health"}
    assert schema["components"]["schemas"]["Arguments"]["required"] == ["order", "json"]
    assert client.get("/").headers["location"] == "docs"


def test_a_schema_that_needs_no_key_does_not_give_the_prompt_away(serve):
    assert "in secret" in serve(plan).get("/openapi.json").text
    assert "in secret" not in serve(plan, key="k").get("/openapi.json").text


def test_a_step_that_takes_one_text_can_be_chatted_with(serve):
    client = serve(mood, lm=FakeLM("Good."))
    chat = {"messages": [{"role": "user", "content": "Lovely"}]}
    assert client.post("/run", json={"review": "Lovely"}).json() == {"value": "good"}
    assert client.post("/v1/chat/completions", json=chat).json()["choices"][0]["message"] == {
        "role": "assistant", "content": "good"
    }  # fmt: skip


def test_what_cannot_be_served_is_refused_at_the_start():
    @icl.program
    def locked(lock: threading.Event) -> str: ...

    with pytest.raises(icl.DefinitionError, match="no JSON form"):
        icl.create_app(locked)
    with pytest.raises(icl.DefinitionError, match="Expected a step"):
        icl.create_app(print)
    with pytest.raises(icl.DefinitionError, match="not empty"):
        icl.create_app(mood, key=" ")


def test_the_app_can_be_mounted_under_a_path(serve):
    def mounted(app):
        (site := FastAPI()).mount("/help", app)
        return site

    client, key = serve(wrap=mounted, key="k"), {"authorization": "Bearer k"}
    assert client.get("/help/static/chat.js").status_code == 200
    assert client.post("/help/ask", json={"question": "Tea?"}).status_code == 401
    assert client.post("/help/ask", json={"question": "Tea?"}, headers=key).status_code == 200


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"question": "x" * 10_001}, "over 10,000 characters"),
        ({"question": "x", "history": [{"role": "user", "content": ""}] * 1001}, "1,000 messages"),
    ],
)
def test_a_question_or_history_past_its_limit_is_a_413(serve, lm, body, words):
    status, message = said(serve().post("/ask", json=body))
    assert (status, words in message, lm.requests) == (413, True, [])


@pytest.mark.parametrize(
    ("error", "status", "words"),
    [
        (icl.LMUnavailable("http://me:pw@gw/s3cret/v1 is gone"), 503, "model server is down"),
        (icl.LMError("https://gw/s3cret answered 500: my-question"), 503, "model server is down"),
        (icl.LMError("It cannot read my-question"), 502, "cannot read"),
        (icl.ContextOverflow("Shorten my-question"), 400, "Shorten"),
        (icl.DataError("my-question is empty"), 400, "is empty"),
        (KeyError("my-question s3cret"), 500, "The program failed"),
    ],
)
def test_a_failure_says_what_failed_and_leaks_nothing(serve, caplog, error, status, words):
    response = serve(lm=FakeLM(error)).post("/ask", json={"question": "my-question"})
    assert said(response)[0] == status and words in said(response)[1]
    assert "s3cret" not in response.text + caplog.text and "my-question" not in caplog.text


def test_a_program_that_exits_does_not_end_the_server(serve):
    client = serve(icl.program(lambda text: sys.exit(text) if text == "stop" else text))
    assert client.post("/run", json={"text": "stop"}).status_code == 500
    assert client.post("/run", json={"text": "go"}).json() == {"value": "go"}


def test_health_follows_the_model_down_and_up(serve, monkeypatch):
    monkeypatch.setattr("promptflow_icl.serving.service._PROBE_EVERY", 0)
    client = serve(lm=FakeLM(["Hi", icl.LMError("http://gw failed"), "Hi"]))
    assert client.get("/health").json() == {"status": "ok"}
    assert said(client.get("/health")) == (503, "The model server is down or not answering.")
    assert client.head("/health").status_code == 200


def test_health_checks_share_one_probe_and_a_silent_model_fails_them(serve, held, monkeypatch):
    monkeypatch.setattr("promptflow_icl.serving.service._PROBE_WAIT", 0.05)
    client = serve(lm=held)
    assert [client.get("/health").status_code for _ in range(3)] == [503] * 3
    held.next().end("Hi")
    assert held.calls.empty()


def test_traces_make_a_report_and_outlive_a_restart(serve, tmp_path):
    serve(traces=tmp_path).post("/ask", json={"question": "How long?"})
    again = serve(traces=tmp_path, lm=FakeLM(KeyError("oops")))
    again.post("/ask", json={"question": "And coffee?"})
    again.post("/ask", json={"question": "Why?"})
    records = list(map(json.loads, (tmp_path / "records.jsonl").read_text().splitlines()))
    assert [(r["inputs"], r["scores"]["answered"], r.get("error")) for r in records] == [
        ({"question": "How long?"}, 1, None),
        ({"question": "And coffee?"}, 0, None),
        ({"question": "Why?"}, 0, "KeyError: 'oops'"),
    ]
    assert "Question: How long?" in icl.write_report(tmp_path).read_text("utf-8")


def test_traces_among_the_documents_are_not_indexed(serve, tmp_path):
    (documents := tmp_path / "docs").mkdir()
    (documents / "tea.md").write_text("Steep it long.")
    serve(traces=documents / "traces").post("/ask", json={"question": "How long?"})
    index = icl.Index.build(documents, tmp_path / "index", embedder=WordEmbedder(), reranker=None)
    assert [passage.source for passage in index.search("How long?", 5)] == ["tea.md"]


def test_traces_are_not_mixed_into_another_folder(tmp_path):
    with icl.using(FakeLM("good")):
        icl.evaluate(mood, [icl.Example({"review": "Fine"}, "good")], out=tmp_path)
    with pytest.raises(icl.DataError, match="Choose another folder"):
        icl.create_app(mood, traces=tmp_path)
