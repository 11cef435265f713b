"""Embedders and rerankers from folders that someone else made, and with no network."""

import json
import socket
import subprocess
import sys

import pytest

from promptflow_icl.errors import LMUnavailable
from promptflow_icl.index.embedders import load_embedder
from promptflow_icl.index.rerank import Reranker

pytestmark = pytest.mark.slow

USES = {
    "embedder": lambda folder: load_embedder(str(folder)).embed_queries(["a b"])[0].tolist(),
    "reranker": lambda folder: Reranker(str(folder)).score([("a", "b c")]),
}


@pytest.fixture
def folder(tmp_path):
    """A tiny BERT that can embed and can rerank."""
    import transformers

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdef"]
    transformers.BertTokenizer({w: n for n, w in enumerate(words)}).save_pretrained(tmp_path / "m")
    shape = {"hidden_size": 12, "num_hidden_layers": 2, "intermediate_size": 8}
    config = transformers.BertConfig(
        vocab_size=len(words), num_labels=1, initializer_range=0.5, **shape
    )
    transformers.BertForSequenceClassification(config).save_pretrained(tmp_path / "m")
    return tmp_path / "m"


def edit(file, **changes):
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | changes))


def pickled(folder):
    import safetensors.torch
    import torch

    weights = safetensors.torch.load_file(folder / "model.safetensors")
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    edit(folder / "sentence_bert_config.json", model_args={"use_safetensors": False})


def with_own_code(folder):
    (folder / "own.py").write_text("raise SystemExit('The code ran.')")
    edit(folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"})


@pytest.mark.parametrize("role", USES)
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (pickled, "no file named model.safetensors"),
        (with_own_code, "custom code"),
        (lambda folder: [file.unlink() for file in folder.glob("tok*")], "tokenizer"),
        (lambda folder: (folder / "model.safetensors").write_text("x"), "header"),
        (lambda folder: edit(folder / "config.json", num_hidden_layers=3), "weights lack"),
    ],
)
def test_a_folder_that_cannot_be_used_says_why(folder, role, spoil, cause):
    spoil(folder)
    with pytest.raises(LMUnavailable, match=f"Cannot load the {role}.*{cause}"):
        USES[role](folder)


def test_a_pickled_layer_of_an_embedder_is_refused(folder, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.base.modules.dense import Dense

    model = SentenceTransformer(str(folder)).append(Dense(12, 4))
    for name in "safe", "pickled":
        model.save(str(tmp_path / name), create_model_card=False)
    model[2].save(str(tmp_path / "pickled/2_Dense"), safe_serialization=False)
    (tmp_path / "pickled/2_Dense/model.safetensors").unlink()
    assert len(USES["embedder"](tmp_path / "safe")) == 4
    with pytest.raises(LMUnavailable, match="pickled"):
        USES["embedder"](tmp_path / "pickled")


def test_a_model_with_no_scoring_head_is_no_reranker(folder):
    import transformers

    transformers.AutoModel.from_pretrained(folder).save_pretrained(folder)
    with pytest.raises(LMUnavailable, match="weights lack"):
        USES["reranker"](folder)


def test_the_reranker_gives_the_scores_of_sentence_transformers(folder, monkeypatch):
    from sentence_transformers import CrossEncoder

    monkeypatch.setenv("ICL_PRECISION", "float32")
    pairs = [("a b", "c " * length) for length in (9, 0, 3, 600, 5, 2)]
    expected = CrossEncoder(str(folder)).predict(pairs, activation_fn=lambda logits: logits)
    assert Reranker(str(folder)).score(pairs) == pytest.approx(expected.tolist(), abs=1e-4)


OFFLINE = """
import promptflow_icl as icl
from promptflow_icl.index.embedders import load_embedder
from promptflow_icl.index.rerank import Reranker

load_embedder().embed_queries(["word " * 600])
Reranker().score([("half a pair: \\ud83d", "word " * 600)])
print(icl.connect("hf:google/flan-t5-small").info.mode, flush=True)
input()
try:
    icl.connect("hf:nobody/absent").info
except icl.Error as error:
    print(error)
"""


@pytest.mark.timeout(300)
def test_cached_models_load_in_silence_without_the_hub_and_a_missing_one_is_named(monkeypatch):
    from promptflow_icl.lm.connect import connect

    load_embedder().embed_queries(["Fetch the models."])
    Reranker().score([("a", "b")])
    assert connect("hf:google/flan-t5-small").info
    with socket.create_server(("127.0.0.1", 0)) as hub:  # It never answers.
        hub.setblocking(False)
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.getsockname()[1]}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        with subprocess.Popen([sys.executable, "-c", OFFLINE], text=True, **pipes) as user:
            try:
                assert user.stdout.readline() == "seq2seq\n"
                with pytest.raises(BlockingIOError):
                    hub.accept()
                out, err = user.communicate("\n", timeout=120)
            finally:
                user.kill()
    assert "'nobody/absent': it is not on this machine, and the Hugging Face hub cannot" in out
    assert err == ""
