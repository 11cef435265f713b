from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM

TEA = [{"role": "user", "content": "How long?"}]
WHOLE = "Three minutes.\n\n[1] tea.md, Brewing\n    Steep for three minutes."


def official(client, key="none"):
    return openai.OpenAI(base_url=f"{client.base_url}/v1", api_key=key, max_retries=0)


def chat(client, messages=TEA, **options):
    return official(client).chat.completions.create(model="any", messages=messages, **options)


def test_the_official_client_gets_the_answer_its_sources_and_the_usage(serve):
    reply = chat(client := serve(), temperature=1, user="me", extra_body={"new_field": 1})
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == (WHOLE, "stop")
    assert reply.citations[0]["quote"] == "Steep for three minutes."
    assert reply.usage.completion_tokens == 2
    assert [model.id for model in official(client).models.list()] == [reply.model] == ["ask"]


@pytest.mark.parametrize("question", ["How long?", "And coffee?"])
def test_a_stream_adds_up_to_the_plain_reply(serve, question):
    client, messages = serve(), [{"role": "user", "content": question}]
    plain = chat(client, messages)
    *chunks, last = chat(client, messages, stream=True, stream_options={"include_usage": True})
    text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert (text, chunks[-1].model_extra) == (plain.choices[0].message.content, plain.model_extra)
    assert (last.choices, last.usage) == ([], plain.usage)
    assert all(chunk.choices for chunk in chat(client, messages, stream=True))


def test_text_arrives_as_it_is_written_and_a_late_failure_is_raised(serve, held):
    opening = ThreadPoolExecutor().submit(chat, serve(lm=held), stream=True)
    (call := held.next()).write("Three minutes are enough for ")
    pieces = filter(None, (chunk.choices[0].delta.content for chunk in opening.result()))
    assert next(pieces).startswith("Three")
    call.set_exception(icl.LMError("http://gw failed"))
    with pytest.raises(openai.APIError, match="model server is down"):
        list(pieces)


def test_a_failure_before_any_text_is_an_http_error(serve):
    with pytest.raises(openai.InternalServerError) as raised:
        chat(serve(lm=FakeLM(icl.LMUnavailable("gone"))), stream=True)
    assert (raised.value.status_code, raised.value.code) == (503, "model_unavailable")


def test_messages_are_read_as_chat_clients_send_them(serve, lm):
    parts = [{"type": "text", "text": "How"}, {"type": "text", "text": "long?"}]
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief"}]},
        {"role": "user", "content": "Tea?", "name": "me"},
        {"role": "assistant", "content": None, "tool_calls": []},
        {"role": "tool", "content": "42", "tool_call_id": "1"},
        {"role": "assistant", "content": "Yes"},
        {"role": "user", "content": parts},
        {"role": "system", "content": "No jokes"},
        {"role": "assistant", "content": ""},
    ]
    assert chat(serve(), messages).query == "How\nlong?"
    assert "system=Be brief | user=Tea? | assistant=Yes | system=No jokes" in lm.prompts[0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"messages": []}, "end with one from the user"),
        ({"messages": [*TEA, {"role": "assistant", "content": "Hm"}]}, "end with one from"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "Only text"),
        ({"messages": [{"role": "robot", "content": "Hi"}]}, "messages.0.role"),
        ({"n": 2}, "n: Input should be 1"),
    ],
)
def test_what_cannot_be_honoured_is_a_400(serve, options, words):
    with pytest.raises(openai.BadRequestError, match=words):
        chat(serve(), **options)


def test_the_official_client_sends_the_key(serve):
    client = serve(key="right")
    assert official(client, "right").models.list().data[0].id == "ask"
    with pytest.raises(openai.AuthenticationError):
        official(client, "wrong").models.list()
