import pytest

import promptflow_icl as icl
from promptflow_icl.testing import FakeLM
from tests.helpers import pairs, run

FILLER = " word" * 48
CONTEXT = [icl.Passage(text=f"P{rank}{FILLER}") for rank in (1, 2, 3)]


@icl.few_shot(pairs(*(f"D{number}{FILLER[:115]}" for number in (1, 2, 3))))
@icl.step(max_tokens=20)
def read(context: list[icl.Passage], question: str) -> str: ...


@pytest.mark.parametrize(
    ("context", "kept"),
    [
        (400, "D1 D2 D3 P1 P2 P3"),
        (280, "D2 D3 P1 P2 P3"),
        (180, "P1 P2 P3"),
        (130, "P1 P2"),
        (30, ""),
    ],
)
def test_a_long_prompt_loses_far_demonstrations_and_then_low_passages(context, kept):
    result, lm = run(read, "x", CONTEXT, "Where?", mode="completion", context=context)
    prompt = lm.prompts[0]
    assert [n for n in ("D1", "D2", "D3", "P1", "P2", "P3") if n in prompt] == kept.split()
    assert "Where?" in prompt
    assert len(prompt.split()) + lm.requests[0].max_tokens <= context
    exchange = result.trace.exchanges[0]
    assert (exchange.demos, len(exchange.dropped)) == (kept.count("D"), 6 - len(kept.split()))


def test_a_best_passage_that_cannot_fit_is_shortened_and_not_lost():
    long = [icl.Passage(text=f"P1{FILLER * 9} end"), *CONTEXT[1:]]
    result, lm = run(read, "x", long, "Where?", context=130)
    assert lm.prompts[0].split()[:3] == ["Context:", "P1", "word"]
    assert len(lm.prompts[0].split()) == 110
    assert result.trace.exchanges[0].dropped[-1].startswith("the end of passage 1")


def test_the_question_is_never_cut():
    with pytest.raises(
        icl.ContextOverflow, match=r"needs 114 tokens .* takes 50. Shorten 'question'"
    ):
        run(read, "x", CONTEXT, FILLER * 2, context=50)


def test_a_question_far_past_the_context_is_refused_without_tokenizing_it():
    (lm := FakeLM("x", context=4096)).count_tokens = None
    with icl.using(lm), pytest.raises(icl.ContextOverflow, match="1,000,000 characters"):
        read(CONTEXT, "word " * 200_000)


def test_a_short_prompt_is_not_tokenized():
    lm = FakeLM("x", context=4096)
    counted = []
    lm.count_tokens = lambda prompt: counted.append(prompt) or 1
    with icl.using(lm):
        read.prompt(CONTEXT, "Where?")
        assert not counted
        read.prompt(CONTEXT, "é" * 2000)
    assert len(counted) == 1


def test_a_prompt_that_surely_fits_is_counted_only_if_its_room_is_refused():
    class Strict(FakeLM):
        counted = 0

        def count_tokens(self, prompt):
            self.counted += 1
            return len(str(prompt))

        def submit(self, request, on_text=None):
            if self.counted == 0:
                raise icl.ContextOverflow("No room for so long a reply.")
            return super().submit(request, on_text)

    @icl.step
    def digits(text: str) -> str: ...

    with icl.using(lm := Strict("ok", context=8192)):
        assert digits("7" * 6000) == "ok"
    assert lm.requests[0].max_tokens == 8192 - len(lm.prompts[0])
