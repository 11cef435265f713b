"""Tiny models with random weights, saved as folders."""

import functools
import string

import pytest

TEMPLATE = (
    "{% for m in messages %}"
    "{% if m.role == 'system' %}{{ raise_exception('System role not supported') }}{% endif %}"
    "<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n"
    "{% if enable_thinking %}<think>{% endif %}{% endif %}"
)
# Large random weights, so that every token of the prompt changes the output.
SHAPE = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.3,
}
CONFIGS = {
    "llama": SHAPE,
    "mistral": {**SHAPE, "sliding_window": 24},
    "lfm2": {**SHAPE, "layer_types": ["conv", "full_attention"], "block_multiple_of": 16},
    "phi3": {
        **SHAPE,
        "original_max_position_embeddings": 100,
        "rope_parameters": {
            "rope_type": "longrope",
            "rope_theta": 10000.0,
            "short_factor": [1.0] * 4,
            "long_factor": [4.0] * 4,
        },
    },
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3},
    "bart": {
        "d_model": 32,
        "encoder_layers": 1,
        "decoder_layers": 2,
        "encoder_ffn_dim": 64,
        "decoder_ffn_dim": 64,
        "decoder_start_token_id": 1,
        "forced_eos_token_id": None,
        "init_std": 0.5,
    },
    "t5": {
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 64,
        "num_layers": 2,
        "num_heads": 4,
        "decoder_start_token_id": 1,
        "feed_forward_proj": "gated-gelu",
        "initializer_factor": 3.0,
    },
}


def byte_tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    pieces = ["<|end|>", "<|start|>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(pieces[:2])
    return {"tokenizer_object": tokenizer, "eos_token": "<|end|>"}


def gappy_tokenizer():
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

    pieces = ["</s>", "<pad>", "<unk>", *'▁.,:?"', *string.ascii_letters, *string.digits]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", None, [("</s>", 0)])
    tokenizer.add_special_tokens(pieces[:3])
    return {"tokenizer_object": tokenizer, "eos_token": "</s>", "unk_token": "<unk>"}


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """From an architecture to its folder, model and tokenizer. Only llama is a chat model."""
    import torch
    import transformers

    @functools.cache
    def build(kind):
        parts = gappy_tokenizer() if kind in ("t5", "bart") else byte_tokenizer()
        tokenizer = transformers.PreTrainedTokenizerFast(**parts)
        tokenizer.chat_template = TEMPLATE if kind == "llama" else None
        ids = {"eos_token_id": 0, "bos_token_id": 1, "pad_token_id": 1}
        config = transformers.AutoConfig.for_model(
            kind, vocab_size=len(tokenizer), **ids, **CONFIGS[kind]
        )
        torch.manual_seed(0)
        auto = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
        model = getattr(transformers, auto).from_config(config).eval()
        folder = tmp_path_factory.mktemp(kind)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder, model, tokenizer

    return build


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    """Exact comparisons need it, also on a CPU that has bfloat16."""
    monkeypatch.setenv("ICL_PRECISION", "float32")


@pytest.fixture(autouse=True)
def gpu_only_if_marked(request, monkeypatch):
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr("torch.cuda.is_available", lambda: False)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def each_device(request):
    """Runs a test on the CPU, and again where the default device is a GPU."""
    return request.param


@pytest.fixture
def together():
    """Runs requests as one batch, by holding the worker back until all are queued."""
    from promptflow_icl.engines import worker

    def run(lm, requests):
        assert lm.info  # Loading takes the same lock.
        with worker.compute:
            futures = [lm.submit(request) for request in requests]
        return [future.result() for future in futures]

    return run
