"""Loading a model from the hub or a folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from promptflow_icl.errors import DefinitionError, LMUnavailable
from promptflow_icl.lm.embedded.network import Network
from promptflow_icl.lm.embedded.vocabulary import Vocabulary
from promptflow_icl.lm.hardware import pick_device, pick_dtype
from promptflow_icl.types import Mode, ModelInfo

# T5's positions are relative. Its tokenizer states 512, but it reads twice that well.
_RELATIVE_CONTEXT = 1024
_MODEL_FILES = (".safetensors", ".json", ".jinja")


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    # Changes when the weights do.
    version: str
    vocabulary: Vocabulary
    network: Network


def load(name: str, device: str | None, mode: Mode | None) -> Model:
    folder = Path(name).expanduser()
    if not folder.is_dir() and (name[0] in "./~" or name.count("/") > 1):
        raise LMUnavailable(f"There is no model folder at {name}.")
    source = str(folder.resolve()) if folder.is_dir() else name
    adapter = (folder / "adapter_config.json").is_file()
    device = pick_device(torch, device)
    try:
        torch.empty(1, device=device)
    except (AssertionError, RuntimeError, ImportError) as error:
        raise LMUnavailable(f"Device '{device}' cannot be used: {_gist(error)}.") from error
    try:
        tokenizer, module = _adapted(folder, device) if adapter else _read(source, device)
    except Exception as error:  # The hub, the parsers and torch each have errors of their own.
        raise LMUnavailable(
            f"Cannot load the model '{name}': {_gist(error)}. hf: takes the name or folder of a "
            "text generation model that has safetensors weights and needs no code of its own."
        ) from error

    config = module.config
    found: Mode = "chat" if tokenizer.chat_template else "completion"
    found = "seq2seq" if config.is_encoder_decoder else found
    if mode not in (None, found) and found != "chat":
        raise DefinitionError(f"mode='{mode}' does not apply to {name}, a {found} model.")
    context = getattr(config.get_text_config(), "max_position_embeddings", None)
    context = context or (_RELATIVE_CONTEXT if config.is_encoder_decoder else None)
    info = ModelInfo(name, mode or found, context)

    version = f"{_revision(source)} {module.dtype}"
    return Model(info, version, Vocabulary(tokenizer, module, info), Network(module))


def _revision(source: str) -> str:
    """The commit of a hub model, or the times of a folder's files."""
    if not Path(source).is_dir():
        config = transformers.utils.cached_file(source, "config.json", local_files_only=True)
        return Path(config).parent.name
    files = sorted(file for file in Path(source).resolve().iterdir() if file.suffix in _MODEL_FILES)
    return repr([(str(file), file.stat().st_mtime_ns) for file in files])


def _adapted(folder: Path, device: str) -> tuple[Any, Any]:
    """A LoRA adapter, merged into the model that it was trained on."""
    import peft

    if not (folder / "adapter_model.safetensors").is_file():  # peft would turn to a pickle.
        raise ValueError("it has no adapter_model.safetensors")
    config = peft.LoraConfig.from_pretrained(folder)
    tokenizer, module = _read(config.base_model_name_or_path, device)
    adapted = peft.PeftModel.from_pretrained(module, folder, config=config)
    return tokenizer, adapted.merge_and_unload().eval()


def _read(source: str, device: str) -> tuple[Any, Any]:
    # Otherwise transformers asks a service on the hub to convert weights that are pickled.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)
    seq2seq = config.is_encoder_decoder
    kind = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    module, report = kind.from_pretrained(
        source,
        dtype=pick_dtype(torch, device),
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := report["missing_keys"]:  # They would be filled with random numbers.
        raise ValueError(f"its weights lack {min(missing)}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if tokenizer.backend_tokenizer.get_vocab_size() <= len(tokenizer.added_tokens_decoder) + 1:
        raise ValueError("it has no tokenizer files")
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if type(child).__name__ == "NewGELUActivation":  # The same function, but fused.
                setattr(parent, name, torch.nn.GELU(approximate="tanh"))
    return tokenizer, module.to(device).eval()


def _gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")[:300] or type(error).__name__
