import os
import subprocess
import sys

import numpy as np
import pytest

from promptflow_icl.index.embedders import DEFAULT_EMBEDDER, load_embedder
from promptflow_icl.index.onnx_bert import load_int8
from promptflow_icl.index.rerank import DEFAULT_RERANKER, Reranker

TEXTS = [
    "Alien was directed by Ridley Scott.",
    "Rice is a cereal that grows in flooded fields in much of Asia. " * 9,
    "São Paulo, 北京 and HTTP/2",
]


def test_other_models_a_gpu_and_an_asked_precision_are_left_to_torch(monkeypatch):
    assert load_int8("embedder", "intfloat/e5-small-v2", "cpu") is None
    assert load_int8("reranker", DEFAULT_EMBEDDER, "cpu") is None
    assert load_int8("embedder", DEFAULT_EMBEDDER, "cuda") is None
    monkeypatch.setenv("ICL_PRECISION", "float32")
    assert load_int8("embedder", DEFAULT_EMBEDDER, "cpu") is None


def test_a_runtime_that_other_code_started_with_telemetry_is_not_used():
    code = """
import os, sys
from promptflow_icl.index.embedders import DEFAULT_EMBEDDER, load_int8
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
sys.modules["onnxruntime"] = object()
print(load_int8("embedder", DEFAULT_EMBEDDER, "cpu"))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None\n"


@pytest.mark.slow
def test_vectors_and_scores_are_close_to_those_of_sentence_transformers():
    from sentence_transformers import CrossEncoder, SentenceTransformer

    plain = SentenceTransformer(DEFAULT_EMBEDDER, device="cpu").encode(TEXTS)
    embedder = load_embedder(device="cpu")
    # Exact queries keep an index of float32 vectors searchable.
    assert embedder.embed_queries(TEXTS) == pytest.approx(plain, abs=1e-4)
    assert (embedder.embed_passages(TEXTS) * plain).sum(axis=1).min() > 0.98

    pairs = [("Who directed Alien?", text) for text in [*TEXTS, "word " * 600]]
    model = CrossEncoder(DEFAULT_RERANKER, device="cpu")
    logits = model.predict(pairs, activation_fn=lambda logits: logits)
    assert Reranker(device="cpu").score(pairs) == pytest.approx(logits.tolist(), abs=0.4)


@pytest.mark.slow
def test_a_vector_does_not_depend_on_its_batch(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    embed = load_embedder(device="cpu").embed_passages
    assert np.array_equal(embed(TEXTS), np.vstack([embed([text]) for text in TEXTS]))


@pytest.mark.slow
def test_it_needs_no_torch_starts_no_telemetry_and_leaves_the_environment_alone(tmp_path):
    from huggingface_hub.constants import HF_HUB_CACHE

    load_embedder(device="cpu").embed_queries(["Fetch the model."])
    code = """
import os, sys
from promptflow_icl.index.embedders import load_embedder
before = dict(os.environ)
load_embedder(device="cpu").embed_passages(["Tea"])
print("onnxruntime" in sys.modules, "torch" in sys.modules, os.environ == before)
"""
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "HF_HUB_CACHE": HF_HUB_CACHE}
    environment = {name: value for name, value in os.environ.items() if "ORT_" not in name} | home
    out = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert out.split() == ["True", "False", "True"]
    # With telemetry on, the runtime stores an id of the machine there.
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
