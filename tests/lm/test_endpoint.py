"""Faults of a server, as a caller of the model meets them."""

import asyncio
import logging
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback

import pytest

import promptflow_icl as icl
from promptflow_icl.errors import ContextOverflow, DefinitionError, LMError, LMUnavailable
from promptflow_icl.lm import endpoint
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import Prompt, Request
from tests.helpers import ask, returning

REQUEST = Request(prompt=Prompt("Capital?"))
KEY = "sk-very/secret-123"


def answer(lm):
    return lm.submit(REQUEST).result().completions[0].text


FAULTS = {
    "answered 500: boom": lambda h: h.refuse("boom", 500),
    "answered 502: Bad Gateway": lambda h: h.send("<html><h1>Bad Gateway</h1></html>", 502),
    "answered 429": lambda h: h.refuse("busy", 429),
    "disconnected": lambda h: h.reset(),
    "Bad status line": lambda h: (h.wfile.write(b"SSH-2.0-OpenSSH\r\n\r\n"), h.reset()),
    "payload is not completed": lambda h: (h.send("{", content_length=99), h.reset()),
    "not a JSON object": lambda h: h.send("<html>Log in</html>"),
    "no choices": lambda h: h.send({"choices": []}),
    "not in the OpenAI format": lambda h: h.send({"choices": ["Paris"]}),
    "ended the reply with 'abort'": lambda h: h.say("Par", finish="abort"),
    "holds an error": lambda h: h.send({"error": "overloaded"}),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_passing_fault_is_retried(mock, cause):
    mock.script = [FAULTS[cause]] * 2
    assert answer(connect(mock.url)) == "Paris"
    assert len(mock.asked) == 3


@pytest.mark.parametrize("cause", FAULTS)
def test_a_lasting_fault_is_a_plain_error_with_url_and_cause(mock, cause):
    mock.default = FAULTS[cause]
    with pytest.raises(LMError, match=f"(?s){mock.url}.*{cause}") as error:
        answer(connect(mock.url))
    assert type(error.value) is LMError
    assert len(mock.asked) == 5


def test_pauses_grow_and_differ_from_call_to_call(mock, monkeypatch):
    pauses, sleep = [], asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda pause: sleep(pauses.append(pause) or 0))
    mock.script = [*[FAULTS["answered 500: boom"]] * 4, mock.default] * 2
    assert [answer(connect(mock.url)) for _ in range(2)] == ["Paris"] * 2
    assert (pauses[:4], pauses[4:]) == (sorted(pauses[:4]), sorted(pauses[4:]))
    assert len(set(pauses)) == 8


def test_retry_after_is_waited_for(mock):
    times = []
    mock.script = [
        lambda h: (times.append(time.monotonic()), h.refuse("busy", 429, retry_after=0.3)),
        lambda h: (times.append(time.monotonic()), h.say("Paris")),
    ]
    assert answer(connect(mock.url)) == "Paris"
    assert times[1] - times[0] >= 0.3


def test_a_busy_server_that_names_a_time_is_not_given_up_on(mock):
    mock.script = [lambda h: h.refuse("busy", 429, retry_after=0.01)] * 8
    assert answer(connect(mock.url)) == "Paris"


@pytest.mark.parametrize("when", ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"])
def test_a_wait_past_the_deadline_is_not_begun(mock, when):
    mock.default = lambda h: h.refuse("busy", 429, retry_after=when)
    with pytest.raises(LMError, match=r"429: busy.*would pass the deadline"):
        answer(connect(mock.url))


@pytest.mark.parametrize(
    ("status", "body", "kind", "shown"),
    [
        (400, {"error": {"message": "top_p is bad"}}, LMError, "top_p is bad"),
        (501, {"error": {"message": "not implemented"}}, LMError, "not implemented"),
        (401, {"error": "Unauthorized"}, LMUnavailable, "Unauthorized.*ICL_API_KEY"),
        (404, {"detail": "No such model"}, LMUnavailable, "No such model.*serves: tiny"),
        (400, {"message": "maximum context length is 8"}, ContextOverflow, "length is 8"),
        (400, {"message": "max_tokens must be at least 1"}, ContextOverflow, "at least 1"),
    ],
)
def test_a_refusal_is_not_retried_and_keeps_its_message(mock, status, body, kind, shown):
    mock.default = lambda h: h.send(body, status)
    with pytest.raises(kind, match=shown):
        answer(connect(mock.url))
    assert len(mock.asked) == 1


def test_a_server_that_is_down_at_the_start_says_how_to_start_one():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        lm = connect(f"http://127.0.0.1:{unused.getsockname()[1]}", timeout=5)
        with pytest.raises(LMUnavailable, match=r"cannot be reached.*vllm serve"):
            answer(lm)


def test_a_server_that_is_silent_at_the_start_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(endpoint, "_FIRST_CONNECT_SECONDS", 0.2)
    # With its queue full, a socket drops new connections as a firewall does.
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as full,
        socket.create_connection(address := full.getsockname()),
        pytest.raises(LMUnavailable, match=r"cannot be reached.*vllm serve"),
    ):
        answer(connect(f"http://127.0.0.1:{address[1]}", timeout=30))


