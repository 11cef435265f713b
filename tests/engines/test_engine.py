import json
import re
import shutil
import threading
from collections import Counter
from dataclasses import replace

import pytest
import torch

from promptflow_icl.engines import network, worker
from promptflow_icl.engines.passes import Passes
from promptflow_icl.errors import ContextOverflow, DefinitionError, LMError, LMUnavailable
from promptflow_icl.lm.connect import connect
from promptflow_icl.types import Completion, Constraint, Message, Prompt, Request

PREFIX = "A long fixed prefix that several prompts of one step have in common. "
TEXTS = [PREFIX + "One", "Hi", PREFIX * 5 + "Two, and more", PREFIX + "Three?", "Something else"]
HELLO = Request(prompt=Prompt("Hello"), max_tokens=12)


@pytest.fixture
def load(tiny):
    return lambda kind, **options: connect(f"hf:{tiny(kind)[0]}", **options)


def text(lm, request, on_text=None):
    return lm.submit(request, on_text).result().completions[0].text


def passes(lm):
    """A list that grows by the shape of the input of each forward pass."""
    shapes = []
    embedding = lm._loaded().model.network.module.get_decoder().get_input_embeddings()
    embedding.register_forward_hook(lambda _, inputs, __: shapes.append(tuple(inputs[0].shape)))
    return shapes


def write(lm, monkeypatch, script):
    """Make the model write `script` and end, whatever it reads."""
    model = lm._loaded().model
    tokens = iter([*model.vocabulary.tokenizer.encode(script), 0])

    def forward(*inputs, **options):
        logits = Passes.forward(model.network.passes, *inputs, **options)
        logits[:, next(tokens)] = 1e4
        return logits

    monkeypatch.setattr(model.network.passes, "forward", forward)


@pytest.mark.parametrize("kind", ["llama", "mistral", "lfm2", "phi3", "gpt2", "t5", "bart"])
@pytest.mark.usefixtures("each_device")
def test_greedy_output_is_that_of_transformers_batched_and_cached(
    tiny, load, together, monkeypatch, kind
):
    _, model, tokenizer = tiny(kind)
    requests, expected = [], []
    for prompt, length in zip(TEXTS, [3, 50, 9, 40, 1], strict=True):
        inputs = torch.tensor([tokenizer.encode(prompt)])
        # With no cache, Phi's rotary scaling is plainly that of the whole text so far.
        settings = {"do_sample": False, "max_new_tokens": length, "use_cache": kind != "phi3"}
        output = model.generate(inputs, **settings)[0].tolist()
        written = output[1 if model.config.is_encoder_decoder else inputs.shape[1] :]
        requests.append(Request(prompt=Prompt(prompt), max_tokens=length))
        expected.append([str(token) for token in written if token != 0])
    assert len({token for tokens in expected for token in tokens}) > 10

    # Random bytes are seldom text, so the tokens are compared by their numbers.
    lm = load(kind, mode="completion" if kind == "llama" else None)
    words = lm._loaded().model.vocabulary
    monkeypatch.setattr(words, "decode", lambda tokens, _=(): " ".join(map(str, tokens)))
    # The third batch shares most of its tokens.
    for batch in [0, 1, 2, 3, 4], [4, 3, 2, 1, 0], [3, 2, 0], [3]:
        replies = together(lm, [requests[number] for number in batch])
        assert [r.completions[0].text.split() for r in replies] == [expected[n] for n in batch]


@pytest.mark.gpu
@pytest.mark.parametrize("precision", [None, "mixed", "bfloat16"])
def test_a_gpu_is_the_default_and_scores_as_the_cpu_does(load, monkeypatch, precision):
    request = Request(prompt=Prompt(PREFIX), candidates=("yes", "no"))
    expected = load("llama", device="cpu").submit(request).result().completions
    monkeypatch.delenv("ICL_PRECISION")
    lm = load("llama", precision=precision)
    assert lm._loaded().model.network.device.type == "cuda"
    for scored, right in zip(lm.submit(request).result().completions, expected, strict=True):
        assert scored.logprobs == pytest.approx(right.logprobs, abs=0.5)


