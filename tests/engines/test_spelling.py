import pytest

from promptflow_icl.engines.spelling import Speller

SPELLER = Speller(lambda c: (c.isascii() and c not in "{}<^") or c == "é", "t5")
PROMPT = (
    "He left São Paulo for Łódź (Poland) and Ærø, then 東京 Tower, 大阪 Castle and a café.\n"
    "Use {name}, AT&T, or x<y. What is 10 - 5? It is not able. See Bogotá, or Bogota."
)


def test_a_prompt_gets_the_nearest_spelling():
    assert SPELLER.spell("Sa\u0303o Łódź Ærø cafe\u0301 {x} 東") == "Sao Lodz Aero café (x) 東"


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Sao Paulo", "São Paulo"),
        ("Lodz ( Poland )", "Łódź (Poland)"),
        ("Aero", "Ærø"),
        ("<unk> Tower", "東京 Tower"),
        ("<unk> Castle", "大阪 Castle"),
        ("(name)", "{name}"),
        ("AT & T", "AT&T"),
        ("x<unk>y", "x<y"),
        ("From Sao Paulo to Lodz!", "From São Paulo to Łódź!"),
        ("<unk>", "\ufffd"),
        ("Bogota", "Bogota"),
        ("notable", "notable"),
        ("Lod", "Lod"),
        ("-5", "-5"),
        ("", ""),
    ],
)
def test_an_answer_gets_the_prompts_spelling_only_where_that_is_sure(written, meant):
    assert SPELLER.restore(written, PROMPT) == meant
