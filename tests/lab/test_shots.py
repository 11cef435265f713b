import json

import pytest

import promptflow_icl as icl
from tests.helpers import WordEmbedder, films, pairs


def test_each_condition_has_its_curve(pets, copier):
    result = icl.lab.shots(**pets, lm=copier, k=12, embedder=WordEmbedder())
    scores = {(row["condition"], row["k"]): row["score"] for row in result.rows}
    assert (scores["random", 0], scores["random", 12]) == (50, 100)
    assert scores["knn", 1] == scores["vote", 1] == 100 > scores["random", 1]
    assert result.rows[-1]["repeats"] == [100] * 4
    assert "k=12, random demonstrations change the score by +50" in result.finding
    assert {prompt.count("Text:") for prompt in copier.prompts} == {1, 2, 13}


def test_the_description_and_the_list_of_labels_go_together(pets, copier):
    icl.lab.shots(**pets, lm=copier, k=0, conditions="no-description", limit=1)
    assert len(copier.prompts[-1].splitlines()) == 2


def test_each_example_gets_its_own_seeded_draw(pets, copier):
    def draws(seed):
        copier.requests.clear()
        icl.lab.shots(**pets, lm=copier, k=3, conditions="random", seed=seed)
        return {p.rpartition("Text:")[0] for p in copier.prompts if p.count("Text:") == 4}

    assert len(draws(0)) == 6
    assert draws(0) == draws(0) != draws(1)


def test_the_vote_calls_no_model_beyond_the_check(pets, copier):
    icl.lab.shots(**pets, lm=copier, k=3, conditions="vote", embedder=WordEmbedder())
    assert copier.requests == []


def test_open_questions_get_beams_and_passages():
    lm = icl.testing.FakeLM(lambda prompt: "Ridley Scott" if "Ridley" in prompt else "Nobody")
    asked = [icl.Example({"question": "Who directed Alien?"}, ["Scott", "Ridley Scott"])]
    rows = icl.lab.shots(asked, pairs("a", "b"), lm=lm, k=0, index=films()).rows
    assert {r["condition"]: r["score"] for r in rows} == {
        "random": 0,
        "no-description": 0,
        "retrieval": 100,
    }
    assert {request.beams for request in lm.requests} == {4}


def test_a_rerun_resumes_and_extends_for_each_model(pets, copier, tmp_path):
    other = icl.testing.FakeLM("dog")
    other.info = type(other.info)("other", "chat")
    options = {"lm": [copier, other], "k": 1, "conditions": "random", "out": tmp_path}
    icl.lab.shots(**pets, **options, limit=4)
    copier.requests.clear()
    result = icl.lab.shots(**pets, **options)
    assert len(copier.requests) == 1 + 2 * 2
    assert [row["model"] for row in result.rows] == ["fake", "fake", "other", "other"]
    assert json.loads((tmp_path / "rows.json").read_text())["rows"] == result.rows
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_k_is_never_lowered(pets, copier):
    with pytest.raises(icl.DataError, match=r"k=25 needs 25 training examples, and .* has 24"):
        icl.lab.shots(**pets, lm=copier, k=25)
    small = icl.testing.FakeLM("cat", mode="completion", context=60)
    with pytest.raises(icl.ContextOverflow, match=r"With k=20, .* only 6 demonstrations fit"):
        icl.lab.shots(**pets, lm=small, k=20, conditions="random")
    assert len(small.requests) == 1


def test_a_model_that_cannot_score_is_refused_at_its_first_request(pets):
    lm = icl.testing.FakeLM(icl.LMError("no logprobs here"))
    with pytest.raises(icl.LMError, match="no logprobs here"):
        icl.lab.shots(**pets, lm=lm, conditions="random")
    assert len(lm.requests) == 1


@pytest.mark.parametrize(("name", "message"), [("retrieval", "needs an index"), ("kn", "'knn'")])
def test_a_condition_that_cannot_run_is_an_error(pets, copier, name, message):
    with pytest.raises(icl.DefinitionError, match=message):
        icl.lab.shots(**pets, lm=copier, conditions=name)


def test_a_folder_with_other_files_is_left_alone(pets, copier, tmp_path):
    (tmp_path / "plot.png").write_text("mine")
    with pytest.raises(icl.DataError, match="other files"):
        icl.lab.shots(**pets, lm=copier, conditions="random", out=tmp_path)
    assert (tmp_path / "plot.png").read_text() == "mine"
