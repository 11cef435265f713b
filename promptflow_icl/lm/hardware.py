"""Where a torch model runs, in which precision, and without the libraries' chatter."""

import logging
import os
from typing import Any

from promptflow_icl.errors import needs_extra

# vLLM claims most of a GPU. With less than this free, a small model is safer on the CPU.
_FREE_GPU_BYTES = 2 * 2**30


def import_torch(feature: str) -> Any:
    """Import torch and transformers, with their telemetry, loading bars and advice off."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with needs_extra(feature):
        import huggingface_hub.utils.logging
        import torch
        import transformers
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    huggingface_hub.utils.logging.set_verbosity(logging.ERROR)
    return torch


def pick_device(torch: Any, device: str | None = None) -> str:
    """`device` if given, else a GPU that has memory free, else the CPU."""
    if device is not None:
        return device
    for number in range(torch.cuda.device_count()):
        if torch.cuda.mem_get_info(number)[0] >= _FREE_GPU_BYTES:
            return f"cuda:{number}"
    return "cpu"


def pick_dtype(torch: Any, device: str) -> Any:
    """bfloat16 where the hardware computes it natively; emulated, it is slower than float32."""
    if device.startswith("cuda"):
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
