import pytest

import promptflow_icl as icl
from tests.helpers import Shelf, answer, films, run

QUESTION = "Where did the Alien director live?"


def titles(result):
    return [passage.title for passage in result.passages]


def test_retrieve_fills_the_context_from_the_question():
    result, lm = run(icl.retrieve(shelf := films(), k=1)(answer), "x", QUESTION)
    assert (titles(result), shelf.queries) == (["Alien"], [QUESTION])
    assert "Alien: Alien was made by" in lm.prompts[0]
    assert "Heat" not in lm.prompts[0]


def test_a_search_that_finds_nothing_still_answers():
    assert run(icl.multihop(Shelf())(answer), ["a query", "x"], QUESTION)[0].value == "x"


def test_each_hop_reads_what_was_found_and_adds_to_it():
    replies = ["Ridley Scott grew up", "Tyneside", "Tyneside"]
    result, lm = run(icl.multihop(films(), hops=3, k=4)(answer), replies, QUESTION)
    assert titles(result) == ["Alien", "Heat", "Scott", "Shields"]
    assert "grew up in South Shields" not in lm.prompts[0]
    assert "grew up in South Shields" in lm.prompts[1]


@pytest.mark.parametrize("written", ["None", "none.", QUESTION.lower()])
def test_a_search_ends_early_when_nothing_new_is_asked(written):
    for search in (icl.multihop, icl.self_ask):
        _, lm = run(search(shelf := films(), 4)(answer), [written, "x"], QUESTION)
        assert (shelf.queries, len(lm.requests)) == ([QUESTION], 2)


@pytest.mark.parametrize("written", [["Chicago"], ["", ""]])
def test_a_bad_query_does_not_displace_the_questions_best_passages(written):
    result, _ = run(icl.multihop(films(), k=2)(answer), [*written, "x"], QUESTION)
    assert titles(result) == ["Alien", "Heat"]


def test_sampled_queries_are_one_request_and_are_fused():
    replies = ["Chicago", "Tyneside", "Tyneside", "x"]
    result, lm = run(icl.multihop(films(), k=3, queries=3)(answer), replies, QUESTION)
    assert [request.n for request in lm.requests] == [3, 1]
    assert titles(result) == ["Alien", "Heat", "Shields"]


def test_multihop_uses_chains_where_the_index_has_them():
    class Chained(Shelf):
        def search_chains(self, question, k):
            return self.passages[::-1][:k]

    shelf = Chained(A="alien", B="other")
    assert titles(run(icl.multihop(shelf, queries=0)(answer), ["x"], "alien")[0]) == ["B", "A"]
    shelf.passages = [icl.Passage(title=str(p), text="x", score=p) for p in (0, 0.2, 0.01, 0.9)]
    likely = icl.multihop(shelf, queries=0, min_score=0.1)(answer)
    assert titles(run(likely, ["x"], "alien")[0]) == ["0.9", "0.01", "0.2"]
    shelf = Chained(A="alien", B="other")
    unchained = icl.multihop(shelf, queries=0, chains=False)(answer)
    assert titles(run(unchained, ["x"], "alien")[0]) == ["A"]


@pytest.mark.parametrize("search", [icl.multihop, icl.self_ask])
def test_the_query_step_can_be_replaced(search):
    @icl.program
    def last_words(passages: list[icl.Passage], asked: str) -> str:
        assert asked == QUESTION
        return " ".join(passages[0].text.split()[-2:])

    assert "Scott" in titles(run(search(films(), query=last_words)(answer), "x", QUESTION)[0])


def test_self_ask_answers_its_follow_ups_and_shows_them_to_the_step():
    replies = [
        "Who made Alien?",
        "Ridley Scott",
        "Where Ridley Scott grew up?",
        "Shields",
        "None",
        "x",
    ]
    result, lm = run(icl.self_ask(films(), k=3)(answer), replies, QUESTION)
    assert "Known so far: Who made Alien? Ridley Scott.\n" in lm.prompts[2]
    assert (
        "Follow-ups: Who made Alien? Ridley Scott. Where Ridley Scott grew up? Shields."
        in lm.prompts[-1]
    )
    assert titles(result) == ["Alien", "Heat", "Scott"]


