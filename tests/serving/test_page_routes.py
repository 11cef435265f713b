"""What the chat page fetches, without a browser."""

import json

import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM


def answered(client):
    reply = client.post("/page/answer", json={"messages": [{"role": "user", "content": "Tea?"}]})
    return json.loads(reply.text.splitlines()[-1])


@pytest.mark.parametrize(
    ("markdown", "html"),
    [
        ("**Hot** `tea`", "<p><strong>Hot</strong> <code>tea</code></p>"),
        ("<script>x()</script>", "<p>&lt;script&gt;x()&lt;/script&gt;</p>"),
        ("[a](javascript:x())", "<p>[a](javascript:x())</p>"),
        ("[a](/page/file)", '<p><a target="_blank" rel="noopener noreferrer">a</a></p>'),
    ],
)
def test_markdown_is_rendered_and_nothing_in_it_can_run(serve, markdown, html):
    assert answered(serve(lm=FakeLM(markdown)))["html"].strip() == html


def test_a_picture_in_an_answer_is_not_fetched(serve):
    assert "<img" not in answered(serve(lm=FakeLM("![a](http://localhost/a.png)")))["html"]


def test_only_the_log_has_the_model_servers_address(serve, caplog):
    down = icl.LMUnavailable("http://me:secret@127.0.0.1:9/v1 cannot be reached.")
    error = answered(serve(lm=FakeLM(down)))["error"]
    assert error["code"] == "model_unavailable" and "127.0.0.1" not in error["message"]
    assert "127.0.0.1:9 cannot be reached" in caplog.text and "secret" not in caplog.text


def test_an_original_is_given_only_when_offered_indexed_and_unchanged(serve, library, tmp_path):
    def status(client, source):
        return client.get("/page/file", params={"source": source}).status_code

    offering, rice = serve(library, files=True), tmp_path / "kitchen/rice.txt"
    assert (status(serve(library), "rice.txt"), status(offering, "rice.txt")) == (404, 200)
    for source in (".env", "../handbook/icl-index.json", str(rice)):
        assert status(offering, source) == 404
    rice.write_text("Not indexed yet.")
    assert status(offering, "rice.txt") == 404


def test_documents_need_the_key(serve, library):
    client = serve(library, files=True, key="right")
    for path in ("documents", "document?source=rice.txt", "file?source=rice.txt"):
        assert client.get(f"/page/{path}").status_code == 401
        assert client.get(f"/page/{path}", headers={"authorization": "Bearer right"}).is_success
