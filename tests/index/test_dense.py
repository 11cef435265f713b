import faiss
import numpy as np
import pytest

from promptflow_icl.index import dense
from promptflow_icl.index.arrays import top

COUNT = 6000


@pytest.fixture(scope="module")
def points():
    random = np.random.default_rng(0)
    points = random.normal(size=(50, 32))[np.arange(COUNT + 30) % 50]
    points += random.normal(size=points.shape)
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float16)


@pytest.fixture(params=["Flat", "IVF150,SQ8"])
def written(request, points, tmp_path, monkeypatch):
    """Where faiss-gpu has a GPU, this is built on it."""
    monkeypatch.setattr(dense, "EXACT_LIMIT", COUNT - (request.param != "Flat"))
    assert dense.write_dense(tmp_path / "dense", points[:COUNT], None) == request.param
    return tmp_path / "dense"


def nearest(index, query, k, allowed=None):
    positions, scores = index.search(query, k, allowed)
    return top(scores, positions, k)


def share_of_exact(index, points, allowed=None):
    shares = []
    for query in points[COUNT:].astype(np.float32):
        scores = points[:COUNT].astype(np.float32) @ query
        if allowed is not None:
            scores[~allowed] = -2
        hits = nearest(index, query, 10, allowed)
        assert [score for _, score in hits] == pytest.approx([scores[r] for r, _ in hits], abs=1e-5)
        shares.append(len({row for row, _ in hits} & set(np.argsort(-scores)[:10])) / 10)
    return np.mean(shares)


def test_search_finds_the_nearest_with_their_true_scores(written, points):
    assert share_of_exact(dense.Dense(written, points[:COUNT], None), points) >= 0.97


@pytest.mark.parametrize("few_rows", [0, 4096])
def test_a_selective_filter_gets_its_exact_best(written, points, few_rows, monkeypatch):
    monkeypatch.setattr(dense, "_FEW_ROWS", few_rows)
    # One cluster, which is far from most queries.
    allowed = np.arange(COUNT) % 50 == 49
    assert share_of_exact(dense.Dense(written, points[:COUNT], None), points, allowed) == 1


def test_a_broad_filter_gives_no_row_outside_it(written, points):
    allowed = np.arange(COUNT) % 7 != 0
    assert share_of_exact(dense.Dense(written, points[:COUNT], None), points, allowed) >= 0.97


def test_k_past_the_probed_lists_gives_every_row(written, points):
    hits = nearest(dense.Dense(written, points[:COUNT], None), points[0], 2 * COUNT)
    assert sorted(row for row, _ in hits) == list(range(COUNT))


@pytest.mark.gpu
@pytest.mark.skipif(not faiss.get_num_gpus(), reason="needs faiss-gpu and a GPU")
@pytest.mark.parametrize("written", ["IVF150,SQ8"], indirect=True)
def test_the_gpu_searches_and_its_index_opens_on_the_cpu(written, points):
    on_gpu = dense.Dense(written, points[:COUNT], "cuda")
    assert on_gpu.gpu.submit((points[:1].astype(np.float32), 1)).result().tolist() == [0]
    assert share_of_exact(on_gpu, points) >= 0.97
    on_cpu = dense.Dense(written, points[:COUNT], "cpu")
    assert on_cpu.gpu is None
    assert share_of_exact(on_cpu, points) >= 0.97


@pytest.mark.parametrize("written", ["IVF150,SQ8"], indirect=True)
def test_a_gpu_without_room_leaves_the_search_to_the_cpu(written, points, monkeypatch):
    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(dense, "_to_gpu", lambda *args: None)
    index = dense.Dense(written, points[:COUNT], None)
    assert index.gpu is not None
    assert share_of_exact(index, points) >= 0.97
