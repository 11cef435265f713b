import numpy as np
import pytest

import promptflow_icl as icl
from promptflow_icl.errors import DefinitionError, LMError
from promptflow_icl.index.served import ServerEmbedder


def test_vectors_are_batched_put_in_order_and_made_unit(mock):
    def embed(handler):
        rows = [{"index": n, "embedding": [int(t), 1]} for n, t in enumerate(handler.body["input"])]
        handler.send({"data": rows[::-1]})

    mock.routes["/v1/embeddings"] = embed
    embedder = ServerEmbedder(mock.url)
    vectors = embedder.embed_passages([str(number) for number in range(70)])
    assert (embedder.name, embedder.max_tokens) == (f"{mock.url}#tiny", 8192)
    np.testing.assert_allclose(vectors[:, 0] / vectors[:, 1], range(70), rtol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    assert len(mock.seen) == 1 + 3


@pytest.mark.parametrize(
    "data",
    [
        None,
        [{"embedding": [1]}],
        [{"embedding": [1]}, {"embedding": [None]}],
        [{"embedding": [1]}, {"embedding": [1, 2]}],
    ],
)
def test_a_reply_without_a_vector_for_each_text_is_an_error(mock, data):
    mock.routes["/v1/embeddings"] = lambda h: h.send({"data": data})
    with pytest.raises(LMError, match=r"one (finite )?vector for each text"):
        ServerEmbedder(mock.url).embed_passages(["a", "b"])


def test_tokens_are_counted_by_the_server_or_else_estimated(mock):
    text = "The cat sat on the mat, and then it slept."  # BERT makes 14 tokens of it.
    assert ServerEmbedder(mock.url).count_tokens(text) == 42
    mock.be_unfamiliar()
    assert ServerEmbedder(mock.url).count_tokens(text) == 15


@pytest.mark.parametrize(
    ("suffix", "built_with", "sent"),
    [
        ("#nomic-embed-text", None, ["search_query: a", "search_document: a"]),
        ("#intfloat/e5-small-v2", None, ["query: a", "passage: a"]),
        ("#all-minilm", None, ["a", "a"]),
        ("#mine?query_prefix=Q: &passage_prefix=P%0A", None, ["Q: a", "P\na"]),
        ("#nomic-embed-text?passage_prefix=", None, ["search_query: a", "a"]),
        ("#nomic-embed-text", {"query": "", "passage": ""}, ["a", "a"]),
    ],
)
def test_prefixes_come_from_the_spec_the_index_or_the_model(mock, suffix, built_with, sent):
    mock.routes["/v1/embeddings"] = lambda h: h.send({"data": [{"embedding": [1]}]})
    embedder = ServerEmbedder(mock.url + suffix, built_with)
    texts = []
    for embed in (embedder.embed_queries, embedder.embed_passages):
        embed(["a"])
        texts += mock.seen[-1].body["input"]
    assert texts == sent


def test_a_folder_that_vllm_serves_here_gives_its_own_prompts(mock, tmp_path):
    (tmp_path / "config_sentence_transformers.json").write_text('{"prompts": {"query": "Find: "}}')
    mock.cards[0]["root"] = str(tmp_path)
    assert ServerEmbedder(mock.url).prefixes == {"query": "Find: ", "passage": ""}


def test_a_misspelt_option_is_refused(mock):
    with pytest.raises(DefinitionError, match="query_prefix and passage_prefix"):
        ServerEmbedder(f"{mock.url}#tiny?query=Q")


def test_a_text_that_the_server_finds_too_long_is_embedded_in_halves(mock):
    def embed(h):
        if max(map(len, h.body["input"])) > 200:
            return h.refuse("the input length exceeds the context length")
        return h.send({"data": [{"embedding": ["x" in t, "y" in t]} for t in h.body["input"]]})

    mock.be_unfamiliar()
    mock.routes["/v1/embeddings"] = embed
    vectors = ServerEmbedder(mock.url).embed_passages(["x", "x" * 150 + "y" * 150])
    np.testing.assert_allclose(vectors, [[1, 0], [0.5**0.5] * 2], rtol=1e-5)


def test_an_index_keeps_the_prefixes_that_it_was_built_with(mock, tmp_path):
    def embed(h):
        sent.extend(h.body["input"])
        h.send({"data": [{"embedding": [":" in text, 1]} for text in h.body["input"]]})

    sent, url = [], f"{mock.url}#nomic-embed-text"
    mock.routes["/v1/embeddings"] = embed
    one, two, three = ([icl.Passage(text=text)] for text in ("one", "two", "three"))
    icl.Index.build(one, tmp_path, embedder=f"{url}?query_prefix=&passage_prefix=", reranker=None)
    index = icl.Index.open(tmp_path, embedder=url)
    assert [passage.text for passage in index.search("first")] == ["one"]
    assert index.update(one + two).embedded == 1
    assert icl.Index.build(one + two + three, tmp_path, embedder=url).report.embedded == 1
    assert [text for text in sent if "?" not in text] == ["one", "first", "two", "three"]