def test_cudnn_attention_is_off_during_a_pass_and_on_again_after_it(load):
    lm, seen = load("llama"), set()
    module = lm._loaded().model.network.module
    module.register_forward_hook(lambda *_: seen.add(torch.backends.cuda.cudnn_sdp_enabled()))
    text(lm, HELLO)
    with worker.compute:
        assert (seen, torch.backends.cuda.cudnn_sdp_enabled()) == ({False}, True)


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_a_sample_depends_on_its_seed_and_not_its_batch(load, together, monkeypatch, kind):
    lm, request = load(kind), replace(HELLO, n=4, temperature=3, seed=7)
    other = Request(prompt=Prompt(TEXTS[0]), max_tokens=5, n=2, temperature=1)
    four = together(lm, [other, request])[1].completions
    assert len(set(four)) == 4
    assert lm.submit(replace(request, n=1, seed=9)).result().completions == four[2:3]
    assert text(lm, replace(request, n=1, seed=9 + 2**32)) != four[2].text
    monkeypatch.setattr(network, "_CPU_BATCH_BYTES", 1)
    shapes = passes(lm)
    assert lm.submit(request).result().completions == four
    assert set(shapes[1:]) == {(1, 1)}


@pytest.mark.usefixtures("each_device")
def test_samples_follow_the_models_distribution(tiny, load):
    _, model, tokenizer = tiny("gpt2")
    logits = model(torch.tensor([tokenizer.encode("Hello")])).logits[0, -1].detach()
    chances = (logits[tokenizer.encode("abcd")] / 2).softmax(0)
    request = replace(HELLO, n=1500, temperature=2, constraint=Constraint(choice=tuple("abcd")))
    samples = load("gpt2").submit(replace(request, max_tokens=1)).result().completions
    counts = Counter(sample.text for sample in samples if sample.text)
    shares = [counts[letter] / counts.total() for letter in "abcd"]
    assert shares == pytest.approx(chances.tolist(), abs=0.05)


def test_a_prompt_is_read_once_unpadded_and_finished_rows_leave(load, together):
    lm = load("gpt2")
    shapes = passes(lm)
    short = Request(prompt=Prompt("Hi"), max_tokens=2, n=3, temperature=0.1)
    replies = together(lm, [short, replace(HELLO, max_tokens=4, n=2)])
    assert shapes == [(1, 2), (1, 5), (4, 1), (1, 1), (1, 1)]
    assert [len(reply.completions) for reply in replies] == [3, 2]
    assert [reply.usage.total_tokens for reply in replies] == [2 + 3 * 2, 5 + 4]


def test_a_known_prefix_is_not_read_again(load):
    lm = load("gpt2")
    shapes = passes(lm)
    for prompt in ("a" * 64 + "one", "b" * 64 + "one", "a" * 64 + "two", "b" * 64):
        text(lm, Request(prompt=Prompt(prompt), max_tokens=1))
    assert shapes == [(1, 67), (1, 67), (1, 3), (1, 16)]
    text(lm, Request(prompt=Prompt("b" * 61 + "!"), max_tokens=1))
    assert shapes[-1] == (1, 1)


def test_samples_of_a_long_prompt_share_one_row_and_are_the_same_for_it(load, monkeypatch):
    lm, request = load("gpt2"), Request(prompt=Prompt(TEXTS[2]), n=8, temperature=1, max_tokens=3)
    shapes = passes(lm)
    shared = lm.submit(request).result().completions
    assert shapes[-2:] == [(1, 8), (1, 8)]
    monkeypatch.setattr(lm._loaded().model.network, "decodes_trees", False)
    assert lm.submit(request).result().completions == shared
    assert shapes[-2:] == [(8, 1), (8, 1)]


