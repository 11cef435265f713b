"""From a spec and its options to a model."""

import functools
import json
import math
import os
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from promptflow_icl.errors import DefinitionError
from promptflow_icl.files import PathLike
from promptflow_icl.lm.backend import PRECISIONS, Backend, Precision

DEFAULT_MODEL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
SPEC_HELP = """\
  http://host:8000   a running vLLM, or another OpenAI-compatible server
  vllm:MODEL         start vLLM with this model, and stop it at exit
  hf:MODEL           run a Hugging Face model, or a folder, in this process"""

_SERVER_OPTIONS = {"model", "api_key", "timeout", "concurrency", "mode", "extra_body", "thinking"}
_OPTIONS = {
    "http": {"cache", *_SERVER_OPTIONS},
    "https": {"cache", *_SERVER_OPTIONS},
    "vllm": {"cache", "flags", *_SERVER_OPTIONS},
    "hf": {"cache", "device", "precision", "timeout", "concurrency", "mode", "thinking"},
}
_OWN_FIELDS = ("model", "messages", "prompt", "n", "stream")


def connect(
    spec: str | None = None,
    *,
    model: str | None = None,
    api_key: str | None = None,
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
    """The model that `spec` names: `http://host:8000`, `vllm:MODEL [flags]` or `hf:MODEL`.

    With no spec it is ICL_LM, or else a small embedded model. Only `vllm:` does any work before
    the first call. docs/models.md describes the options.
    """
    given = {name: value for name, value in locals().items() if name != "spec"}
    options = {name: value for name, value in given.items() if value is not None}
    if spec is None:
        spec = environment_spec() or DEFAULT_MODEL
    kind, target = _split(spec)
    for name, value in options.items():
        if name not in _OPTIONS[kind]:
            takes = ", ".join(sorted(_OPTIONS[kind]))
            raise DefinitionError(f"{name}= does not apply to {kind}: models, which take {takes}.")
        is_valid, expected = _VALUES[name]
        if not is_valid(value):
            raise DefinitionError(f"{name}= must be {expected}.")
    reopen = None if kind == "vllm" else functools.partial(connect, spec, **options)
    options.pop("cache", None)
    if cache is None:
        lm = _open(kind, target, options)
    else:
        from promptflow_icl.lm.cache import CachedLM, ReplyStore

        store = ReplyStore(cache)  # A bad file is found before a server is started.
        lm = CachedLM(_open(kind, target, options), store)
    lm.reopen = reopen
    return lm


def environment_spec() -> str:
    return os.environ.get("ICL_LM", "").strip()


def kind_of(spec: str) -> str:
    """One of "http", "https", "vllm" and "hf"."""
    return _split(spec)[0]


def _split(spec: object) -> tuple[str, str]:
    kind, _, target = spec.strip().partition(":") if isinstance(spec, str) else ("", "", "")
    if kind.lower() in _OPTIONS and target.strip():
        return kind.lower(), target.strip()
    # Whatever stands before an @ or after the address may be a key.
    shown = re.sub(r"^.*@|(?<=[?\s]).*", "...", str(spec), flags=re.DOTALL)
    raise DefinitionError(f"'{shown}' is not a model spec. Use one of these:\n{SPEC_HELP}")


def _open(kind: str, target: str, options: dict[str, Any]) -> Backend:
    # Each back end has slow imports of its own.
    if kind == "hf":
        from promptflow_icl.engines.engine import EmbeddedLM

        return EmbeddedLM(target, **options)
    if kind == "vllm":
        from promptflow_icl.lm.launcher import LaunchedLM

        flags = _words(options.pop("flags", ()))
        return LaunchedLM([*_words(target), *flags], **options)

    from promptflow_icl.lm.endpoint import Endpoint
    from promptflow_icl.lm.server import ServerLM

    link = {
        key: options.pop(key) for key in ("api_key", "timeout", "concurrency") if key in options
    }
    address, _, model = target.partition("#")
    if model:
        options["model"] = model
    return ServerLM(Endpoint(f"{kind}:{address}", **link), **options)


def _words(flags: str | Sequence[str]) -> list[str]:
    try:
        return shlex.split(flags) if isinstance(flags, str) else list(flags)
    except ValueError as error:
        raise DefinitionError(f"The flags for vLLM cannot be read: {error}.") from None


def _is_body(value: Any) -> bool:
    try:
        fields = json.loads(json.dumps({**value}, allow_nan=False))
    except (TypeError, ValueError):
        return False
    template = fields.get("chat_template_kwargs", {})
    return isinstance(template, dict) and fields.keys().isdisjoint(_OWN_FIELDS)


_VALUES: dict[str, tuple[Callable[[Any], object], str]] = {
    "model": (lambda v: isinstance(v, str) and v.strip(), "the name of a served model"),
    "api_key": (lambda v: isinstance(v, str), "a string"),
    "timeout": (lambda v: type(v) in (int, float) and 0 < v < math.inf, "seconds, above 0"),
    "concurrency": (lambda v: type(v) is int and v > 0, "a whole number, 1 or more"),
    "cache": (lambda v: isinstance(v, str | os.PathLike) and v, "the path of a file"),
    "mode": (lambda v: v in ("chat", "completion"), '"chat" or "completion"'),
    "extra_body": (_is_body, f"a dict of JSON values that sets none of {', '.join(_OWN_FIELDS)}"),
    "thinking": (lambda v: isinstance(v, bool), "True or False"),
    "device": (
        lambda v: isinstance(v, str) and re.fullmatch(r"cpu|(cuda|mps|xpu)(:\d+)?", v),
        'a torch device, such as "cpu" or "cuda:0"',
    ),
    "precision": (lambda v: v in PRECISIONS, " or ".join(PRECISIONS)),
    "flags": (
        lambda v: isinstance(v, Sequence) and all(isinstance(word, str) for word in v),
        "a string, or a list of strings",
    ),
}
