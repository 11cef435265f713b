import contextlib
import sqlite3
from dataclasses import replace

import pytest

from promptflow_icl.errors import DataError, LMError
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import (
    Completion,
    Constraint,
    Message,
    Prompt,
    Reply,
    Request,
    ToolCall,
    ToolResult,
    Usage,
)

REQUEST = Request(prompt=Prompt("Capital?"), n=2, temperature=1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "cache.db"


def test_a_reply_outlives_its_connection_with_each_sample_and_no_cost(mock, path):
    mock.default = lambda h: h.say("Paris", "Lyon")
    with connect(mock.url, cache=path) as lm:
        first = lm.submit(REQUEST).result()
    pieces = []
    with connect(mock.url, cache=path) as lm:
        second = lm.submit(REQUEST, pieces.append).result()
    assert not first.cached
    assert second == Reply(first.completions, Usage(), cached=True)
    assert (pieces, len(mock.asked)) == (["Paris"], 1)


@pytest.mark.parametrize(
    "change",
    [
        {"prompt": Prompt(messages=(Message("system", "Capital?"),))},
        {"seed": 2},
        {"n": 3},
        {"temperature": 0.5},
        {"max_tokens": 9},
        {"stop": ("x",)},
        {"constraint": Constraint(json={"type": "string"})},
    ],
)
def test_every_parameter_is_in_the_key(mock, path, change):
    with connect(mock.url, cache=path) as lm:
        lm.submit(REQUEST).result()
        assert not lm.submit(replace(REQUEST, **change)).result().cached


def test_server_model_and_options_are_in_the_key(mock, path):
    def cached(url=mock.url, **options):
        with connect(url, cache=path, **options) as lm:
            return lm.submit(REQUEST).result().cached

    assert [cached(), cached(), cached(timeout=9, api_key="k")] == [False, True, True]
    assert not cached(mock.url.replace("127.0.0.1", "localhost"))
    for option in ({"mode": "completion"}, {"thinking": True}, {"extra_body": {"top_k": 5}}):
        assert not cached(**option)
    for change in ({"id": "other"}, {"root": "other/weights"}):
        mock.cards[0] |= change
        assert not cached()


@pytest.mark.parametrize(
    "bad",
    [
        lambda h: h.say("Paris", " "),
        lambda h: h.say("Paris", None),
        lambda h: h.say("Par", "Par", finish="length"),
        lambda h: h.refuse("no"),
    ],
)
def test_empty_cut_and_failed_replies_are_not_kept(mock, path, bad):
    mock.script = [bad]
    with connect(mock.url, cache=path) as lm:
        with contextlib.suppress(LMError):
            lm.submit(REQUEST).result()
        assert [sample.text for sample in lm.submit(REQUEST).result().completions] == ["Paris"] * 2


def test_cancelling_reaches_the_server(mock, path):
    mock.default = lambda h: h.hang()
    with connect(mock.url, cache=path) as lm:
        future = lm.submit(REQUEST)
        assert mock.hanging.wait(10)
        assert future.cancel()
        assert mock.hung_up.wait(10)


def test_a_file_that_is_something_else_is_refused_and_left_alone(mock, tmp_path):
    (tmp_path / "notes.txt").write_text("My notes. " * 20)
    with contextlib.closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE mine (x)")
    for file in (tmp_path / "notes.txt", tmp_path / "other.db"):
        before = file.read_bytes()
        with pytest.raises(DataError, match=file.name):
            connect(mock.url, cache=file)
        assert file.read_bytes() == before
    with pytest.raises(DataError, match="cannot be the cache"):
        connect(mock.url, cache=tmp_path)


def test_a_cache_that_breaks_does_not_lose_the_reply(mock, path):
    with connect(mock.url, cache=path) as lm:
        with contextlib.closing(sqlite3.connect(path)) as other:
            other.execute("DROP TABLE replies")
        with pytest.warns(UserWarning, match="not working"):
            assert lm.submit(REQUEST).result().completions[0].text == "Paris"


def text(lm, request=REQUEST):
    return lm.submit(request).result().completions[0].text


def test_weights_that_are_swapped_under_an_open_connection_get_entries_of_their_own(mock, path):
    mock.default = lambda h: h.say(*[mock.cards[0]["root"]] * 2)
    with connect(mock.url, cache=path) as lm:
        seen = []
        for root in ("old", "new", "old"):
            mock.cards[0]["root"] = root
            seen.append(text(lm))
    assert (seen, len(mock.asked)) == (["old", "new", "old"], 2)


def test_a_reply_during_which_the_weights_changed_is_not_kept(mock, path):
    mock.script = [lambda h: (mock.cards[0].update(root="new"), h.say("Lyon", "Lyon"))]
    with connect(mock.url, cache=path) as lm:
        assert text(lm) == "Lyon"
        del mock.cards[0]["root"]
        assert text(lm) == "Paris"


def test_a_reply_that_could_not_be_read_is_forgotten(mock, path):
    mock.script = [lambda h: h.say("?", "?")]
    with connect(mock.url, cache=path) as lm:
        assert [text(lm), text(lm)] == ["?", "?"]
        lm.forget(REQUEST)
        assert text(lm) == "Paris"


@pytest.mark.parametrize(
    "damage", ["{", "[]", '{"completions": []}', '{"completions": [7]}', b"\xff", None, 3]
)
def test_a_damaged_entry_is_replaced(mock, path, damage):
    with connect(mock.url, cache=path) as lm:
        text(lm)
        with contextlib.closing(sqlite3.connect(path)) as other, other:
            other.execute("UPDATE replies SET reply = ?", [damage])
        assert [lm.submit(REQUEST).result().cached for _ in range(2)] == [False, True]


def test_thoughts_and_tool_calls_are_kept_and_tool_results_are_in_the_key(mock, path):
    def after(result):
        return Request(prompt=Prompt(messages=(Message("user", "", (ToolResult("a", result),)),)))

    call = {"id": "b", "function": {"name": "f", "arguments": "{}"}}
    mock.default = lambda h: h.say(None, reasoning="Hm", tool_calls=[call])
    with connect(mock.url, cache=path) as lm:
        replies = [lm.submit(after(result)).result() for result in "112"]
    assert [reply.cached for reply in replies] == [False, True, False]
    kept = Completion("", thought="Hm", tool_calls=(ToolCall("b", "f", "{}"),))
    assert replies[1].completions == (kept,)