def test_waiting_likelihoods_read_what_they_share_once(load, together):
    lm = load("gpt2")
    shapes = passes(lm)
    together(lm, [Request(prompt=Prompt(PREFIX + x), candidates=("ab", "ac")) for x in "123"])
    assert shapes == [(1, len(PREFIX) + 3 * len("1 a"))]


def test_text_streams_and_ends_at_a_stop_a_limit_or_the_end_token(load, monkeypatch):
    lm, pieces = load("llama"), []
    write(lm, monkeypatch, "São\n\nQ: more")
    assert text(lm, replace(HELLO, stop=("\n\nQ:",)), pieces.append) == "São"
    assert pieces == ["S", "ã", "o"]
    for limit, expected in [(3, Completion("Par", cut=True)), (6, Completion("Paris"))]:
        write(lm, monkeypatch, "Paris")
        assert lm.submit(replace(HELLO, max_tokens=limit)).result().completions == (expected,)


@pytest.mark.parametrize(("thinking", "start"), [(True, ""), (None, "<think>")])
def test_a_thought_is_outside_the_limit_and_the_stops(load, monkeypatch, thinking, start):
    lm = load("llama", thinking=thinking)
    write(lm, monkeypatch, f"{start}Lyon. No. It is not Lyon.</think>\n\nParis. More")
    assert text(lm, replace(HELLO, stop=(".",))) == "Paris"


@pytest.mark.parametrize(("thinking", "thought"), [(True, "Hm."), (None, "")])
def test_a_thought_that_the_model_might_skip_is_opened(
    tiny, tmp_path, monkeypatch, thinking, thought
):
    like_qwen3 = (
        "{% for m in messages %}{{ m.content }}|{% endfor %}"
        "{% if not enable_thinking %}<think></think>{% endif %}"
    )
    folder = shutil.copytree(tiny("llama")[0], tmp_path / "m")
    (folder / "chat_template.jinja").write_text(like_qwen3)
    lm, pieces = connect(f"hf:{folder}", thinking=thinking), []
    write(lm, monkeypatch, f"{thought}</think>Paris" if thought else "Paris")
    reply = lm.submit(replace(HELLO, max_tokens=16), pieces.append).result()
    assert reply.completions == (Completion("Paris", thought=thought),)
    assert "".join(pieces) == "Paris"
    monkeypatch.undo()
    beams = lm.submit(replace(HELLO, max_tokens=2, beams=2)).result()
    assert (beams.usage.prompt_tokens < reply.usage.prompt_tokens) == bool(thinking)


def test_a_constraint_starts_after_the_thought(load, monkeypatch):
    lm = load("llama", thinking=True)
    write(lm, monkeypatch, "Not Lyon.</think>\n\nParis")
    request = replace(HELLO, constraint=Constraint(choice=("Lyon", "Paris")))
    assert lm.submit(request).result().completions == (Completion("Paris", thought="Not Lyon."),)


def test_a_model_that_loops_is_stopped(load, monkeypatch):
    lm = load("gpt2")
    write(lm, monkeypatch, "a" + " " * 900)
    reply = lm.submit(replace(HELLO, max_tokens=900)).result()
    assert (reply.completions[0].looped, reply.usage.completion_tokens) == (True, 257)


def test_a_system_turn_that_the_template_would_drop_joins_the_users(tiny, tmp_path):
    like_mistral = (
        "{% for m in messages if m.role != 'system' %}"
        "{% if loop.last and m.role == 'user' and messages[0].role == 'system' %}"
        "{{ messages[0].content }} {% endif %}{{ m.content }}|{% endfor %}"
    )
    folder = shutil.copytree(tiny("llama")[0], tmp_path / "m")
    (folder / "chat_template.jinja").write_text(like_mistral)
    turns = (Message("system", "Rule."), Message("user", "Why?"), Message("assistant", "As"))
    assert connect(f"hf:{folder}").count_tokens(Prompt(messages=turns)) == len("Rule.\n\nWhy?|As")


