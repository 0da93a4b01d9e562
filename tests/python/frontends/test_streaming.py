"""Whole TorchScript chunks as one pim program."""

import pytest
import torch
from helpers import (
    WARM_UP_CALLS,
    assert_same,
    check,
    clone_to,
    compiled,
    counted,
    seeded,
    statements,
    stock,
    to,
    with_statistics,
)
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import torch_accel

pytestmark = pytest.mark.usefixtures("no_grad")

# Statements on `y` of shape [2, 4, 6], which is computed, and on `v` of shape [4], which is given.
FUSED = """
    y = y + v[:, None] * 2 - 1; y = torch.sub(3 - y, y.abs(), alpha=0.5) / 4
    y = y / (y.square() + 1); y = torch.maximum(y, -y[:1]); y = torch.minimum(y, v[0])
    y = (y.pow(2) + 0.1).sqrt(); y = (y * y + 1).rsqrt().reciprocal(); y = y.clamp(max=2).exp()
    y = (y.abs() + 0.1).log(); y = (y.abs() + 0.1).log10(); y = y.abs().log1p()
    y = y.clamp(-0.5, 0.7); y = F.relu6(y * 5); y = F.leaky_relu(y, 0.2); y = F.prelu(y, v)
    y = F.elu(y, 0.7); y = F.softplus(y); y = F.gelu(y); y = F.gelu(y, approximate='tanh')
    y = F.silu(y); y = F.hardswish(y); y = F.hardsigmoid(y); y = y.sigmoid(); y = y.tanh()
    y = F.mish(y * 30); y = F.hardtanh(y)
    y = F.dropout(y, 0.5, False); y = y.float().relu(); y = y.softmax(1)
    y = y.log_softmax(-1); y = y - y.mean([0, 2], keepdim=True); y = y + y.sum() / 48
    y = y + y.amax(1)[:, None]; y = y + torch.linalg.vector_norm(y, 2, [-1], True)
    y = F.layer_norm(y, [6]); y = F.layer_norm(y.transpose(1, 2), [4], v, v).transpose(1, 2)
    y = F.group_norm(y.contiguous(), 2, v, v); y = torch.rms_norm(y, [4, 6])
    y = F.batch_norm(y, v, v.abs() + 1, v); y = y.transpose(0, 2).reshape(2, 4, 6)
    y = y.permute(2, 0, 1).flatten(1).t().reshape(2, 4, 6)
    y = torch.cat([y[:, :, 4:], y[:, :, :4]], 2); y = torch.stack(y.unbind(1), 2).transpose(1, 2)
    y = torch.cat([y.chunk(2, 1)[1], torch.ones(2, 2, 6, device=y.device)], 1)
    y = y + torch.zeros_like(y); y = F.pad(y, (1, 2, 1, 0), value=3.0)[:, :4, 1:7]
    y = F.pad(y, (4, 3), mode='reflect')[:, :, ::2][:, :, 1:]
    y = F.pad(y, (2, 4), mode='replicate')[:, :, ::2]; y = y[:1].expand(2, 4, 6) * 2
    y = y.clone().detach(); y = F.conv1d(y, v.expand(4, 4)[:, :, None], v) / 4
    y = F.conv1d(y, v.view(4, 1, 1).expand(4, 1, 3), padding=1, groups=4); y.mul_(0.5); y[0].tanh_()
    y[:, 1] = v[2]; y[:, :, :2] += y[:, :, 4:]; y[:, :, 1:] = y[:, :, :-1].clone()
    kept.append(y[1]); kept.append(y.transpose(0, 1))
"""
ON_ATEN = """
    y = y.abs().pow(0.3); y = y.double().sigmoid().float(); y = y + (y * 0 + 2.5).long()
    y = y.sin(); y = F.pad(y, (-1, 1)); y = F.pad(y, (1, 0), mode='circular')[:, :, :6]
    y = y @ y.transpose(1, 2) @ y / 20; y = y * float(y[0, 0, 0].tanh()); v.mul_(0.9); v[1:].neg_()
    y = torch.cat([y, y[:0]])
"""


def function_of(lines):
    body = ["kept: List[Tensor] = []", "y = F.linear(x, w)", *lines, "return y, kept"]
    source = "def chunk(x, w, v):\n" + "".join(f"    {line}\n" for line in body)
    scope = {"torch": torch, "F": nn.functional, "Tensor": torch.Tensor, "List": list}
    exec(source, scope)
    unit = torch.jit.CompilationUnit()
    unit.define(source, rcb=scope.get)
    return scope["chunk"], unit.chunk


def compare(device, lines):
    torch.manual_seed(0)
    reference, scripted = function_of(lines)
    inputs = torch.randn(2, 4, 5), torch.randn(6, 5) / 2, torch.randn(4)
    for _ in range(WARM_UP_CALLS + 1):
        ours, theirs = ([each.to(d, copy=True) for each in inputs] for d in (device, "cpu"))
        got, counts = counted(scripted, *ours)
    want = stock(reference, *theirs)
    assert_same((got, ours), (want, theirs))
    assert got[0].stride() == want[0].stride()
    return counts


@pytest.mark.parametrize("line", statements(FUSED))
def test_each_small_op_joins_the_program(device, line):
    counts = compare(device, [line, "y = y * 2"])
    assert (counts["fusion_groups"], counts["aten_ops"]) == (1, 0)
    assert counts["pim_ops"] >= 2


