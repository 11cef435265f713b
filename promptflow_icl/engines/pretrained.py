"""Reading a model that someone else made: from the disk if it is there, with no code or pickle."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar

from promptflow_icl.engines.hardware import accelerate, import_torch, pick_device
from promptflow_icl.engines.internals import refusing_pickles, was_loaded
from promptflow_icl.errors import Error, LMUnavailable, needs_extra
from promptflow_icl.lm.quiet import quietly
from promptflow_icl.progress import announce

T = TypeVar("T")

# These outrank a model's own configuration files, which could ask for the opposite.
SAFE_WEIGHTS = {"use_safetensors": True, "weights_only": True}
_HUB_SECONDS = 5
_ADVICE = "Give the name or folder of one that has safetensors weights and no code of its own."
_ABSENT = (
    "it is not on this machine, and the Hugging Face hub cannot be reached. "
    "Check the name and the network, or give the folder of a copy."
)


def load_pretrained(name: str, role: str, read: Callable[..., T], key_file: str) -> T:
    """What `read(source, trust_remote_code=, local_files_only=)` gives for a name or folder.

    The hub is not asked if its cache has the top-level file `key_file`, and reading succeeds.
    Call this with `worker.compute` held, as a worker's handler is.
    """
    with quietly():
        return _load(name, role, read, key_file)


def _load(name: str, role: str, read: Callable[..., T], key_file: str) -> T:
    from huggingface_hub import try_to_load_from_cache

    def attempt(source: str, local: bool) -> T:
        with refusing_pickles():
            return read(source, trust_remote_code=False, local_files_only=local)

    folder = Path(name).expanduser()
    if not folder.is_dir() and (name.startswith((".", "/", "~")) or name.count("/") > 1):
        raise LMUnavailable(f"Cannot load the {role}: there is no model folder at {name}.")
    absent = False
    try:
        if folder.is_dir():
            return attempt(str(folder.resolve()), True)
        if isinstance(cached := try_to_load_from_cache(name, key_file), str):
            # By its folder: given a name, transformers asks the hub even with local_files_only.
            try:
                return attempt(str(Path(cached).parent), True)
            except Exception:  # Its download may have been cut short.
                if not _hub_answers(name):
                    raise
        offline = not _hub_answers(name)
        absent = offline and not try_to_load_from_cache(name, "config.json")
        if not offline:
            announce(f"Downloading the {role} {name!r}, once.")
        return attempt(name, offline)
    except Error:
        raise
    except Exception as error:  # The hub, the parsers and torch each have errors of their own.
        cause = _ABSENT if absent else f"{_first_line(error)}. {_ADVICE}"
        raise LMUnavailable(f"Cannot load the {role} '{name}': {cause}") from error


def load_encoder(
    role: Literal["embedder", "reranker", "verifier"], name: str, device: str | None
) -> Any:
    """A sentence-transformers model, ready for inference. A reranker gives logits."""
    torch = import_torch(f"The {role}")
    with needs_extra(f"The {role}"):
        from sentence_transformers import CrossEncoder, SentenceTransformer
    device = usable_device(torch, device)
    scorer = functools.partial(CrossEncoder, activation_fn=torch.nn.Identity())

    def read(source: str, **hub: bool) -> Any:
        kind = SentenceTransformer if role == "embedder" else scorer
        model = kind(
            source, device=device, model_kwargs={"dtype": "float32", **SAFE_WEIGHTS}, **hub
        )
        check_tokenizer(model.tokenizer)
        for part in (layer.auto_model for layer in model if hasattr(layer, "auto_model")):
            weights = part.named_parameters()
            known = {key: was_loaded(weight) for key, weight in weights if "pooler" not in key}
            if any(known.values()) and not all(known.values()):
                raise ValueError(f"its weights lack {min(known, key=known.__getitem__)}")
        return model

    # Without modules.json, an embedder would be given mean pooling, and no error.
    key_file = "modules.json" if role == "embedder" else "tokenizer_config.json"
    model = load_pretrained(name, role, read, key_file)
    accelerate(model)
    return model


def usable_device(torch: Any, device: str | None) -> str:
    try:
        torch.empty(1, device=(device := pick_device(torch, device)))
    except (AssertionError, RuntimeError, ImportError) as error:
        raise LMUnavailable(f"Device '{device}' cannot be used: {_first_line(error)}.") from error
    return device


def check_tokenizer(tokenizer: Any) -> None:
    """Without its files, transformers makes a tokenizer that reads every word as unknown."""
    if len(tokenizer.get_vocab()) <= len(getattr(tokenizer, "added_tokens_decoder", ())) + 1:
        raise ValueError("it has no tokenizer files")


def _hub_answers(name: str) -> bool:
    """One short try. The libraries would retry each of a dozen files for half a minute."""
    import huggingface_hub as hub

    try:
        hub.get_session().head(hub.hf_hub_url(name, "config.json"), timeout=_HUB_SECONDS)
    except Exception:  # Its HTTP library differs between versions.
        return False
    return True


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")[:300] or type(error).__name__
