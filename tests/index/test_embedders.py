import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from promptflow_icl.errors import DataError, DefinitionError, LMError, LMUnavailable
from promptflow_icl.index.embedders import DEFAULT_EMBEDDER, load_embedder
from promptflow_icl.index.index import Index
from promptflow_icl.lm.connect import connect
from promptflow_icl.testing import FakeLM
from promptflow_icl.types import Passage
from tests.helpers import WordEmbedder
from tests.index.helpers import build, edition


@pytest.fixture
def server():
    """Serves WordEmbedder under an E5 model's name."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            self.reply({"data": [{"id": "intfloat/e5-small-v2", "max_model_len": 64}]})

        def do_POST(self):
            served.requests += 1
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if self.path == "/tokenize":
                return self.reply({"count": len(body["prompt"].split()), "tokens": []})
            served.texts += body["input"]
            vectors = WordEmbedder(served.salt).embed_queries(body["input"]).tolist()
            return self.reply({"data": [{"embedding": vector} for vector in vectors]})

        def reply(self, value):
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.requests, served.texts, served.salt = 0, [], ""
        served.url = f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def test_a_server_embeds_with_the_prefixes_of_e5(server, tmp_path):
    index = build(edition("old", 5), tmp_path, server.url)
    assert index.search("item3", 1)[0].id == "old3"
    assert {"passage: old item3 of 5", "query: item3"} <= set(server.texts)
    assert index.info.prefixes == {"query": "query: ", "passage": "passage: "}
    assert index.recipe.embedder == f"{server.url}#intfloat/e5-small-v2"


def test_a_server_gets_a_long_passage_in_windows(server, tmp_path):
    words = [f"w{n}" for n in range(200)]
    index = build([Passage(text=" ".join(words))], tmp_path, server.url)
    windows = [text.split() for text in server.texts if text.startswith("passage:")]
    assert len(index) == 1
    assert max(map(len, windows)) <= 64
    assert [word for window in windows for word in window[1:]] == words


def test_nothing_goes_to_a_server_that_only_the_manifest_names(server, tmp_path):
    build(edition("old", 5), tmp_path, server.url)
    before, manifest = server.requests, tmp_path / "icl-index.json"
    for kind in ("server", "model"):
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"embedder_kind": kind}))
        index = Index.open(tmp_path)
        with pytest.raises(DataError, match="name it yourself"):
            index.search("private")
        with pytest.raises(DataError, match="name it yourself"):
            index.update(edition("private"))
    assert server.requests == before
    assert Index.open(tmp_path, embedder=server.url).search("item3", 1)[0].id == "old3"


def test_a_server_that_now_has_other_weights_is_noticed(server, tmp_path):
    build(edition("old", 5), tmp_path, server.url)
    server.salt = "other"
    with pytest.raises(DataError, match="does not give the vectors"):
        Index.open(tmp_path, embedder=server.url).search("item3")


def test_no_key_or_password_is_saved(server, tmp_path, monkeypatch):
    monkeypatch.setenv("ICL_API_KEY", "hunter2")
    build(edition("old", 5), tmp_path / "a", server.url)
    build(edition("old", 5), tmp_path / "b", server.url.replace("//", "//me:hunter2@"))
    assert not any(b"hunter2" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_what_is_no_embedder_is_refused():
    with pytest.raises(DefinitionError, match="not int"):
        load_embedder(3)
    broken = WordEmbedder()
    broken.embed_passages = lambda texts: np.full((len(texts), 4), np.nan)
    with pytest.raises(LMError, match="one finite vector"):
        load_embedder(broken).embed_passages(["a"])


def test_a_model_is_shared():
    assert load_embedder() is load_embedder()
    assert load_embedder() is not load_embedder(device="cpu")


@pytest.mark.slow
def test_the_default_model_finds_by_meaning_from_many_threads(tmp_path):
    passages = [Passage(id="cat", text="Kittens purr."), Passage(id="car", text="Sedans use fuel.")]
    index = Index.build(passages, tmp_path)
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda query: index.search(query, 1)[0].id, ["feline", "automobile"] * 4)
    assert list(found) == ["cat", "car"] * 4
    assert (index.info.dimension, index.info.chunk_tokens) == (384, 254)


@pytest.mark.slow
def test_a_long_text_gets_the_weighted_mean_of_its_windows():
    embedder, head, tail = load_embedder(), " ".join(["cat"] * 254), " ".join(["car"] * 127)
    whole, first, second = embedder.embed_passages([f"{head} {tail}", head, tail])
    mean = 2 * first + second
    assert whole @ mean / np.linalg.norm(mean) > 0.999 > whole @ first


@pytest.mark.slow
def test_a_model_folder_brings_its_prompts_and_runs_no_code(tmp_path):
    from sentence_transformers import SentenceTransformer

    SentenceTransformer(DEFAULT_EMBEDDER).save(str(tmp_path / "own"), create_model_card=False)
    config = tmp_path / "own/config_sentence_transformers.json"
    prompts = {"query": "ask: ", "document": "tell me: "}
    config.write_text(json.dumps(json.loads(config.read_text()) | {"prompts": prompts}))
    own = load_embedder(str(tmp_path / "own"))
    assert (own.prefixes, own.max_tokens) == ({"query": "ask: ", "passage": "tell me: "}, 251)
    assert own.embed_queries(["why"])[0] @ load_embedder().embed_queries(["ask: why"])[0] > 0.999

    (tmp_path / "own/custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    module = {"idx": 0, "name": "0", "path": "", "type": "custom.Module"}
    (tmp_path / "own/modules.json").write_text(json.dumps([module]))
    with pytest.raises(LMUnavailable, match="Cannot load the embedder"):
        load_embedder(str(tmp_path / "own"), "cpu").embed_queries(["why"])
    assert not (tmp_path / "ran").exists()


@pytest.mark.gpu
def test_a_gpu_gives_the_vectors_of_the_cpu():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")
    on_gpu, on_cpu = (load_embedder(device=d).embed_queries(["why"])[0] for d in ("cuda", "cpu"))
    assert load_embedder(device="cuda")._loaded.device.type == "cuda"
    assert on_gpu @ on_cpu > 0.995


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("vllm"), reason="vllm is not on PATH")
def test_real_vllm_embeds_an_index(tmp_path):
    # vLLM's stand-in for CPUs cannot run an encoder, so a small decoder embeds.
    model = "HuggingFaceTB/SmolLM2-135M-Instruct --runner pooling --convert embed"
    long = Passage(text="Sedans use fuel. " * 40)
    (tmp_path / "cars.txt").write_text(f"{long}\n\nKittens purr.")
    with connect(f"vllm:{model} --max-model-len 128") as server:
        url = server._endpoint.url
        build(tmp_path / "cars.txt", tmp_path / "files", url)
        (found,) = Index.open(tmp_path / "files", embedder=url).search("kittens", 1)
        assert "Kittens" in found.text
        corpus = build([Passage(text="Kittens purr."), long], tmp_path / "memory", url).corpus()
        assert corpus.dense(corpus.embed_query(long.text), 1) == [(1, pytest.approx(1, abs=0.01))]


@pytest.mark.slow
def test_an_index_that_a_server_embedded_can_be_asked(server, command, monkeypatch):
    monkeypatch.setattr("promptflow_icl.cli.assistant.open_lm", lambda *_: (FakeLM("no"), True))
    build([Passage(text="Green tea is steeped for three minutes.")], "index", server.url)
    ask = command("ask", "index", "Is green tea steeped?")
    assert ask("") == 1 and "--embedder" in ask.err
    assert ask(f"--embedder {server.url}") == 0 and "three minutes" in ask.out
