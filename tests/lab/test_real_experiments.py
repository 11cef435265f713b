import pytest

import promptflow_icl as icl

pytestmark = pytest.mark.slow
MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_task_vector_recovers_half_of_the_gain_and_resumes(tmp_path, monkeypatch):
    with icl.connect(MODEL) as lm:
        rows = icl.lab.task_vectors(lm=lm, tasks="antonym", limit=10, out=tmp_path).rows
        baseline, vector, regular = (row["score"] for row in rows)
        assert vector - baseline >= (regular - baseline) / 2 > 20
        monkeypatch.delattr(type(lm.residual_stream()), "run")
        assert icl.lab.task_vectors(lm=lm, tasks="antonym", limit=10, out=tmp_path).rows == rows


def test_vllm_and_the_embedded_engine_agree(vllm_url):
    def scores(spec):
        options = {"conditions": "gold", "templates": "minimal", "k": 2, "limit": 3}
        with icl.connect(spec) as lm:
            return [(r["score"], r["failed"]) for r in icl.lab.ablate(lm=lm, **options).rows]

    assert scores(vllm_url) == scores(MODEL)