@pytest.mark.parametrize("line", statements(ON_ATEN))
def test_other_ops_run_on_aten_between_programs(device, line):
    assert compare(device, [line, "y = y * 2"])["fusion_groups"] >= 1


@seeded(80)
@given(st.lists(st.sampled_from(statements(FUSED) + statements(ON_ATEN)), min_size=2, max_size=7))
def test_any_chain_of_them(device, lines):
    assert compare(device, lines)["pim_ops"] > 0


class HandWrittenCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.w_ih, self.w_hh = (nn.Parameter(torch.randn(64, 16) / 4) for _ in range(2))
        self.bias = nn.Parameter(torch.randn(64))

    def forward(self, xs):
        h, c = torch.zeros_like(xs[0]), torch.zeros_like(xs[0])
        for step in range(len(xs)):
            gates = torch.mm(xs[step], self.w_ih.t()) + torch.mm(h, self.w_hh.t()) + self.bias
            i, f, g, o = gates.chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return h, c


def test_a_hand_written_cell_is_one_program_a_step(device):
    cell, xs = HandWrittenCell(), torch.randn(300, 1, 16)
    counts = check(
        cell, torch.jit.script(clone_to(device, cell)), device, xs, warm_up=WARM_UP_CALLS
    )
    assert (counts["fusion_groups"], counts["aten_ops"], counts["pim_weight_loads"]) == (300, 0, 0)


class Denoiser(nn.Module):
    """Keeps its state in attributes, and branches on them."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(8, 16, 3), nn.BatchNorm1d(16)
        self.gru, self.head = nn.GRU(16, 24, 2, batch_first=True), nn.Linear(24, 8)
        self.register_buffer("context", torch.zeros(1, 8, 2))
        self.register_buffer("state", torch.zeros(2, 1, 24))
        self.frames = 0

    def forward(self, x):
        window = torch.cat([self.context, x.abs().log1p()], 2)
        self.context = window[:, :, -2:]
        self.frames += 1
        y, state = self.gru(self.norm(self.conv(window)).relu().transpose(1, 2), self.state)
        self.state = state
        mask = self.head(y).sigmoid().transpose(1, 2)
        return x * mask


@pytest.mark.parametrize("form", ["scripted", "loaded", "frozen"])
def test_a_stateful_model_is_one_program_a_chunk(device, form):
    model = with_statistics(Denoiser())
    ours = compiled(form, clone_to(device, model))
    for _ in range(100):
        counts = check(model, ours, device, torch.randn(1, 8, 2))
    assert (counts["fusion_groups"], counts["aten_ops"], counts["pim_weight_loads"]) == (1, 0, 0)


def test_a_trace_with_its_wrapped_numbers_is_one_program(device):
    linear = nn.Linear(6, 6).requires_grad_(False)

    def scaled(layer):
        return lambda x: (1 - layer(x * 0.5).view(x.size(0), 2, 3) / 3).relu()

    x = torch.randn(2, 6)
    traced = torch.jit.trace(scaled(clone_to(device, linear)), to(device, x))
    counts = check(scaled(linear), traced, device, x, warm_up=WARM_UP_CALLS)
    assert (counts["fusion_groups"], counts["aten_ops"]) == (1, 0)


def test_a_large_batch_is_left_to_aten_and_a_small_one_comes_back(device, request):
    torch.use_deterministic_algorithms(True)  # Or `auto` may time pim on the large one.
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    model = nn.Sequential(nn.Linear(16, 12), nn.ReLU())
    ours = torch.jit.script(clone_to(device, model))
    for _ in range(40):
        counts = check(model, ours, device, torch.randn(500, 16))
    assert counts["pim_ops"] == 0
    assert check(model, ours, device, torch.randn(1, 16))["fusion_groups"] == 1
    assert torch_accel.stats()["pim_ops"] == 2


def test_numbers_that_an_early_exit_skips_are_not_touched(device):
    def leaves_early(x, w):
        if x.is_contiguous():
            x = x.sin()
            if x.size(0) > 2:
                return x
            rows = x.size(0)
        else:
            rows = 1
        return nn.functional.linear(x, w)[:, : rows + 1]

    scripted, w = torch.jit.script(leaves_early), torch.randn(4, 4)
    counts = check(leaves_early, scripted, device, torch.randn(1, 4), w, warm_up=WARM_UP_CALLS)
    assert counts["fusion_groups"] == 1
    check(leaves_early, scripted, device, torch.randn(3, 4), w)


def test_an_attribute_written_before_an_error_stays_written(device):
    ours = torch.jit.script(Denoiser().eval().to(device))
    for _ in range(3):
        ours(torch.randn(1, 8, 2, device=device))
    ours.state = torch.zeros(2, 1, 23, device=device)
    with pytest.raises(torch.jit.Error, match="Expected hidden size"):
        ours(torch.randn(1, 8, 2, device=device))
    assert ours.frames == 4


def test_a_detached_result_is_no_view(device):
    _, scripted = function_of(["kept.append(y.detach())", "y = y * 2"])
    inputs = to(device, (torch.randn(2, 4, 5), torch.randn(6, 5), torch.randn(4)))
    for _ in range(WARM_UP_CALLS + 1):
        (_, (detached,)), counts = counted(scripted, *inputs)
    assert counts["fusion_groups"] == 1
    assert not detached._is_view()