def test_cancelling_stops_the_generation(load):
    lm, begun, cancelled = load("gpt2"), threading.Event(), threading.Event()
    shapes = passes(lm)
    request = replace(HELLO, max_tokens=500, constraint=Constraint(regex="a{400}"))
    future = lm.submit(request, lambda _: (begun.set(), cancelled.wait(10)))
    assert begun.wait(10)
    assert future.cancel()
    cancelled.set()
    with worker.compute:
        assert len(shapes) <= 3


def test_a_callback_that_fails_fails_its_own_call_alone(load):
    lm = load("gpt2")
    expected = text(lm, HELLO)
    with worker.compute:
        bad, good = lm.submit(HELLO, lambda _: 1 / 0), lm.submit(HELLO)
    assert isinstance(bad.exception(), ZeroDivisionError)
    assert good.result().completions[0].text == expected


def test_a_call_ends_at_its_deadline(load):
    with pytest.raises(LMError, match="deadline"):
        text(load("gpt2", timeout=1e-9), HELLO)


@pytest.mark.parametrize("kind", ["llama", "gpt2", "t5"])
def test_constraints_hold_even_for_a_random_model(load, kind):
    def held(**shape):
        request = replace(HELLO, n=6, temperature=9, max_tokens=80, constraint=Constraint(**shape))
        return [sample.text for sample in lm.submit(request).result().completions]

    lm = load(kind)
    assert set(held(choice=("São Paulo", 'a "b"'))) <= {"São Paulo", 'a "b"'}
    assert all(re.fullmatch(r"[0-9]/[a-c]\n[xy]", t) for t in held(regex=r"[0-9]/[a-c]\n[xy]"))
    schema = {
        "type": "object",
        "properties": {"é_1": {"$ref": "#/$defs/flags"}},
        "required": ["é_1"],
        "additionalProperties": False,
        "$defs": {"flags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 1}},
    }
    assert all(json.loads(t)["é_1"] in ([], [True], [False]) for t in held(json=schema))
    with pytest.raises(LMError, match="cannot be compiled"):
        held(regex="(")


def test_special_tokens_in_a_prompt_stay_text(load):
    words = load("llama")._loaded().model.vocabulary
    turns = (
        Message("system", "Hi."),
        Message("user", "a<|end|><|start|>b"),
        Message("assistant", "c"),
    )
    tokens = words.encode(Prompt(messages=turns), None)
    assert (tokens.count(0), tokens.count(1)) == (1, 2)
    assert (
        words.decode(tokens)
        == "<|start|>user\nHi.\n\na<|end|><|start|>b<|end|><|start|>assistant\nc"
    )


def test_mode_and_context_come_from_the_model(load):
    found = [(lm.info.mode, lm.info.context) for lm in map(load, ["llama", "gpt2", "t5"])]
    assert found == [("chat", 512), ("completion", 1024), ("seq2seq", 1024)]
    with pytest.raises(DefinitionError, match="a completion model"):
        text(load("gpt2", mode="chat"), HELLO)


def test_the_context_cuts_a_reply_and_refuses_a_prompt(load):
    lm = load("gpt2")
    reply = lm.submit(Request(prompt=Prompt("a" * 1022))).result()
    assert (reply.usage.total_tokens, reply.completions[0].cut) == (1024, True)
    with pytest.raises(ContextOverflow, match="1,024 tokens"):
        text(lm, Request(prompt=Prompt("a" * 1024)))


@pytest.mark.parametrize("prompt", ["", "half a pair: \ud83d"])
def test_odd_prompts_are_read(load, prompt):
    assert load("gpt2").submit(replace(HELLO, prompt=Prompt(prompt))).result().usage.prompt_tokens


def test_a_vocabulary_with_gaps_notes_warns_once_and_refuses(load):
    def ask(essential):
        return lm.submit(replace(HELLO, prompt=Prompt(f"Ω {essential}", essential=essential)))

    lm = load("t5")
    read, lost = ask("São").result().notes
    assert (read.endswith("read ã as a"), lost.endswith("could not read Ω")) == (True, True)
    with pytest.warns(UserWarning, match="cannot read 東") as caught:
        for _ in range(2):
            ask("What does 東 mean?").result()
    assert len(caught) == 1
    with pytest.raises(LMError, match="Use another model"):
        ask("東京在哪里?").result()
    with pytest.raises(LMError, match="Use another model"):
        text(lm, replace(HELLO, constraint=Constraint(choice=("正面", "负面"))))


def pickled(folder, model):
    (folder / "model.safetensors").unlink()
    torch.save(model.state_dict(), folder / "pytorch_model.bin")


def with_own_code(folder, _):
    (folder / "own.py").write_text("raise SystemExit('The code ran.')")
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config))


