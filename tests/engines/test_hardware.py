from types import SimpleNamespace

import pytest
import torch

from promptflow_icl.engines import hardware


@pytest.fixture
def encoder(monkeypatch):
    monkeypatch.delenv("ICL_PRECISION", raising=False)
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Linear(512, 1))


@pytest.mark.parametrize(
    ("native", "asked", "used"),
    [(False, None, "float32"), (True, None, "mixed"), (True, "float32", "float32")],
)
def test_bfloat16_is_used_only_where_it_is_native(encoder, monkeypatch, native, asked, used):
    monkeypatch.setattr(hardware, "has_bfloat16", lambda *_: native)
    inputs = torch.randn(2, 5, 512)
    with torch.inference_mode():
        before = encoder(inputs)
    assert hardware.accelerate(encoder, asked) == used
    with torch.inference_mode():
        error = (encoder(inputs) - before).abs().max()
    assert 1e-4 < error < 0.01 if used == "mixed" else error < 1e-5


@pytest.mark.parametrize("precision", ["float32", "mixed"])
def test_gradients_still_flow_through_for_an_adapter(encoder, precision):
    inputs = torch.randn(3, 512, requires_grad=True)
    [before] = torch.autograd.grad(encoder(inputs).sum(), inputs)
    hardware.accelerate(encoder, precision)
    [after] = torch.autograd.grad(encoder(inputs).sum(), inputs)
    assert torch.allclose(after, before, atol=1e-3)


def with_gpus(*free, available=True, capability=(8, 0)):
    """A stand-in for torch. A GPU with None free cannot even be asked."""

    def mem_get_info(number):
        if not available or free[number] is None:
            raise RuntimeError("CUDA error")
        return free[number] * 2**30, 0

    cuda = SimpleNamespace(
        is_available=lambda: available,
        device_count=lambda: len(free),
        mem_get_info=mem_get_info,
        get_device_capability=lambda _: capability,
    )
    return SimpleNamespace(cuda=cuda, device=torch.device)


def test_the_first_gpu_with_room_is_picked_and_an_old_driver_means_the_cpu():
    assert hardware.pick_device(with_gpus(1, None, 8)) == "cuda:2"
    assert hardware.pick_device(with_gpus(1)) == "cpu"
    assert hardware.pick_device(with_gpus(8, available=False)) == "cpu"


@pytest.mark.parametrize(
    ("capability", "family", "published", "loaded"),
    [
        ((8, 0), "llama", torch.bfloat16, "auto"),
        ((7, 5), "llama", torch.bfloat16, "float16"),
        ((7, 5), "llama", torch.float32, "float32"),
        ((7, 5), "gemma3", torch.bfloat16, "float32"),
    ],
)
def test_a_gpu_with_no_bfloat16_gets_float16(capability, family, published, loaded):
    config = SimpleNamespace(dtype=published, model_type=family)
    gpu = with_gpus(8, capability=capability)
    assert hardware.weights_dtype(gpu, "cuda:0", None, config) == loaded
