import contextlib
import json
import select
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from promptflow_icl.lm import endpoint

PROBE = [{"role": "user", "content": "Hello"}]


class Handler(BaseHTTPRequestHandler):
    """One request to the mock. A script entry is a function of this."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        mock = self.server
        self.body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        mock.seen.append(self)
        with contextlib.suppress(ConnectionError):
            if self.path.endswith("completions") and self.body.get("messages") != PROBE:
                mock.asked.append(self.body)
                (mock.script.pop(0) if mock.script else mock.default)(self)
            else:
                mock.routes.get(self.path, lambda h: h.send({"detail": "Not Found"}, 404))(self)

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

    def say(self, *texts, finish="stop", **fields):
        def shape(text):
            return (
                {"message": {"content": text, **fields}} if "chat" in self.path else {"text": text}
            )

        choices = [{"index": n, "finish_reason": finish, **shape(t)} for n, t in enumerate(texts)]
        self.send({"choices": choices, "usage": {"prompt_tokens": 10, "completion_tokens": 2}})

    def stream(self, *pieces, done=True, finish="stop"):
        deltas = [piece if isinstance(piece, dict) else {"content": piece} for piece in pieces]
        events = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
        if done:
            events.append({"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
            events.append({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 3}})
        text = "".join(f"data: {json.dumps(event, ensure_ascii=False)}\n\n" for event in events)
        self.send(text + "data: [DONE]\n\n" * done, content_type="text/event-stream")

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
        self.seen, self.asked, self.script = [], [], []
        self.hanging, self.hung_up = threading.Event(), threading.Event()
        self.default = lambda h: h.say(*["Paris"] * h.body["n"])
        self.routes = {
            "/v1/models": lambda h: h.send({"data": self.cards}),
            "/v1/chat/completions": lambda h: h.say("Hi"),  # the client's probe of the mode
            "/tokenize": lambda h: h.send({"count": 42}),
        }
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


@pytest.fixture
def mock(monkeypatch):
    monkeypatch.setattr(endpoint, "_FIRST_PAUSE", 0.002)
    monkeypatch.delenv("ICL_API_KEY", raising=False)
    server = Mock()
    yield server
    server.stop()
