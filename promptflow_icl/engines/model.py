"""A text generation model with its tokenizer, from the hub or a folder."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache

from promptflow_icl.engines.hardware import accelerate, asked_precision, weights_dtype
from promptflow_icl.engines.network import Network
from promptflow_icl.engines.pretrained import (
    SAFE_WEIGHTS,
    check_tokenizer,
    load_pretrained,
    usable_device,
)
from promptflow_icl.engines.vocabulary import Vocabulary
from promptflow_icl.errors import DefinitionError
from promptflow_icl.lm.backend import Precision
from promptflow_icl.lm.weights import fingerprint
from promptflow_icl.types import Mode, ModelInfo

# T5's positions are relative. Its tokenizer states 512, but it reads twice that well.
_RELATIVE_CONTEXT = 1024
# From a model's configuration to the type of its weights.
_DtypeFor = Callable[[Any], str]


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    # Changes when the weights do.
    version: str
    precision: str
    vocabulary: Vocabulary
    network: Network


def load(
    name: str, device: str | None, mode: Mode | None, precision: Precision | None = None
) -> Model:
    device, precision = usable_device(torch, device), precision or asked_precision()
    dtype = functools.partial(weights_dtype, torch, device, precision)
    tokenizer, module, version = _open(name, dtype)
    used = accelerate(module.to(device), precision)

    config = module.config
    found: Mode = "chat" if tokenizer.chat_template else "completion"
    found = "seq2seq" if config.is_encoder_decoder else found
    if mode not in (None, found) and found != "chat":
        raise DefinitionError(f"mode='{mode}' does not apply to {name}, a {found} model.")
    context = getattr(config.get_text_config(), "max_position_embeddings", None)
    context = context or (_RELATIVE_CONTEXT if config.is_encoder_decoder else None)
    info = ModelInfo(name, mode or found, context)
    words = Vocabulary(tokenizer, module, info)
    network = Network(module, mixed=used == "mixed")
    return Model(replace(info, continues=words.continues), version, used, words, network)


def _open(name: str, dtype: _DtypeFor) -> tuple[Any, Any, str]:
    """The tokenizer, the module, and the version of its weights."""
    folder = Path(name).expanduser()
    read = _read_adapted if (folder / "adapter_config.json").is_file() else _read
    files = fingerprint(folder)[0]
    tokenizer, module, base_version = load_pretrained(
        name, "text generation model", functools.partial(read, dtype), "tokenizer_config.json"
    )
    if folder.is_dir():
        return tokenizer, module, files + base_version
    module.name_or_path = name  # An adapter records this, and not a folder in the hub's cache.
    config = try_to_load_from_cache(name, "config.json")  # It lies in a folder named by its commit.
    return tokenizer, module, Path(str(config)).parent.name


def _read_adapted(dtype: _DtypeFor, folder: str, **_: bool) -> tuple[Any, Any, str]:
    """A LoRA adapter, merged into the model that it was trained on, and that model's version."""
    import peft

    if not Path(folder, "adapter_model.safetensors").is_file():
        raise ValueError("it has no adapter_model.safetensors")
    config = peft.LoraConfig.from_pretrained(folder)
    tokenizer, module, base_version = _open(config.base_model_name_or_path, dtype)
    adapted = peft.PeftModel.from_pretrained(module, folder, config=config)
    return tokenizer, adapted.merge_and_unload(), base_version


def _read(dtype: _DtypeFor, source: str, **hub: bool) -> tuple[Any, Any, str]:
    config = transformers.AutoConfig.from_pretrained(source, **hub)
    seq2seq = config.is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    module, report = kind.from_pretrained(
        source, dtype=dtype(config), output_loading_info=True, **SAFE_WEIGHTS, **hub
    )
    if missing := report["missing_keys"]:  # They would be filled with random numbers.
        raise ValueError(f"its weights lack {min(missing)}")
    check_tokenizer(tokenizer := transformers.AutoTokenizer.from_pretrained(source, **hub))
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError("it has no tokenizer.json")
    if tokenizer.eos_token_id is None and module.generation_config.eos_token_id is None:
        raise ValueError("it has no token that ends a text")
    return tokenizer, module, ""
