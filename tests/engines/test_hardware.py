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
