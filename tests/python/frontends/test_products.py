"""Eager matrix products and conv1d."""

import pytest
import torch
from helpers import assert_same, check, clone_to, counted, seeded, stock
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import torch_accel

PRODUCTS = {
    "linear": lambda x, w, b: F.linear(x, w, b),
    "linear of a vector": lambda x, w, b: F.linear(x[0], w),
    "mv": lambda x, w, b: torch.mv(w, x[0]),
    "addmm": lambda x, w, b: torch.addmm(b.expand(len(x), -1), x, w.t()),
    "matmul": lambda x, w, b: x[None] @ w.t().contiguous(),
    "few columns": lambda x, w, b: w @ x.t(),
    "strided": lambda x, w, b: x[:, ::2] @ w[1:, ::2].t(),
}


@pytest.mark.parametrize("name", PRODUCTS)
@seeded(15)
@given(rows=st.integers(1, 9), inputs=st.integers(1, 70), outputs=st.sampled_from([2, 16, 75, 128]))
def test_any_product_can_run_on_pim(device, name, rows, inputs, outputs):
    torch.manual_seed(0)
    operands = torch.randn(rows, inputs), torch.randn(outputs, inputs), torch.randn(outputs)
    with torch_accel.options(placement="always"):
        assert check(PRODUCTS[name], PRODUCTS[name], device, *operands)["pim_ops"] == 1


def test_auto_takes_few_rows_and_copies_no_weights(device):
    linear = nn.Linear(256, 256)
    ours = clone_to(device, linear)
    counts = check(linear, ours, device, torch.randn(1, 256))
    assert (counts["pim_ops"], counts["pim_weight_loads"]) == (1, 0)
    assert check(linear, ours, device, torch.randn(200, 256))["pim_ops"] == 0


def test_fp16_keeps_a_copy_of_a_linear_layer(device):
    linear, x = nn.Linear(256, 256).to(device), torch.randn(1, 256, device=device)
    with torch_accel.options(precision="fp16"):
        results = [linear(x) for _ in range(3)]
    assert torch_accel.stats()["pim_weight_loads"] == 1
    assert 1e-5 < (results[-1] - linear(x)).abs().max() < 2e-3


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@seeded(40)
@given(
    channels=st.tuples(st.integers(1, 5), st.integers(1, 9), st.integers(1, 3)),
    geometry=st.tuples(st.integers(1, 4), st.integers(1, 3), st.integers(0, 3), st.integers(1, 2)),
    batch=st.integers(1, 2),
    bias=st.booleans(),
)
def test_any_short_conv1d_runs_on_pim(device, channels, geometry, batch, bias):
    torch.manual_seed(0)
    inputs, outputs, groups = channels
    conv = nn.Conv1d(inputs * groups, outputs * groups, *geometry, groups, bias)
    x = torch.randn(batch, 8, inputs * groups).transpose(1, 2)
    ours = clone_to(device, conv)
    assert check(conv, ours, device, x)["pim_ops"] == 1
    assert ours(x.to(device)).stride() == stock(conv, x).stride()


def test_gradients_flow_through_products(device):
    def gradients(model, x):
        return torch.autograd.grad(model(x).square().sum(), [*model.parameters()])

    model, x = (
        nn.Sequential(nn.Conv1d(3, 64, 3), nn.Flatten(), nn.Linear(128, 128)),
        torch.randn(1, 3, 4),
    )
    got, counts = counted(gradients, clone_to(device, model), x.to(device))
    assert_same(got, stock(gradients, model, x))
    assert counts["pim_ops"] >= 2