def test_failed_examples_count_and_a_rerun_sends_just_those(mock, tmp_path):
    examples = [icl.Example({"question": f"Capital {n}?"}, "Paris") for n in range(4)]
    sound = mock.default
    mock.default = lambda h: h.reset() if "2?" in str(h.body["messages"]) else sound(h)
    with icl.using(connect(mock.url)):
        first = icl.evaluate(ask, examples, out=tmp_path)
        mock.default, mock.asked = sound, []
        second = icl.evaluate(ask, examples, out=tmp_path)
    assert [(run.n, run.failed, run.score) for run in (first, second)] == [(4, 1, 75), (4, 0, 100)]
    assert ["2?" in str(body["messages"]) for body in mock.asked] == [True]


def test_scoring_many_labels_opens_few_connections(mock):
    mock.routes["/tokenize"] = lambda h: h.send({"count": 2, "tokens": [1, 2]})
    top = {"top_logprobs": [{"token_id:2": -1}]}
    mock.default = lambda h: h.send({"choices": [{"logprobs": top}], "usage": {"prompt_tokens": 1}})
    request = Request(prompt=Prompt("Intent?"), candidates=tuple(map(str, range(100))))
    scored = connect(mock.url, concurrency=1).submit(request).result()
    assert [each.logprobs for each in scored.completions] == [(-1,)] * 100
    assert len(set(mock.seen)) <= 33


def gone(mock, **options):
    """A model whose server has answered once, and has stopped."""
    lm = connect(mock.url, **options)
    mock.script = [lambda h: (h.say("Paris"), h.reset())]
    answer(lm)
    mock.stop()
    return lm


def test_a_lone_call_does_not_wait_for_a_server_that_went_away(mock):
    with pytest.raises(LMUnavailable, match="5 attempts"):
        answer(gone(mock))


def test_an_evaluation_waits_for_a_server_that_restarts(mock, monkeypatch):
    lm, remarks, again = gone(mock), [], []

    def restart():
        again.append(type(mock)(mock.server_port))

    def on_warning(message, **_):
        remarks.append(message)
        threading.Timer(0.3, restart).start()  # Far longer than five attempts take here.

    monkeypatch.setattr("warnings.warn", on_warning)
    with icl.using(lm):
        result = icl.evaluate(ask, [icl.Example({"question": "Capital?"}, "Paris")] * 8)
    again[0].stop()
    assert (result.score, len(again[0].asked)) == (100, 8)
    assert remarks == [
        f"{mock.url} has stopped answering. Waiting up to 300 s for it to come back."
    ]


def test_a_run_waits_while_a_restarted_server_loads_its_model(mock, monkeypatch):
    lm, again = gone(mock), []

    def restart(*_, **__):
        again.append(type(mock)(mock.server_port))
        again[0].script = [lambda h: h.refuse("Loading model", 503)] * 2 * endpoint.ATTEMPTS

    monkeypatch.setattr("warnings.warn", restart)
    with icl.using(lm):
        answers = ask.map(["Capital?"])
    again[0].stop()
    assert (answers, again[0].script) == (["Paris"], [])


def test_a_server_that_is_still_starting_is_not_called_missing(mock):
    mock.routes["/v1/models"] = lambda h: h.refuse("Loading model", 503)
    with pytest.raises(LMUnavailable, match=r"Loading model \(5 attempts\). If it is still start"):
        answer(connect(mock.url))


