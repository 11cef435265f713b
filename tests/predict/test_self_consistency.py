import itertools
from typing import Literal

import pytest
from pydantic import BaseModel

import promptflow_icl as icl
from promptflow_icl.predict.self_consistency import more_needed
from tests.helpers import answer, ask, films, returning, run


@pytest.mark.parametrize(
    ("samples", "winner"),
    [
        (["A", "A", "A", "B"], "A"),
        (["-5", "5", "5", "5"], "5"),
        (["-5", "-5", "5"], "-5"),
        (["1.5", "15", "15"], "15"),
        (["C++", "C", "C"], "C"),
        (["**Paris**", "Paris", "Lyon"], "Paris"),
        (["Paris", "paris.", "Lyon"], "Paris"),
    ],
)
def test_the_winner_does_not_depend_on_order(samples, winner):
    for order in itertools.permutations(samples):
        assert run(icl.self_consistency(len(samples))(ask), order)[0].value == winner


def test_unreadable_samples_do_not_vote():
    samples = ["7", "many", icl.Completion("1", cut=True), "7.0", "1"]
    result, lm = run(icl.self_consistency(5)(returning(int)), samples)
    assert (result.value, result.votes, len(lm.requests)) == (7, {7: 2, 1: 1}, 1)


def test_lists_are_voted_on_whole():
    result, _ = run(icl.self_consistency(3)(returning(list[str])), ['["b"]', "- a", '["a"]'])
    assert (result.value, result.votes) == (["a"], {'["a"]': 2, '["b"]': 1})


def test_votes_are_one_request_and_the_rationale_is_the_winners():
    samples = ["Guess. Answer: Lyon", "Seine. Answer: Paris", "Louvre. Answer: Paris"]
    result, lm = run(icl.chain_of_thought()(icl.self_consistency(3)(ask)), samples)
    assert [(request.n, request.temperature) for request in lm.requests] == [(3, 0.7)]
    assert (result.value, result.rationale) == ("Paris", "Seine.")


def test_a_vote_over_a_pipeline_reaches_every_inner_call():
    step = icl.self_consistency(4, temperature=0.9)(icl.multihop(films())(answer))
    result, lm = run(step, {"Search query:": "Ridley Scott", "Answer:": "Shields"}, "Alien?")
    assert result.votes == {"Shields": 4}
    assert [(request.n, request.temperature) for request in lm.requests] == [(1, 0.9)] * 8
    seeds = sorted({request.seed for request in lm.requests})
    assert len(seeds) == 4
    assert min(b - a for a, b in itertools.pairwise(seeds)) > 1024
    assert sum(trace.name.endswith("hop2") for trace in result.trace.walk(kept=True)) == 1


def test_a_vote_that_nobody_can_read_is_an_error():
    for step in (returning(int), icl.program(lambda question: returning(int)(question))):
        with pytest.raises(icl.ParseError):
            run(icl.self_consistency(3, adaptive=True)(step), "many")


@pytest.mark.parametrize(("first", "second"), [(4, 0), (6, 1), (8, 2), (9, 3), (11, 4)])
def test_adaptive_voting_stops_where_the_paper_does(first, second):
    assert more_needed([first, second], 40) == 0
    assert more_needed([first - 1, second], 40) == 1


def test_adaptive_voting_draws_fresh_samples_until_the_leader_is_clear():
    result, lm = run(icl.self_consistency(20, adaptive=True)(ask), ["A", "B", *"A" * 18])
    assert result.votes == {"A": 6, "B": 1}
    assert [request.n for request in lm.requests] == [4, 3]
    assert lm.requests[0].seed != lm.requests[1].seed


def test_records_that_differ_in_free_text_are_decided_by_their_other_fields():
    class Reasoned(BaseModel):
        why: str
        city: str

    samples = ["a\nCity: Lyon", "b\nCity: Paris", "c\nCity: paris"]
    assert run(icl.self_consistency(3)(returning(Reasoned)), samples)[0].value.city == "Paris"


def test_lists_of_labels_agree_in_any_order_and_other_lists_do_not():
    replies = ['["feature"]'] * 2 + ['["bug", "billing"]'] * 2 + ['["billing", "bug"]'] * 2
    labels = returning(list[Literal["bug", "billing", "feature"]])
    assert sorted(run(icl.self_consistency(6)(labels), replies)[0].value) == ["billing", "bug"]
    assert run(icl.self_consistency(6)(returning(list[str])), replies)[0].value == ["feature"]


@pytest.mark.parametrize(
    ("source", "replies", "votes"),
    [
        ("", ["Mann", "Mann", "Ridley Scott", "Sir Ridley Scott", "It is Ridley Scott."], [3, 2]),
        ("Sir Ridley Scott made it.", ["Scott", "Ridley Scott", "Mann"], [2, 1]),
        ("He left York for New York.", ["York", "New York", "New York"], [2, 1]),
        ("", ["guilty", "not guilty", "not guilty"], [2, 1]),
        ("Was he guilty?", ["guilty", "not guilty", "not guilty"], [2, 1]),
        ("He was not guilty.", ["guilty", "not guilty", "not guilty"], [2, 1]),
        ("", ["a mammal", "It isn't a mammal", "It is not a mammal"], [1, 1, 1]),
        ("Apollo 11 landed.", ["Apollo", "Apollo 11", "Apollo 11"], [2, 1]),
        ("Ada King wrote it.", ["Ada King", "Ada King or her tutor"], [1, 1]),
        ("It cost 5 million.", ["5", "5 million", "5 million"], [2, 1]),
        ("Tony Scott made it.", ["Ridley Scott", "Ridley Scott", "Tony Scott", "Scott"], [2, 2]),
        ("Tony Scott made it.", ["Ridley Scott", "Scott", "It is Scott"], [2, 1]),
        ("", ["van Gogh", "Theo van Gogh", "Vincent van Gogh"], [1, 1, 1]),
        ("It came out in 1979.", ["1979", "In 1979.", "It was in 1979", "1980", "1980"], [3, 2]),
        ("", ["5", "over 5", "5 in", "minus 5"], [1, 1, 1, 1]),
        ("", ["Ada King", "Alan Kay", "Ada King and Alan Kay"], [1, 1, 1]),
    ],
)
def test_answers_that_mean_one_span_vote_together(source, replies, votes):
    step = icl.self_consistency(len(replies))(answer)
    result, _ = run(step, replies, [icl.Passage(text=source)], "Which?")
    assert list(result.votes.values()) == votes
