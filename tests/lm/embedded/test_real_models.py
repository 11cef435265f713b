import json

import pytest

from promptflow_icl.errors import LMError
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import Completion, Constraint, Message, ModelInfo, Prompt, Request

pytestmark = pytest.mark.slow

STORY = "Context: Ayrton was born in {}.\nQuestion: In which city was Ayrton born?\nAnswer:"


def text(lm, prompt, **settings):
    reply = lm.submit(Request(prompt=prompt, **{"max_tokens": 32, **settings})).result()
    return reply.completions[0].text


@pytest.fixture(scope="module")
def flan():
    with connect("hf:google/flan-t5-small") as lm:
        yield lm


def test_a_chat_model_answers_as_transformers_does(together):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(name)
    questions = ["What is the capital of France?", STORY.format("São Paulo")]
    expected = []
    for question in questions:
        turns = [{"role": "user", "content": question}]
        inputs = tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, return_tensors="pt"
        )
        output = model.generate(**inputs, max_new_tokens=10, do_sample=False)[0]
        expected.append(tokenizer.decode(output[inputs.input_ids.shape[1] :], True))
    with connect(f"hf:{name}", device="cpu") as lm:
        prompts = [Prompt(messages=(Message("user", question),)) for question in questions]
        replies = together(lm, [Request(prompt=prompt, max_tokens=10) for prompt in prompts])
        assert [reply.completions[0].text for reply in replies] == expected
        assert text(lm, prompts[0], constraint=Constraint(choice=("Lyon", "Paris"))) == "Paris"


def test_a_base_model_continues_to_its_stop():
    with connect("hf:openai-community/gpt2") as lm:
        assert lm.info == ModelInfo("openai-community/gpt2", "completion", 1024)
        reply = lm.submit(Request(prompt=Prompt("1, 2, 3, 4,"), stop=(",",))).result()
        assert reply.completions == (Completion(" 5"),)
        assert text(lm, Prompt("1, 2, 3, 4,"), constraint=Constraint(regex="[0-9]")) == "5"


@pytest.mark.parametrize("city", ["São Paulo", "Łódź", "Reykjavík", "St. John's"])
def test_flan_answers_in_the_spelling_of_the_passage(flan, city):
    assert text(flan, Prompt(STORY.format(city))) == city


def test_flan_is_held_to_choices_and_json(flan):
    prompt = Prompt(STORY.format("São Paulo"))
    assert text(flan, prompt, constraint=Constraint(choice=("Rio", "São Paulo"))) == "São Paulo"
    schema = {
        "type": "object",
        "properties": {"city": {"type": "string"}},
        "required": ["city"],
        "additionalProperties": False,
    }
    assert list(json.loads(text(flan, prompt, constraint=Constraint(json=schema)))) == ["city"]


@pytest.mark.parametrize("question", ["法国的首都是哪里？", "Где находится столица России?"])
def test_flan_refuses_a_question_that_it_cannot_read(flan, question):
    with pytest.raises(LMError, match="Use another model"):
        text(flan, Prompt(question, essential=question))