def test_a_run_stops_when_its_server_stays_away(mock):
    with (
        icl.using(gone(mock, timeout=0.5)),
        pytest.warns(match="stopped answering"),
        pytest.raises(LMUnavailable, match="deadline") as caught,
    ):
        ask.map([{"question": "Capital?"}] * 3, concurrency=1)
    assert list(map(type, caught.value.results)) == [LMUnavailable, icl.Cancelled, icl.Cancelled]


def test_an_outage_is_not_taken_for_a_missing_tokenizer(mock):
    lm = gone(mock)
    with pytest.raises(LMUnavailable):
        lm.count_tokens(REQUEST.prompt)


def test_closing_a_model_closes_its_connections(mock):
    mock.script = [lambda h: (h.say("Paris"), h.hang())]
    with connect(mock.url) as lm:
        answer(lm)
    assert mock.hung_up.wait(3)  # An idle connection would be dropped after 4 s.


def test_a_failed_discovery_is_tried_again_by_the_next_call(mock):
    lm = connect(mock.url)
    cards, mock.cards = mock.cards, []
    with pytest.raises(LMUnavailable):
        answer(lm)
    mock.cards = cards
    assert answer(lm) == "Paris"


def test_time_in_the_servers_own_queue_does_not_use_up_the_deadline(mock):
    turn = threading.Lock()

    def one_at_a_time(handler):
        with turn:
            time.sleep(0.1)
        handler.say("Paris")

    mock.default = one_at_a_time
    lm = connect(mock.url, timeout=1.5)
    futures = [lm.submit(REQUEST) for _ in range(25)]
    assert [future.result().completions[0].text for future in futures] == ["Paris"] * 25


def test_a_hung_call_ends_although_later_ones_succeed(mock):
    mock.script = [lambda h: h.hang()]
    lm = connect(mock.url, timeout=0.8)
    hung = lm.submit(REQUEST)
    assert mock.hanging.wait(10)
    while not mock.hung_up.is_set():
        answer(lm)
    assert "deadline of 0.8 s" in str(hung.exception())


@pytest.mark.parametrize("streamed", [False, True])
def test_a_reply_past_the_size_limit_is_refused_at_once(mock, streamed):
    def flood(h):
        h.send("x" * 65 * 2**20, content_type="text/event-stream" if streamed else "text/plain")

    mock.default = flood
    with pytest.raises(LMError, match="over 64 MB"):
        answer(connect(mock.url))
    assert len(mock.asked) == 1


def test_headers_are_sent_and_shown_in_no_error(mock):
    mock.default = lambda h: h.refuse(f"Who is {h.headers['x-tenant']}?")
    with pytest.raises(LMError, match=r"Who is \*\*\*"):
        answer(connect(mock.url, headers={"X-Tenant": "acme-4711", "Authorization": "Token abc"}))
    assert {seen.headers["authorization"] for seen in mock.seen} == {"Token abc"}


def test_a_whole_queue_behind_a_hung_server_ends_at_one_deadline(mock):
    mock.default = lambda h: h.hang()
    lm = connect(mock.url, timeout=1, concurrency=2)
    for future in [lm.submit(REQUEST) for _ in range(200)]:
        with pytest.raises(LMError, match="deadline of 1 s"):
            future.result(timeout=20)  # One deadline after another would take 100 s.


def test_waiting_behind_calls_that_succeed_does_not_use_up_the_deadline(mock):
    mock.default = lambda h: (time.sleep(0.05), h.say("Paris"))
    lm = connect(mock.url, timeout=1, concurrency=1)
    futures = [lm.submit(REQUEST) for _ in range(30)]
    assert [future.result().completions[0].text for future in futures] == ["Paris"] * 30


def test_concurrency_is_reached_and_not_passed(mock):
    three, inside, peaks = threading.Barrier(3, timeout=10), [], []

    def meet(handler):
        inside.append(handler)
        three.wait()
        peaks.append(len(inside))
        inside.remove(handler)
        handler.say("Paris")

    mock.default = meet
    lm = connect(mock.url, concurrency=3)
    for future in [lm.submit(REQUEST) for _ in range(12)]:
        future.result()
    assert max(peaks) == 3