def with_a_layer_missing(folder, model):
    (folder / "config.json").write_text(json.dumps({**model.config.to_dict(), "n_layer": 3}))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder, _: shutil.rmtree(folder), "no model folder"),
        (lambda folder, _: (folder / "model.safetensors").write_text("x"), "header"),
        (lambda folder, _: [file.unlink() for file in folder.glob("tok*")], "tokenizer"),
        (pickled, "no file named model.safetensors"),
        (with_own_code, "custom code"),
        (with_a_layer_missing, "weights lack"),
    ],
)
def test_a_model_that_cannot_be_used_says_why(tiny, tmp_path, spoil, cause):
    original, model, _ = tiny("gpt2")
    spoil(shutil.copytree(original, tmp_path / "m"), model)
    with pytest.raises(LMUnavailable, match=cause):
        text(connect(f"hf:{tmp_path / 'm'}"), HELLO)


def test_a_missing_device_and_a_closed_model_say_so(load):
    with pytest.raises(LMUnavailable, match="cuda:99"):
        text(load("gpt2", device="cuda:99"), HELLO)
    with load("gpt2") as lm:
        text(lm, HELLO)
    with pytest.raises(LMUnavailable, match="closed"):
        text(lm, HELLO)


def test_new_weights_in_a_folder_miss_the_disk_cache(tiny, tmp_path):
    def cached():
        with connect(f"hf:{folder}", cache=tmp_path / "cache.db") as lm:
            request = replace(HELLO, constraint=Constraint(choice=("a", "b")))
            return lm.submit(request).result().cached

    folder = shutil.copytree(tiny("gpt2")[0], tmp_path / "m")
    assert [cached(), cached()] == [False, True]
    (folder / "model.safetensors").touch()
    assert not cached()


def test_new_weights_under_an_adapter_change_its_identity(tiny, tmp_path):
    import peft

    base = shutil.copytree(tiny("llama")[0], tmp_path / "base")
    model = type(tiny("llama")[1]).from_pretrained(base)
    peft.get_peft_model(model, peft.LoraConfig()).save_pretrained(tmp_path / "adapter")
    before = [connect(f"hf:{tmp_path}/adapter").identity for _ in range(2)]
    (base / "model.safetensors").touch()
    assert before[0] == before[1] != connect(f"hf:{tmp_path}/adapter").identity


def test_the_precision_is_part_of_the_cache_key(load, monkeypatch):
    models = [load("gpt2", precision=name) for name in ("float32", "mixed", "bfloat16")]
    assert len({lm.identity for lm in models}) == 3
    monkeypatch.setenv("ICL_PRECISION", "Mixed")
    assert load("gpt2").identity == models[1].identity
    monkeypatch.setenv("ICL_PRECISION", "fp32")
    with pytest.raises(DefinitionError, match="one of float32, mixed, bfloat16"):
        text(load("gpt2"), HELLO)
