import contextlib
import itertools
import json
import select
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from promptflow_icl.lm import endpoint


def is_probe(body):
    """The client's probes are greetings."""
    last = body["messages"][-1]["content"] if "messages" in body else body.get("prompt")
    return isinstance(last, str) and last.endswith("Hello")


class Handler(BaseHTTPRequestHandler):
    """One request to the mock. A script entry is a function of this."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        mock = self.server
        self.body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        mock.seen.append(self)
        with contextlib.suppress(ConnectionError):
            if self.path.endswith("completions") and is_probe(self.body):
                mock.probed.append(self.body)
                mock.probe(self)
            elif self.path.endswith(("completions", "/api/chat")):
                mock.asked.append(self.body)
                (mock.script.pop(0) if mock.script else mock.default)(self)
            else:
                route = mock.routes.get(self.path.partition("?")[0])
                route(self) if route else self.send({"detail": "Not Found"}, 404)

    do_GET = do_POST

    def send(self, content, status=200, **headers):
        data = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for name, value in {"content_length": len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(data)

    def refuse(self, message, status=400, **headers):
        self.send({"error": {"message": message}}, status, **headers)

    def say(self, *texts, finish="stop", read=10, **fields):
        def shape(text):
            return (
                {"message": {"content": text, **fields}} if "chat" in self.path else {"text": text}
            )

        choices = [{"index": n, "finish_reason": finish, **shape(t)} for n, t in enumerate(texts)]
        self.send({"choices": choices, "usage": {"prompt_tokens": read, "completion_tokens": 2}})

    def stream(self, *pieces, done=True, finish="stop"):
        deltas = [piece if isinstance(piece, dict) else {"content": piece} for piece in pieces]
        events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if done:
            events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
            events.append({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 3}})
        text = "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events)
        self.send(text + "data: [DONE]\n\n" * done, content_type="text/event-stream")

    def allowed(self):
        """The first choice of vLLM's constraint, if the request has one."""
        return self.body.get("structured_outputs", {}).get("choice", [None])[0]

    def stream_forever(self, piece, first=""):
        """Until the client hangs up."""
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        try:
            for text in itertools.chain([first], itertools.repeat(piece)):
                event = {"choices": [{"index": 0, "delta": {"content": text}}]}
                self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
        finally:
            self.server.hung_up.set()
            self.reset()

    def reset(self):
        self.close_connection = True

    def hang(self):
        self.server.hanging.set()
        if select.select([self.connection], [], [], 30)[0]:
            self.server.hung_up.set()
        self.reset()

    def log_message(self, *_):
        pass


class Mock(ThreadingHTTPServer):
    """An OpenAI-compatible server. Generations follow `script`, and then `default`."""

    request_queue_size = 256

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cards = [{"id": "tiny", "max_model_len": 8192, "owned_by": "vllm"}]
        self.seen, self.asked, self.probed, self.script = [], [], [], []
        self.probe = lambda h: h.say(h.allowed() or "Hi")
        self.hanging, self.hung_up = threading.Event(), threading.Event()
        self.default = lambda h: h.say(*["Paris"] * h.body.get("n", 1))
        self.routes = {
            "/v1/models": lambda h: h.send({"data": self.cards}),
            "/tokenize": lambda h: h.send({"count": 42}),
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def be_unfamiliar(self):
        """A host that states nothing, and has no route but OpenAI's."""
        self.cards = [{"id": "other"}]
        del self.routes["/tokenize"]

    def show_template(self, write):
        """Give the text that `write` makes of a request, as vLLM does: a token for each letter."""

        def tokenize(h):
            text = write(h.body) if "messages" in h.body else h.body["prompt"]
            if text is None:
                return h.refuse("The template raised an exception.")
            return h.send({"count": len(text), "tokens": list(map(ord, text))})

        self.routes["/tokenize"] = tokenize
        self.routes["/detokenize"] = lambda h: h.send(
            {"prompt": "".join(map(chr, h.body["tokens"]))}
        )

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setattr(endpoint, "FIRST_PAUSE", 0.002)
    monkeypatch.delenv("ICL_API_KEY", raising=False)
    server = Mock()
    yield server
    server.stop()
