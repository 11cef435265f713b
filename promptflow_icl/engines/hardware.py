"""Where a torch model runs, and in which precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from promptflow_icl.engines.internals import cpu_has_bfloat16
from promptflow_icl.errors import DefinitionError, needs_extra
from promptflow_icl.lm.backend import PRECISIONS, Precision
from promptflow_icl.lm.quiet import import_hub

_float32_only = ContextVar("float32_only", default=False)

# vLLM claims most of a GPU. With less than this free, a small model is safer on the CPU.
_FREE_GPU_BYTES = 2 * 2**30
# A layer with fewer outputs than this gives scores, which bfloat16 would round into ties.
_NARROW = 32
# Their activations pass float16's range.
_NEED_FULL_RANGE = ("t5", "mt5", "gemma2", "gemma3", "gemma3_text", "glm4")


def import_torch(feature: str) -> Any:
    """Import torch and transformers, or say which extra the feature needs."""
    with needs_extra(feature):
        import_hub()
        import torch
        import transformers  # noqa: F401
    return torch


def pick_device(torch: Any, device: str | None = None) -> str:
    """`device` if given, else a GPU that has memory free, else the CPU."""
    if device is not None:
        return device
    # With a driver that is too old for torch, GPUs are counted but not available. torch warns.
    for number in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        with suppress(RuntimeError):  # Even asking takes memory, which a full GPU lacks.
            if torch.cuda.mem_get_info(number)[0] >= _FREE_GPU_BYTES:
                return f"cuda:{number}"
    return "cpu"


def weights_dtype(torch: Any, device: str, precision: Precision | None, config: Any) -> str:
    """The type in which to load a language model's weights."""
    if precision or not device.startswith("cuda"):
        return "bfloat16" if precision == "bfloat16" else "float32"
    # A GPU's memory is scarce, so there a model stays as small as it was published.
    if has_bfloat16(torch, torch.device(device)):
        return "auto"
    is_half = str(config.dtype).endswith("float16")
    return "float16" if is_half and config.model_type not in _NEED_FULL_RANGE else "float32"


def asked_precision() -> Precision | None:
    """What ICL_PRECISION says. It applies to every model in the process."""
    name = os.environ.get("ICL_PRECISION", "").strip().lower()
    if name and name not in PRECISIONS:
        raise DefinitionError(f"ICL_PRECISION is one of {', '.join(PRECISIONS)}, not '{name}'.")
    return next((precision for precision in PRECISIONS if precision == name), None)


@contextmanager
def in_float32() -> Iterator[None]:
    """Within this, a model in mixed precision computes in float32."""
    before = _float32_only.set(True)
    try:
        yield
    finally:
        _float32_only.reset(before)


@contextmanager
def without_cudnn_attention(torch: Any) -> Iterator[None]:
    """cuDNN plans anew for each length of text, which on an H100 took longer than the pass."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


def accelerate(module: Any, precision: Precision | None = None) -> str:
    """Make a torch model fast for inference, in place, on the device where it is.

    Gives the precision in which it now computes. Unless one is asked for, a float32 model
    becomes mixed where the hardware has bfloat16; emulated, that is slower than float32.
    """
    import torch

    first = next(module.eval().parameters())
    precision = precision or asked_precision()
    mixed = precision != "float32" if precision else has_bfloat16(torch, first.device)
    mixed = mixed and first.dtype == torch.float32
    head = getattr(module, "get_output_embeddings", lambda: None)()
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            kind = type(layer).__name__
            if kind == "NewGELUActivation":  # The same function, but fused.
                setattr(parent, name, torch.nn.GELU(approximate="tanh"))
            if kind in ("Linear", "Conv1D") and mixed and layer is not head:
                _use_bfloat16_product(
                    layer, layer.weight.data.T if kind == "Conv1D" else layer.weight.data
                )
    return "mixed" if mixed else str(first.dtype).removeprefix("torch.")


def has_bfloat16(torch: Any, device: Any) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.get_device_capability(device) >= (8, 0))
    return bool(device.type == "cpu" and cpu_has_bfloat16(torch))


def _use_bfloat16_product(layer: Any, weight: Any) -> None:
    """Only the product is in bfloat16. Sums, norms, attention and logits stay in float32."""
    from torch.nn.functional import linear

    half, bias = weight.bfloat16().contiguous(), layer.bias

    def forward(inputs: Any) -> Any:
        if _float32_only.get():
            return linear(inputs, weight, bias)
        product = linear(inputs.bfloat16(), half).float()
        return product if bias is None else product + bias

    if len(weight) >= _NARROW:
        layer.forward = forward
