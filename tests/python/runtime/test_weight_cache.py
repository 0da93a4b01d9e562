"""A weight changed by any PyTorch means is seen by the next call."""

import copy
import io

import pytest
import torch
from helpers import (
    WARM_UP_CALLS,
    assert_same,
    check,
    clone_to,
    counted,
    through_dlpack,
    with_statistics,
)
from torch import nn

import torch_accel

pytestmark = pytest.mark.usefixtures("no_grad")

# Smaller weights are hashed on every call, under any setting.
WIDTH = 64


def each_parameter(change):
    return lambda model: [change(parameter) for parameter in model.parameters()]


def step_of(kind, **flavour):
    def step(model):
        for parameter in model.parameters():
            parameter.grad = torch.ones_like(parameter)
        kind(model.parameters(), lr=0.1, **flavour).step()

    return step


def halved_state(model):
    return {name: (value / 2).to(value.dtype) for name, value in model.state_dict().items()}


def from_vector(model):
    vector = nn.utils.parameters_to_vector(model.parameters())
    nn.utils.vector_to_parameters(vector / 2, model.parameters())


CHANGES = {
    "in place": each_parameter(lambda p: p.mul_(0.5)),
    "in inference mode": each_parameter(torch.inference_mode()(lambda p: p.mul_(0.5))),
    "detached": each_parameter(lambda p: p.detach().add_(0.1)),
    "init": each_parameter(nn.init.uniform_),
    "out": each_parameter(lambda p: torch.sin(p + 1, out=p.data)),
    "data in place": each_parameter(lambda p: p.data.add_(0.1)),
    "data copy": each_parameter(lambda p: p.data.copy_(torch.rand(p.shape))),
    "data item": each_parameter(lambda p: p.data.__setitem__(-1, 3)),
    "data replaced": each_parameter(lambda p: setattr(p, "data", p / 2)),
    "storage": each_parameter(lambda p: p.untyped_storage().copy_((p / 2).untyped_storage())),
    "dlpack": each_parameter(lambda p: through_dlpack(p).mul_(0.5)),
    "sgd": step_of(torch.optim.SGD),
    "foreach adam": step_of(torch.optim.Adam, foreach=True),
    "fused adam": step_of(torch.optim.Adam, fused=True),
    "fused sgd": step_of(torch.optim.SGD, fused=True),
    "load_state_dict": lambda model: model.load_state_dict(halved_state(model)),
    "assigned state": lambda model: model.load_state_dict(halved_state(model), assign=True),
    "vector_to_parameters": from_vector,
}


def assert_current(model, device, x, counter):
    assert check(clone_to("cpu", model), model, device, x)[counter] > 0


def conv_and_norm():
    return nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5))


def assert_fused_and_current(scripted, device, x):
    reference = conv_and_norm().eval()
    reference.load_state_dict(scripted.state_dict())
    counts = check(reference, scripted, device, x, warm_up=WARM_UP_CALLS)
    assert (counts["texture_ops"], counts["aten_ops"]) == (2, 0)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("weights", ["auto", "compare", "trusted"])
def test_pim_sees_the_change(device, change, weights):
    lstm, x = nn.LSTM(WIDTH, WIDTH).to(device), torch.randn(2, 4, WIDTH) / WIDTH
    with torch_accel.options(weights=weights):
        for _ in range(6):  # Past the point where repacking stops paying.
            assert_current(lstm, device, x, "pim_ops")
            CHANGES[change](lstm)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.usefixtures("storage")
def test_textures_see_the_change(device, change):
    model = with_statistics(conv_and_norm()).to(device)
    scripted, x = torch.jit.script(model), torch.randn(1, 3, 5, 5)
    for _ in range(2):
        assert_fused_and_current(scripted, device, x)
        CHANGES[change](scripted)


@pytest.mark.usefixtures("storage")
def test_textures_see_statistics_that_training_updated(device):
    model = conv_and_norm().to(device)
    scripted, x = torch.jit.script(model), torch.randn(2, 3, 5, 5) + 3
    for _ in range(2):
        assert_fused_and_current(scripted.eval(), device, x)
        scripted.train()(x.to(device))


@pytest.mark.parametrize("device", ["cpu"], indirect=True)
@pytest.mark.parametrize("calls_before", [0, 3])
@pytest.mark.parametrize("options", [{}, {"weights": "compare", "precision": "fp16"}])
def test_a_numpy_view_may_write_again_and_again(device, calls_before, options):
    cell, x = nn.LSTMCell(WIDTH, WIDTH), torch.randn(6, WIDTH)
    for weight in cell.parameters():
        weight.copy_(weight.half())
    with torch_accel.options(**options):
        for _ in range(calls_before):
            cell(x)
        view = cell.weight_ih.detach().numpy()
        for _ in range(3):
            assert_current(cell, device, x, "pim_ops")
            view *= -2


def test_inference_tensors(device):
    with torch.inference_mode():
        cell, x = nn.LSTMCell(8, 8).to(device), torch.randn(1, 8)
        for _ in range(2):
            assert_current(cell, device, x, "pim_ops")
            cell.weight_ih.mul_(2)


def test_loaded_weights_are_packed_once_and_watched(device):
    file = io.BytesIO()
    torch.save(nn.LSTMCell(8, 8).to(device), file)
    cell, x = torch.load(io.BytesIO(file.getvalue()), weights_only=False), torch.randn(1, 8)
    for _ in range(10):
        cell(x.to(device))
    assert torch_accel.stats()["pim_weight_loads"] == 2
    cell.weight_ih.data.mul_(2)
    assert_current(cell, device, x, "pim_ops")


@pytest.mark.parametrize("weights", ["auto", "trusted"])
def test_reading_a_weight_does_not_load_it_again(device, weights):
    cell, x = nn.LSTMCell(WIDTH, WIDTH).to(device), torch.randn(8, WIDTH, device=device)
    with torch_accel.options(weights=weights):
        cell(x)
        torch.save(cell.state_dict(), io.BytesIO())
        copy.deepcopy(cell)
        assert_same(torch._lazy_clone(cell.weight_ih), cell.weight_ih)
        assert counted(cell, x)[1]["pim_weight_loads"] == 0


def test_a_new_model_at_a_dead_ones_address_gets_its_own_pack(device):
    for _ in range(20):
        assert_current(nn.LSTMCell(8, 8).to(device), device, torch.ones(1, 8), "pim_ops")
