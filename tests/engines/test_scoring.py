import pytest

from promptflow_icl.lm.candidates import extended, shared_length
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import Message, Prompt, Request

TEXT = "A prompt that is longer than a block of the prefix cache. Answer:"
CANDIDATES = ("x", "several tokens", "Zoe")


def plain_logprobs(model, tokenizer, candidate, text=TEXT):
    import torch

    prompt = tokenizer(text, return_tensors="pt").input_ids
    if model.config.is_encoder_decoder:
        rest = tokenizer(candidate, return_tensors="pt").input_ids
        logits = model(input_ids=prompt, labels=rest).logits[0]
    else:
        rest = tokenizer(f" {candidate}", return_tensors="pt").input_ids
        logits = model(torch.cat([prompt, rest], 1)).logits[0, prompt.shape[1] - 1 : -1]
    return logits.log_softmax(-1).gather(1, rest.T)[:, 0].tolist()


@pytest.mark.parametrize("kind", ["gpt2", "mistral", "lfm2", "t5", "bart"])
def test_likelihoods_equal_those_of_plain_transformers(tiny, each_device, kind):
    folder, model, tokenizer = tiny(kind)
    # A GPU sums in another order, and the tiny T5's large weights magnify the difference.
    tolerance = 1e-3 if each_device == "cpu" else 2e-2
    with connect(f"hf:{folder}") as lm:
        assert lm._loaded().model.network.device.type == each_device
        for _ in ("cold", "from the prefix cache"):
            reply = lm.submit(Request(prompt=Prompt(TEXT), candidates=CANDIDATES)).result()
            for candidate, scored in zip(CANDIDATES, reply.completions, strict=True):
                expected = plain_logprobs(model, tokenizer, candidate)
                assert scored.logprobs == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.usefixtures("each_device")
def test_likelihoods_do_not_depend_on_their_batch(tiny, together, monkeypatch, kind):
    monkeypatch.setattr("promptflow_icl.engines.network._CHUNK", 20)
    folder, model, tokenizer = tiny(kind)
    texts = [TEXT, "A", TEXT + " several", TEXT[:40] + "?" * 300, TEXT, "Other", TEXT[:-1]]
    requests = [Request(prompt=Prompt(text), candidates=CANDIDATES) for text in texts]
    with connect(f"hf:{folder}", mode="completion") as lm:
        for text, reply in zip(
            texts * 2, together(lm, requests) + together(lm, requests), strict=True
        ):
            for candidate, scored in zip(CANDIDATES, reply.completions, strict=True):
                expected = plain_logprobs(model, tokenizer, candidate, text)
                assert scored.logprobs == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_likelihoods_stay_exact_in_mixed_precision_and_not_in_bfloat16(tiny, kind):
    def error(precision):
        with connect(f"hf:{folder}", precision=precision) as lm:
            lm.submit(
                Request(prompt=Prompt(TEXT), max_tokens=2)
            ).result()  # Fills the prefix cache.
            reply = lm.submit(Request(prompt=Prompt(TEXT), candidates=("Zoe",))).result()
        return max(abs(a - b) for a, b in zip(reply.completions[0].logprobs, right, strict=True))

    folder, model, tokenizer = tiny(kind)
    right = plain_logprobs(model, tokenizer, "Zoe")
    assert error("mixed") < 1e-3 < error("bfloat16")


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
@pytest.mark.usefixtures("each_device")
def test_beam_search_equals_that_of_plain_transformers(tiny, kind):
    folder, model, tokenizer = tiny(kind)
    inputs = tokenizer(TEXT, return_tensors="pt")
    [best] = model.generate(**inputs, num_beams=3, max_new_tokens=6)
    written = best if kind == "t5" else best[inputs.input_ids.shape[1] :]
    with connect(f"hf:{folder}") as lm:
        reply = lm.submit(Request(prompt=Prompt(TEXT), beams=3, max_tokens=6)).result()
    expected = tokenizer.decode(written, skip_special_tokens=True)
    assert reply.completions[0].text.strip().casefold() == expected.strip().casefold()


def test_a_candidate_that_merges_with_the_prompt_moves_the_start_for_all():
    assert shared_length([1, 2, 3], [[1, 2, 3, 4], [1, 2, 9]]) == 2


def test_a_candidate_that_begins_another_is_scored_with_its_ending():
    assert [p.text for p in extended(Prompt("A:"), ["C", "C++"])] == ["A: C\n", "A: C++\n"]
    chat = Prompt(messages=(Message("user", "Which?"),))
    assert [p.closed for p in extended(chat, ["C", "C++"]) + extended(chat, ["C"])] == [1, 1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["chat", "completion"])
def test_real_vllm_and_the_embedded_engine_agree(vllm_url, mode):
    asked = "What is the capital of France?\nAnswer:"
    prompt = Prompt(messages=(Message("user", asked),)) if mode == "chat" else Prompt(asked)
    with (
        connect(vllm_url, mode=mode) as served,
        connect(f"hf:{served.info.name}", mode=mode) as own,
    ):
        for candidates in [("Paris", "yes"), ("Paris", "Paris, France", "São Paulo", "東京")]:
            request = Request(prompt=prompt, candidates=candidates)
            theirs, ours = (lm.submit(request).result() for lm in (served, own))
            for one, other in zip(theirs.completions, ours.completions, strict=True):
                assert one.logprobs == pytest.approx(other.logprobs, abs=0.01)
            assert theirs.usage.requests == 1
        request = Request(prompt=prompt, beams=2, max_tokens=12, stop=("\n", "."))
        assert all(
            "Paris" in lm.submit(request).result().completions[0].text for lm in (served, own)
        )
