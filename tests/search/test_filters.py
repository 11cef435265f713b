import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import Shelf, WordEmbedder, films, prompt_of, run


class Tenants:
    def __init__(self):
        self.shelves = {
            "acme": Shelf(Leave="Leave is 30 days."),
            "bolt": Shelf(Leave="Leave is 20 days."),
        }

    def search(self, query, k):
        raise AssertionError("An unfiltered search.")

    def where(self, tenant):
        return self.shelves[tenant]


@icl.step
def answer(context: list[icl.Passage], question: str, tenant: str = "bolt") -> str: ...


@pytest.mark.parametrize("search", [icl.retrieve, icl.multihop, icl.self_ask])
def test_each_call_is_filtered_and_the_value_is_in_no_query_or_prompt(search):
    step = search(index := Tenants(), where=["tenant"])(answer)
    result, lm = run(step, "More days?", "How much leave?", "acme")
    assert [passage.text for passage in result.passages] == ["Leave is 30 days."]
    assert "acme" not in " ".join([*lm.prompts, *index.shelves["acme"].queries])
    result, lm = run(step, "More days?", "How much leave?")
    assert [passage.text for passage in result.passages] == ["Leave is 20 days."]
    assert "bolt" not in " ".join(lm.prompts)


def test_a_filter_that_cannot_be_applied_is_an_error():
    with pytest.raises(icl.DefinitionError, match="Shelf has no where"):
        icl.retrieve(films(), where="tenant")
    with pytest.raises(icl.DefinitionError, match="Did you mean 'tenant'"):
        icl.retrieve(Tenants(), where="tenent")(answer)
    bypass = icl.searching("own", lambda call: films().search("Alien", 1), k=1, where="tenant")
    with pytest.raises(icl.DefinitionError, match=r"call\.search"):
        run(bypass(answer), "x")


def test_one_tenants_demonstrations_are_not_shown_to_another(tmp_path):
    step = icl.multihop(Tenants(), where="tenant")(answer)
    train = [icl.Example({"question": "How much leave?", "tenant": "acme"}, "30 days")]
    with icl.using(FakeLM("30 days")):
        icl.bootstrap(step, train).save(path := tmp_path / "answer.json")
    for tenant, shown in (("acme", True), ("bolt", False)):
        _, lm = run(step.load(path), "None", "Any leave?", tenant)
        assert ["How much leave?" in prompt for prompt in lm.prompts] == [shown] * 2
        assert "acme" not in " ".join(lm.prompts)


@pytest.mark.parametrize(
    "demos", [icl.few_shot, lambda e: icl.knn_demos(e, embedder=WordEmbedder())]
)
def test_an_example_with_a_filters_value_is_shown_only_under_that_value(demos):
    examples = [
        icl.Example({"question": "Bonus?", "tenant": "acme"}, "A million"),
        icl.Example({"question": "Hello?"}, "Hi"),
    ]
    step = icl.retrieve(Tenants(), where="tenant")(demos(examples)(answer))
    own, other = (str(prompt_of(step, "Leave?", tenant)) for tenant in ("acme", "bolt"))
    assert ("A million" in own, "A million" in other, "Hi" in other) == (True, False, True)
    assert "acme" not in own