def test_self_ask_looks_up_a_name_that_only_an_answer_brings():
    replies = ["Who made Heat?", "Michael Mann made Heat.", "None", "x"]
    result, _ = run(icl.self_ask(shelf := films(), k=3)(answer), replies, "Heat or Alien?")
    assert shelf.queries == ["Heat or Alien?", "Who made Heat?", "Michael Mann"]
    assert titles(result) == ["Alien", "Heat", "Mann"]


def test_self_ask_looks_up_such_a_name_in_a_script_without_spaces():
    shelf = Shelf(异形="异形由斯科特执导。")
    run(icl.self_ask(shelf)(answer), ["异形 导演", "斯科特", "None", "x"], "异形的导演住在哪里")
    assert shelf.queries[1:] == ["异形 导演", "斯科特"]


@pytest.mark.parametrize("said", ["No.", "Tyneside", "The context does not say."])
def test_an_answer_with_nothing_new_from_the_passages_is_not_searched_for(said):
    run(icl.self_ask(shelf := films())(answer), ["Tyneside?", said, "None", "x"], QUESTION)
    assert shelf.queries == [QUESTION, "Tyneside?"]


def test_an_answer_does_not_displace_the_passage_that_its_follow_up_found():
    replies = ["Tyneside", "South Shields", "None", "x"]
    result, _ = run(icl.self_ask(films(), k=4)(answer), replies, "Which director?")
    assert titles(result) == ["Alien", "Heat", "Shields", "Scott"]


def test_a_follow_up_may_ask_about_the_last_answer():
    replies = ["Alien", "Ridley Scott", "Ridley Scott", "South Shields", "None", "x"]
    _, lm = run(icl.self_ask(films())(answer), replies, QUESTION)
    assert "Follow-ups: Alien Ridley Scott. Ridley Scott South Shields." in lm.prompts[-1]


def test_a_reasoned_hop_searches_for_its_sentence_too():
    replies = ["Alien is by Ridley Scott.\nSearch query: Tyneside", "x"]
    result, _ = run(icl.multihop(shelf := films(), k=4, reason=True)(answer), replies, QUESTION)
    assert shelf.queries == [QUESTION, "Tyneside", "Alien is by Ridley Scott."]
    assert titles(result)[:3] == ["Alien", "Heat", "Shields"]


def test_the_last_sentence_of_reasoning_is_searched_for_though_no_query_follows():
    replies = ["Ridley Scott grew up.\nSearch query: None", "x"]
    step = icl.multihop(shelf := films(), hops=4, reason=True)(answer)
    result, lm = run(step, replies, QUESTION)
    assert (shelf.queries, len(lm.requests)) == ([QUESTION, "Ridley Scott grew up."], 2)
    assert "Scott" in titles(result)


class Scripted:
    """Each query's passages, by the letters of their titles. The first scores 1 and the rest 0."""

    def __init__(self, **found):
        self.found = found

    def search(self, query, k):
        first, *rest = self.found[query]
        return [icl.Passage(title=t, text="x", score=float(t == first)) for t in (first, *rest)]


def test_a_hop_loses_no_place_by_finding_the_best_passages_again():
    step = icl.multihop(Scripted(question="ABCDE", hop="ABXY"), k=5)(answer)
    assert titles(run(step, ["hop", "x"], "question")[0]) == list("ABXYC")


def test_a_passage_that_one_query_is_sure_of_passes_min_score():
    step = icl.multihop(Scripted(question="ABCDE", hop="D"), min_score=0.5)(answer)
    assert titles(run(step, ["hop", "x"], "question")[0]) == list("ABD")


def test_a_models_query_starts_chains_of_its_own():
    class Chained(Shelf):
        def search_chains(self, question, k):
            return [icl.Passage(title=f"Chain of {question}", text="x")]

    result, _ = run(icl.multihop(Chained())(answer), ["Scott", "x"], "Alien")
    assert titles(result) == ["Chain of Alien", "Chain of Scott"]


@pytest.mark.parametrize(
    ("picks", "kept"),
    [(["[3, 1, 99]"], ["Alien", "Shields"]), (["No idea.", "None."], ["Alien", "Heat"])],
)
def test_the_passages_that_the_model_picks_come_first(picks, kept):
    step = icl.multihop(films(), k=2, pick=True)(answer)
    assert titles(run(step, ["Tyneside", *picks, "x"], QUESTION)[0]) == kept
