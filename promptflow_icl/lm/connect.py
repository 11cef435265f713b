"""From a spec and its options to a model."""

import functools
import os
import pkgutil
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from promptflow_icl.errors import DefinitionError
from promptflow_icl.files import PathLike
from promptflow_icl.lm.backend import Backend, Precision

DEFAULT_MODEL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
SPEC_HELP = """\
  http://host:8000   a running vLLM, llama.cpp, Ollama or other OpenAI-compatible server
  URL#MODEL          one of the models that it lists, as in http://localhost:11434#qwen3:4b
  vllm:MODEL         start vLLM with this model, and stop it at exit
  hf:MODEL           run a Hugging Face model, or a folder, in this process"""

_COMMON = ("cache", "concurrency", "mode", "thinking", "timeout")
_SERVER = (*_COMMON, "api_key", "extra_body", "headers", "model")
# For each scheme, the class that takes the whole spec, and its options. Classes are named and not
# imported, as each has slow imports of its own.
_BACKENDS = {
    "http": ("promptflow_icl.lm.server:ServerLM", _SERVER),
    "https": ("promptflow_icl.lm.server:ServerLM", _SERVER),
    "vllm": ("promptflow_icl.lm.launcher:LaunchedLM", (*_SERVER, "flags")),
    "hf": ("promptflow_icl.engines.engine:EmbeddedLM", (*_COMMON, "device", "precision")),
}


def connect(
    spec: str | None = None,
    *,
    model: str | None = None,
    api_key: str | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float | None = None,
    concurrency: int | None = None,
    cache: PathLike | None = None,
    mode: Literal["chat", "completion"] | None = None,
    extra_body: Mapping[str, Any] | None = None,
    thinking: bool | None = None,
    device: str | None = None,
    precision: Precision | None = None,
    flags: str | Sequence[str] | None = None,
) -> Backend:
    """The model that `spec` names: `http://host:8000[#MODEL]`, `vllm:MODEL [flags]` or `hf:MODEL`.

    With no spec it is ICL_LM, or else a small embedded model. Only `vllm:` does any work before
    the first call. docs/models.md describes the options.
    """
    given = {name: value for name, value in locals().items() if name != "spec"}
    options = {name: value for name, value in given.items() if value is not None}
    if spec is None:
        spec = environment_spec() or DEFAULT_MODEL
    kind, target = _split(spec)
    class_name, accepted = _BACKENDS[kind]
    if stray := [name for name in options if name not in accepted]:
        takes = ", ".join(sorted(accepted))
        raise DefinitionError(f"{stray[0]}= does not apply to {kind}: models, which take {takes}.")
    if options:
        from promptflow_icl.lm.options import check_values

        check_values(options)

    reopen = None if kind == "vllm" else functools.partial(connect, spec, **options)
    options.pop("cache", None)
    backend = functools.partial(pkgutil.resolve_name(class_name), f"{kind}:{target}", **options)
    lm: Backend
    if cache is None:
        lm = backend()
    else:
        from promptflow_icl.lm.cache import CachedLM, ReplyStore

        store = ReplyStore(cache)  # A bad file is found before a server is started.
        lm = CachedLM(backend(), store)
    lm.reopen = reopen
    return lm


def environment_spec() -> str:
    return os.environ.get("ICL_LM", "").strip()


def kind_of(spec: str) -> str:
    """One of "http", "https", "vllm" and "hf"."""
    return _split(spec)[0]


def _split(spec: object) -> tuple[str, str]:
    kind, _, target = spec.strip().partition(":") if isinstance(spec, str) else ("", "", "")
    if kind.lower() in _BACKENDS and target.strip():
        return kind.lower(), target.strip()
    # Whatever stands before an @ or after the address may be a key.
    shown = re.sub(r"^.*@|(?<=[?\s]).*", "...", str(spec), flags=re.DOTALL)
    raise DefinitionError(f"'{shown}' is not a model spec. Use one of these:\n{SPEC_HELP}")
