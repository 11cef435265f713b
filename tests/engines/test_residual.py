import pytest

import promptflow_icl as icl

PROMPTS = ["One prompt:", "Another, which is longer:"]


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.usefixtures("each_device")
def test_the_stream_is_read_and_overwritten_at_the_last_token(tiny, kind):
    folder, model, tokenizer = tiny(kind)
    with icl.connect(f"hf:{folder}") as lm:
        stream = lm.residual_stream()
        _, vectors = stream.run(PROMPTS, ["a", "bc"])
        for prompt, own in zip(PROMPTS, vectors, strict=True):
            plain = model(**tokenizer(prompt, return_tensors="pt"), output_hidden_states=True)
            assert own[0] == pytest.approx(plain.hidden_states[1][0, -1].tolist(), abs=1e-4)

        # With another prompt's last layer, a prompt goes on as that one does.
        prompts = [
            f"{word}:"
            for word in ["the", "quick", "brown", "fox", "jumps", "over", "a", "lazy", "dog"]
        ]
        logits = (model(**tokenizer(p, return_tensors="pt")).logits[0, -1] for p in prompts)
        written = zip(prompts, (tokenizer.decode(own.argmax()) for own in logits), strict=True)
        prompts, answers = zip(*((p, a) for p, a in written if len(a.encode()) == 1), strict=True)
        right, vectors = stream.run(prompts, answers)
        others = ["?"] * len(prompts)
        assert right.all() and not stream.run(others, answers)[0].all()
        assert stream.run(others, answers, (1, vectors[:, 1]))[0].all()


def test_an_encoder_decoder_is_refused(tiny):
    with (
        icl.connect(f"hf:{tiny('t5')[0]}") as lm,
        pytest.raises(icl.LMError, match="decoder model"),
    ):
        icl.lab.task_vectors(lm=lm)


def test_task_vectors_refuse_a_prompt_past_the_context(tiny):
    with (
        icl.connect(f"hf:{tiny('llama')[0]}") as lm,
        pytest.raises(icl.ContextOverflow, match="512"),
    ):
        icl.lab.task_vectors(lm=lm, k=18, tasks="capital")
