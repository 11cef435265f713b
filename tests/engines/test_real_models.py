import json

import pytest
import torch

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


@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "google/flan-t5-small"])
def test_greedy_output_is_that_of_transformers_alone_batched_and_cached(together, name):
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    chat = bool(tokenizer.chat_template)
    kind = transformers.AutoModelForCausalLM if chat else transformers.AutoModelForSeq2SeqLM
    model = kind.from_pretrained(name, dtype="float32")
    lead = "Answer the following question in a whole sentence, and give a reason. " * 3
    texts = [lead + "Where is Paris?", lead + "Why do cats purr so?", "Describe the sea."]
    requests, expected = [], []
    for content in texts:
        if chat:
            turns = [{"role": "user", "content": content}]
            inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True)
        ids = torch.tensor([(inputs if chat else tokenizer(content)).input_ids])
        [output] = model.generate(ids, max_new_tokens=8, do_sample=False)
        expected.append(tokenizer.decode(output[ids.shape[1] * chat :], True))
        prompt = Prompt(messages=(Message("user", content),)) if chat else Prompt(content)
        requests.append(Request(prompt=prompt, max_tokens=8))
    assert len(set(expected)) == 3
    with connect(f"hf:{name}", device="cpu", precision="float32") as lm:
        # Alone and cold; two that share a tree; all, padded; alone from the prefix cache.
        for batch in [0], [1, 0], [2, 1, 0, 2, 2, 2, 2, 2], [1]:
            replies = together(lm, [requests[number] for number in batch])
            assert [r.completions[0].text for r in replies] == [expected[n] for n in batch]
        # An adapter that is trained on the model records this.
        assert lm._loaded().model.network.module.name_or_path == name
        asked = Prompt(messages=(Message("user", "What is the capital of France?"),))
        choice = Constraint(choice=("Lyon", "Paris"))
        assert not chat or text(lm, asked, constraint=choice) == "Paris"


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
