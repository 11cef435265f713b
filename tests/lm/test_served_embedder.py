import numpy as np
import pytest

from promptflow_icl.errors import LMError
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


def test_tokens_are_counted_by_the_server_or_else_bounded_by_bytes(mock):
    assert ServerEmbedder(mock.url).count_tokens("東京") == 42
    del mock.routes["/tokenize"]
    assert ServerEmbedder(mock.url).count_tokens("東京") == 6 + 3
