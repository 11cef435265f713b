"""A text generation model with its tokenizer, from the hub or a folder."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from promptflow_icl.engines.hardware import accelerate, asked_precision, has_bfloat16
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
from promptflow_icl.types import Mode, ModelInfo

# T5's positions are relative. Its tokenizer states 512, but it reads twice that well.
_RELATIVE_CONTEXT = 1024
_MODEL_FILES = (".safetensors", ".json", ".jinja")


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
    # A GPU's memory is scarce, so there a model stays as it was published.
    published = device.startswith("cuda") and has_bfloat16(torch, torch.device(device))
    usual = "auto" if published and not precision else "float32"
    tokenizer, module = _open(name, "bfloat16" if precision == "bfloat16" else usual)
    used = accelerate(module.to(device), precision)

    config = module.config
    found: Mode = "chat" if tokenizer.chat_template else "completion"
    found = "seq2seq" if config.is_encoder_decoder else found
    if mode not in (None, found) and found != "chat":
        raise DefinitionError(f"mode='{mode}' does not apply to {name}, a {found} model.")
    context = getattr(config.get_text_config(), "max_position_embeddings", None)
    context = context or (_RELATIVE_CONTEXT if config.is_encoder_decoder else None)
    info = ModelInfo(name, mode or found, context)
    network = Network(module, mixed=used == "mixed")
    return Model(info, _revision(name), used, Vocabulary(tokenizer, module, info), network)


def _revision(name: str) -> str:
    """The commit of a hub model, or the times of a folder's files."""
    if not (folder := Path(name).expanduser()).is_dir():
        config = transformers.utils.cached_file(name, "config.json", local_files_only=True)
        return Path(config).parent.name
    files = sorted(file for file in folder.resolve().iterdir() if file.suffix in _MODEL_FILES)
    return repr([(str(file), file.stat().st_mtime_ns) for file in files])


def _open(name: str, dtype: str) -> tuple[Any, Any]:
    adapter = (Path(name).expanduser() / "adapter_config.json").is_file()
    read = functools.partial(_adapted if adapter else _read, dtype)
    tokenizer, module = load_pretrained(
        name, "text generation model", read, "tokenizer_config.json"
    )
    if not Path(name).expanduser().is_dir():
        module.name_or_path = name  # An adapter records this, and not a folder in the hub's cache.
    return tokenizer, module


def _adapted(dtype: str, folder: str, **_: bool) -> tuple[Any, Any]:
    """A LoRA adapter, merged into the model that it was trained on."""
    import peft

    if not Path(folder, "adapter_model.safetensors").is_file():
        raise ValueError("it has no adapter_model.safetensors")
    config = peft.LoraConfig.from_pretrained(folder)
    tokenizer, module = _open(config.base_model_name_or_path, dtype)
    adapted = peft.PeftModel.from_pretrained(module, folder, config=config)
    return tokenizer, adapted.merge_and_unload()


def _read(dtype: str, source: str, **hub: bool) -> tuple[Any, Any]:
    seq2seq = transformers.AutoConfig.from_pretrained(source, **hub).is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    module, report = kind.from_pretrained(
        source, dtype=dtype, output_loading_info=True, **SAFE_WEIGHTS, **hub
    )
    if missing := report["missing_keys"]:  # They would be filled with random numbers.
        raise ValueError(f"its weights lack {min(missing)}")
    check_tokenizer(tokenizer := transformers.AutoTokenizer.from_pretrained(source, **hub))
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise ValueError("it has no tokenizer.json")
    if tokenizer.eos_token_id is None and module.generation_config.eos_token_id is None:
        raise ValueError("it has no token that ends a text")
    return tokenizer, module
