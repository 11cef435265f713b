import json
import socket
import threading
import time

import pytest
from starlette.testclient import TestClient

import promptflow_icl as icl
from promptflow_icl.serving import guard
from promptflow_icl.testing import FakeLM
from tests.helpers import ask

QUESTION, JSON = {"question": "Tea?"}, {"content-type": "application/json"}


def begin(client, path, body, length=None):
    """A request on a socket of its own, which the test may leave unfinished."""
    data = json.dumps(body).encode()
    link = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=20)
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    link.sendall(f"{head}Content-Length: {length or len(data)}\r\n\r\n".encode() + data)
    return link


def test_only_the_servers_own_names_and_pages_are_answered(serve):
    client = serve(hosts=["https://Docs.Example/"])
    here = f"localhost:{client.base_url.port}"
    expected = {
        (here, f"http://{here}"): 200,
        ("[::1]:80", ""): 200,
        ("docs.example", "https://docs.example"): 200,
        (here, "https://docs.example"): 200,
        ("other.example", ""): 403,
        ("other.example", "http://other.example"): 403,
        ("localhost.other.example", ""): 403,
        ("[", ""): 403,
        (here, "http://localhost:1"): 403,
        (here, "null"): 403,
    }
    assert expected == {
        (h, o): client.post("/ask", json=QUESTION, headers={"host": h, "origin": o}).status_code
        for h, o in expected
    }


def test_without_a_key_an_app_that_was_bound_elsewhere_refuses():
    # No socket is opened: the test client only tells the app that this is its address.
    def status(key, **headers):
        app = icl.create_app(ask, lm=FakeLM("Yes"), key=key)
        client = TestClient(app, base_url="http://192.0.2.2", headers=headers)
        return client.post("/run", json=QUESTION).status_code

    assert status(None, host="localhost") == 403
    assert status("k", authorization="Bearer k") == 200


def test_a_key_guards_all_but_the_pages_and_health(serve, caplog):
    client = serve(key="right-key")
    for given in (b"", b"Bearer wrong-key", b"right-key", b"Basic right-key", b"Bearer \xe9"):
        response = client.post("/ask", json=QUESTION, headers={"authorization": given})
        assert response.status_code == 401 and "-key" not in response.text + caplog.text
    right = {"authorization": "bearer right-key"}
    assert client.post("/ask", json=QUESTION, headers=right).status_code == 200
    paths = ["/", "/docs", "/health", "/openapi.json", "/static/chat.js", "/v1/models"]
    assert [client.get(path).status_code for path in paths] == [200] * 5 + [401]


def test_no_file_is_served_but_those_of_the_pages(serve):
    client = serve()
    paths = ["/tea.md", "/static/%2e%2e/app.py", "/static/", "/redoc"]
    assert [client.get(path).status_code for path in paths] == [404] * 4
    assert "default-src 'none'" in client.get("/").headers["content-security-policy"]


@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (b"x" * 5_000_000, JSON, 413, "over 1,000,000 bytes"),
        (iter([b" " * 100_000] * 11), JSON, 413, "over 1,000,000 bytes"),
        (b"[" * 500 + b"]" * 500, JSON, 400, "recursion limit"),
        (b'{"question": "\\ud83d"}', JSON, 400, "not usable JSON"),
        (b'{"question": "\xe9"}', JSON, 400, "not usable JSON"),
        (b'{"question": NaN}', JSON, 400, "not usable JSON"),
        (b'{"question": "Tea?"}', {}, 415, "Content-Type: application/json"),
        (b"", JSON, 422, "Field required"),
    ],
    ids=["large", "chunked", "deep", "surrogate", "latin-1", "nan", "untyped", "empty"],
)
def test_a_bad_body_gets_its_reason(serve, body, headers, status, words):
    response = serve().post("/ask", content=body, headers=headers)
    assert response.status_code == status and words in response.json()["error"]["message"]


def test_a_chunked_body_within_the_limit_is_read(serve):
    pieces = iter([b'{"question"', b': "Tea?"}'])
    assert serve().post("/ask", content=pieces, headers=JSON).json()["query"] == "Tea?"


def test_a_stalled_or_endless_upload_is_answered_and_cut_off(serve, monkeypatch):
    monkeypatch.setattr(guard, "UPLOAD_SECONDS", 0.05)
    monkeypatch.setattr(guard, "_LINGER_SECONDS", 0.05)
    client = serve()
    with begin(client, "/ask", QUESTION, length=100) as link:
        assert link.makefile("rb").read().startswith(b"HTTP/1.1 408")
    with begin(client, "/ask", QUESTION, length=10**15) as link:
        assert link.recv(12) == b"HTTP/1.1 413"
        with pytest.raises(ConnectionError):
            while True:
                link.sendall(b" " * 10_000)


@pytest.mark.parametrize("sent", [b"", b"POST /ask HTTP/1.1\r\nHost: localhost"])
def test_a_connection_with_no_request_is_closed_and_one_that_waits_for_its_answer_is_not(
    serve, held, monkeypatch, sent
):
    monkeypatch.setattr(guard, "UPLOAD_SECONDS", 0.3)
    client = serve(lm=held)
    with begin(client, "/ask", QUESTION) as asking:
        call = held.next()
        for _ in range(3):
            with socket.create_connection(asking.getpeername(), timeout=20) as idle:
                idle.sendall(sent)
                assert idle.recv(1) == b""
        call.end("Three minutes.")
        assert asking.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_model_call(serve, held, stream):
    chat = {"messages": [{"role": "user", "content": "Tea?"}], "stream": stream}
    with begin(serve(lm=held), "/v1/chat/completions", chat) as link:
        call = held.next()
        if stream:
            call.write("Three minutes are enough for ")
            assert link.recv(12) == b"HTTP/1.1 200"
    assert call.ended.wait(20) and call.cancelled()


def test_a_full_queue_is_a_429_until_the_work_really_ends(serve):
    started, release = threading.Event(), threading.Event()
    client = serve(icl.program(lambda question: started.set() or release.wait(20)), queue=1)
    with begin(client, "/run", QUESTION):
        assert started.wait(20)
    refused = [client.post("/run", json=QUESTION) for _ in range(3)]
    assert {(r.status_code, r.headers["retry-after"]) for r in refused} == {(429, "1")}
    release.set()
    while (response := client.post("/run", json=QUESTION)).status_code == 429:
        time.sleep(0.01)
    assert response.json() == {"value": True}
