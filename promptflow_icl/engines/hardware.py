"""Where a torch model runs, in which precision, and how it is laid out for speed."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from promptflow_icl.errors import DefinitionError, needs_extra
from promptflow_icl.lm.backend import PRECISIONS, Precision

_exact = ContextVar("exact", default=False)

# vLLM claims most of a GPU. With less than this free, a small model is safer on the CPU.
_FREE_GPU_BYTES = 2 * 2**30
# A layer with fewer outputs than this gives scores, which bfloat16 would round into ties.
_NARROW = 32
# Packing gains nothing on smaller matrices or fewer tokens, and costs a copy of the weights.
_WIDE, _FEW_TOKENS, _MOST_PACKED = 512, 4, 2**28


def import_torch(feature: str) -> Any:
    """Import torch and transformers, with their telemetry, loading bars and advice off."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # oneDNN keeps buffers for each length of input that it has seen, which adds up to a gigabyte.
    os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "32")
    warnings.filterwarnings("ignore", "IProgress not found")  # tqdm's, in a notebook.
    with needs_extra(feature):
        import huggingface_hub.utils.logging
        import torch
        import transformers
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.utils.logging.set_verbosity(logging.ERROR)
    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
    return torch


def pick_device(torch: Any, device: str | None = None) -> str:
    """`device` if given, else a GPU that has memory free, else the CPU."""
    if device is not None:
        return device
    for number in range(torch.cuda.device_count()):
        if torch.cuda.mem_get_info(number)[0] >= _FREE_GPU_BYTES:
            return f"cuda:{number}"
    return "cpu"


def asked_precision() -> Precision | None:
    """What ICL_PRECISION says. It applies to every model in the process."""
    name = os.environ.get("ICL_PRECISION", "").strip().lower()
    if name and name not in PRECISIONS:
        raise DefinitionError(f"ICL_PRECISION is one of {', '.join(PRECISIONS)}, not '{name}'.")
    return next((precision for precision in PRECISIONS if precision == name), None)


@contextmanager
def exactly() -> Iterator[None]:
    """Within this, a model in mixed precision computes in float32."""
    before = _exact.set(True)
    try:
        yield
    finally:
        _exact.reset(before)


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
    packs = not mixed and first.is_cpu and first.dtype == torch.float32
    packs = packs and torch.backends.mkldnn.is_available()
    packs = packs and sum(weight.numel() for weight in module.parameters()) <= _MOST_PACKED
    head = getattr(module, "get_output_embeddings", lambda: None)()
    for parent in list(module.modules()):
        for name, layer in parent.named_children():
            kind = type(layer).__name__
            if kind == "NewGELUActivation":  # The same function, but fused.
                setattr(parent, name, torch.nn.GELU(approximate="tanh"))
            if kind in ("Linear", "Conv1D") and mixed and layer is not head:
                _mix(layer, layer.weight.data.T if kind == "Conv1D" else layer.weight.data)
            elif kind == "Linear" and packs and min(layer.weight.shape) >= _WIDE:
                _pack(layer)
    return "mixed" if mixed else str(first.dtype).removeprefix("torch.")


def has_bfloat16(torch: Any, device: Any) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.get_device_capability(device) >= (8, 0))
    return bool(device.type == "cpu" and torch.cpu._is_avx512_bf16_supported())


def _mix(layer: Any, weight: Any) -> None:
    """Only the product is in bfloat16. Sums, norms, attention and logits stay in float32."""
    from torch.nn.functional import linear

    half, bias = weight.bfloat16().contiguous(), layer.bias

    def forward(inputs: Any) -> Any:
        if _exact.get():
            return linear(inputs, weight, bias)
        product = linear(inputs.bfloat16(), half).float()
        return product if bias is None else product + bias

    if len(weight) >= _NARROW:
        layer.forward = forward


def _pack(layer: Any) -> None:
    """Lay the weights out for oneDNN once, and not at every product."""
    import torch

    weight, bias = layer.weight.data, layer.bias
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 256)

    def forward(inputs: Any) -> Any:
        if torch.is_grad_enabled() or inputs.shape[:-1].numel() < _FEW_TOKENS:
            return torch.nn.functional.linear(inputs, weight, bias)
        return torch.ops.mkldnn._linear_pointwise(inputs, packed, bias, "none", [], "")

    layer.forward = forward