def test_cancelling_closes_the_connection_and_frees_the_slot(mock):
    mock.script = [lambda h: h.hang()]
    lm = connect(mock.url, concurrency=1)
    future = lm.submit(REQUEST)
    assert mock.hanging.wait(10)
    assert future.cancel()
    assert mock.hung_up.wait(10)
    assert answer(lm) == "Paris"


def test_a_closed_model_says_so(mock):
    with connect(mock.url) as lm:
        answer(lm)
    with pytest.raises(LMUnavailable, match="closed"):
        answer(lm)


CALLER = """
import gc, sys
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import Prompt, Request
connect(sys.argv[1]).info
gc.collect()
lm = connect(sys.argv[1])
try:
    lm.submit(Request(prompt=Prompt("Hi"))).result()
except KeyboardInterrupt:
    sys.exit(130)
"""


def test_ctrl_c_during_a_hung_call_exits_without_a_warning(mock):
    mock.default = lambda h: h.hang()
    command = [sys.executable, "-W", "error", "-c", CALLER, mock.url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert mock.hanging.wait(60)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=10)[1] == ""
    assert process.returncode == 130


FORKER = """
import os, sys
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import Prompt, Request
lm, request = connect(sys.argv[1]), Request(prompt=Prompt("Hi"))
lm.info
if not os.fork():
    own = connect(sys.argv[1])
    print(lm.submit(request).result(10).completions[0].text, own.info.name, flush=True)
    os._exit(0)
os.wait()
print(lm.submit(request).result(10).completions[0].text)
"""


def test_a_forked_child_can_use_its_parents_model_or_its_own(mock):
    shown = subprocess.check_output([sys.executable, "-c", FORKER, mock.url], text=True, timeout=60)
    assert shown == "Paris tiny\nParis\n"


def test_the_key_comes_from_the_option_or_else_the_variable(mock, monkeypatch):
    monkeypatch.setenv("ICL_API_KEY", "from-env\n")
    answer(connect(mock.url))
    assert mock.seen[-1].headers["authorization"] == "Bearer from-env"
    answer(connect(mock.url, api_key=KEY))
    assert mock.seen[-1].headers["authorization"] == f"Bearer {KEY}"


def test_a_key_cannot_add_a_header(mock):
    with pytest.raises(DefinitionError, match="line break"):
        connect(mock.url, api_key="a\r\nX-Admin: 1")


@pytest.mark.parametrize("in_url", [False, True])
@pytest.mark.parametrize("status", [200, 400, 401, 500])
def test_an_echoed_key_appears_nowhere(mock, caplog, tmp_path, in_url, status):
    def echo(handler):
        text = f"{'x' * 485} {KEY} {handler.headers['authorization']}"
        handler.say(text) if status == 200 else handler.refuse(text, status)

    mock.default = echo
    caplog.set_level(logging.DEBUG)
    url = mock.url.replace("//", f"//me:{KEY.replace('/', '%2F')}@") if in_url else mock.url
    with connect(url, api_key=None if in_url else KEY, cache=tmp_path / "c.db") as lm:
        try:
            shown = answer(lm)
        except LMError as error:
            shown = "".join(traceback.format_exception(error))
        everything = shown + repr(lm) + lm.identity + caplog.text
    everything += (tmp_path / "c.db").read_text("latin-1")
    assert "***" in shown
    assert "sk-very" not in everything
    assert mock.seen[-1].headers["authorization"].split()[1] not in everything


def test_a_key_in_a_steps_spec_is_in_no_trace_and_no_file(mock, tmp_path):
    step = returning(str, lm=mock.url.replace("//", "//me:hunter-22@"))
    mock.script = [lambda h: h.refuse("hunter-22 is no good")]
    examples = [icl.Example({"question": text}, "Paris") for text in "ab"]
    assert icl.evaluate(step, examples, out=tmp_path).failed == 1
    icl.write_report(tmp_path)
    step.save(tmp_path / "step.json")
    written = "".join(path.read_text() for path in tmp_path.iterdir())
    assert "*** is no good" in written
    assert "hunter" not in written + repr((step, step.body, step.run("a").trace))
