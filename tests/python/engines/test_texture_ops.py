"""Ops that stay in a texture partition, on the host and in OpenCL."""

import pytest
import torch
import torch.nn.functional as F
from helpers import (
    WARM_UP_CALLS,
    assert_same,
    check,
    clone_to,
    compiled,
    counted,
    seeded,
    stock,
    to,
    with_statistics,
)
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

pytestmark = [pytest.mark.texture, pytest.mark.usefixtures("no_grad")]

# y is [2, 10, 9, 8], and holds NaN and both infinities.
STATEMENTS = [
    *(f"F.{name}(y)" for name in ["relu6", "leaky_relu", "sigmoid", "tanh", "silu", "gelu"]),
    *(f"F.{name}(y)" for name in ["hardswish", "hardsigmoid", "elu", "softplus", "mish"]),
    "F.gelu(y, approximate='tanh')",
    "y.clamp(-0.25, 0.5).clamp(min=1.0, max=0.0) + y.clamp(max=0.1)",
    "F.prelu(y, w)",
    "F.prelu(y + y.relu(), w[3:4])",
    "F.prelu(F.max_pool2d(y, 2), w)",
    "F.batch_norm(F.max_pool2d(y, 2), w, v, v, w).relu_()",
    "y * 0.5 - 3",
    "torch.add(y, y.tanh(), alpha=0.25)",
    "w.view(1, 10, 1, 1) * y + v.view(10, 1, 1)",
    "y[:, :1] * y + y[:1] + y[:, 5:6, :1]",
    "y[..., :1] / (y[:, :, :1].abs() + 1)",
    "torch.maximum(y, w[:8]) + torch.minimum(y, -y)",
    "F.max_pool2d(y, 3, 2, 1)",
    "F.max_pool2d(y, (2, 3), (3, 2), 1, 2, True)",
    "F.avg_pool2d(y, 3, 2, 1, True)",
    "F.avg_pool2d(y, (2, 4), 3, 1, True, False)",
    "F.avg_pool2d(y, 2, divisor_override=3)",
    "F.adaptive_avg_pool2d(y, (3, 13))",
    "F.adaptive_max_pool2d(y, (2, 3))",
    "F.max_pool1d(y.flatten(2), 3, 2, 1) + F.avg_pool1d(y.flatten(2), 2)",
    "F.adaptive_avg_pool1d(y[:, :, 2], 3)",
    "y.mean((2, 3))",
    "y.mean(2).relu()",
    "y.sum((0, 3), keepdim=True)",
    "torch.cat([y.mean(1, keepdim=True), y.amax(1, keepdim=True)], 1)",
    "F.interpolate(y, scale_factor=2.0)",
    "F.interpolate(y, scale_factor=1.7)",
    "F.interpolate(y, scale_factor=0.6, recompute_scale_factor=True)",
    "F.interpolate(y, size=(4, 19))",
    "F.interpolate(y[:, :, ::2, 1:], y.shape[2:])",
    "F.interpolate(y[:, :, 0].tanh(), y.shape[2:3], mode='linear')",
    "F.interpolate(y.tanh(), scale_factor=2.5, mode='bilinear')",
    "F.interpolate(y.tanh(), size=(9, 3), mode='bilinear', align_corners=True)",
    "F.interpolate(y.tanh()[:, :, 0], scale_factor=3.0, mode='linear')",
    "torch.cat([y[:, :8], y.relu()], 1)",
    "torch.cat([y, y.relu(), y[:, 3:4]], 1).relu()",
    "torch.cat([y, y[:, :, 1::3]], 2).relu()",
    "torch.cat([y, torch.zeros_like(y)], 0).relu()",
    "y.chunk(2, 1)[0] * y.chunk(2, 1)[1].sigmoid()",
    "y.split([4, 6], 1)[1].relu()",
    "F.pad(y, [1, 2, 0, 3], value=-1.5)",
    "F.pad(y, [0, 0, 1, 0, 3, 2]).relu()",
    *(f"F.pad(y, [1, 3, 2, 0], '{mode}')" for mode in ("reflect", "replicate", "circular")),
    "y.view(2, 2, 5, 9, 8).transpose(1, 2).contiguous().view(2, 10, 9, 8).relu()",
    "F.interpolate(y[:, :, 8], scale_factor=2.0, mode='linear')",
    "F.pixel_shuffle(y[:, :8], 2)",
    "F.pixel_unshuffle(y[:, :, :8], 4)",
    "torch.channel_shuffle(y, 5)",
    "y * y.mean((2, 3), keepdim=True).expand_as(y).type_as(y)",
    "torch.max(y, 1, keepdim=True)[0]",
    "y.contiguous(memory_format=torch.channels_last).relu()",
    "y.transpose(2, 3).relu()",
    "y.permute(0, 2, 3, 1).relu()",
    "F.linear(y.mean((2, 3)), m[:, :10], v).relu()",
    "F.linear(F.max_pool2d(y, 4).flatten(1), m)",
    "y * F.linear(y.mean((2, 3)), m[:, 10:20]).sigmoid().view(2, 10, 1, 1)",
    "F.conv1d(y[:, :, 5], m.view(10, 10, 4), v)",
    "F.conv2d(y[:, 4:8, ::2], m.view(10, 4, 2, 5))",
    "F.conv_transpose2d(y, m.view(10, 10, 2, 2), v, 3, 8, 2)[..., :9, :8] + y",
    "F.glu(y, 1) + F.glu(y[:, :5].repeat(1, 1, 1, 2))",
    "y.mean(2).repeat(3, 1, 2, 1)",
    "F.gelu(F.linear(y.permute(0, 2, 3, 1), m[:7, :10], w[:7]), approximate='tanh') * v[:7]",
    "F.linear(y[:, :, 1].transpose(1, 2), m[:, :10]).transpose(1, 2) + y[:, :, 2]",
    "F.linear(y, m[:, :8], w) + F.linear(y[0, 0, 0], m[:, 8:16])",
    "y.view(2, 2, 5, 9, 8).permute(0, 1, 3, 4, 2).contiguous().sigmoid() * w[:5]",
]

ONLY_ON_THE_HOST = [
    "F.layer_norm(y.permute(0, 2, 3, 1), [10], w, v)",
    "F.layer_norm(y + 300, [8], None, w[:8], 0.5)",
    "F.layer_norm(y[..., :4], [10, 9, 4], m[:9].view(10, 9, 4), y[1, :, :, 4:])",
    "F.layer_norm(y.mean(3), [9], w[:9])",
    "torch.rms_norm(y.permute(0, 2, 3, 1), [10], w, 1e-3)",
    "F.silu(F.group_norm(y, 5, w, v))",
    "F.group_norm(y[:, :, 2], 2)",
    "F.group_norm(y.mean((2, 3)), 2, w)",
    "F.instance_norm(y, weight=w, bias=v)",
    "F.instance_norm(y, w, v, use_input_stats=False)",
    *(f"y.{name}({axis})" for name in ("softmax", "log_softmax") for axis in (0, 1, -1)),
    "(y * 200).flatten(2).softmax(2)",
    "torch.where(y > 0, y, y.exp())",
    "torch.where(y[:, :1] <= y, 1.5, y) + torch.where(y.relu() == 0, w[:8], -2.0)",
    "torch.where(y != y, 0.0, y) * torch.where(y < y[:1], y, 1.0)",
    "F.interpolate(y, scale_factor=1.5, mode='nearest-exact')",
    "F.interpolate(y[:, :, 1], size=5, mode='nearest-exact')",
    "F.interpolate(y.tanh(), scale_factor=2.0, mode='bicubic')",
    "F.interpolate(y.tanh(), size=(9, 5), mode='bicubic', align_corners=True)",
    "F.interpolate(y.tanh(), scale_factor=0.4, mode='bilinear', antialias=True)",
    "F.interpolate(y, size=(4, 3), mode='area')",
]

SOURCE = """
def forward(x, filter, w, v, m):
    y = F.conv2d(x, filter)
    return {}
"""


def operands():
    x = torch.randn(2, 3, 9, 8)
    x[0, 0, 3, 3], x[0, 1, 8, 7] = torch.nan, torch.inf
    terms = [torch.randn(10, 3, 1, 1), torch.randn(10), torch.rand(10) + 0.5, torch.randn(10, 40)]
    return [x, *terms]


def script(statement):
    return torch.jit.CompilationUnit(SOURCE.format(statement), _frames_up=1).forward


def assert_one_partition(statement, inputs):
    names = {"torch": torch, "F": F}
    exec(SOURCE.format(statement), names)
    want = stock(names["forward"], *inputs)
    ours, inputs = script(statement), [tensor.to("accel") for tensor in inputs]
    for _ in range(WARM_UP_CALLS):
        ours(*inputs)
    got, counts = counted(ours, *inputs)
    if "gelu(y)" in statement:  # At infinity, ATen's own kernels disagree.
        got, want = (y.cpu().where(want.isfinite(), 0) for y in (got, want))
    assert_same(got, want)
    assert got.stride() == want.stride()
    assert [counts[name] for name in ("fusion_groups", "pim_ops", "aten_ops")] == [1, 0, 0]


@pytest.mark.parametrize("statement", STATEMENTS)
@pytest.mark.usefixtures("target")
def test_one_partition_gives_stocks_result(statement):
    assert_one_partition(statement, operands())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("statement", ONLY_ON_THE_HOST)
@pytest.mark.usefixtures("on_host")
def test_the_host_keeps_further_ops_in_the_partition(statement, layout):
    x, *terms = operands()
    assert_one_partition(statement, [x.contiguous(memory_format=layout), *terms])


@seeded(60)
@given(
    sizes=st.tuples(*[st.integers(1, 45)] * 4),
    mode=st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic"]),
    aligns=st.booleans(),
    smooths=st.booleans(),
)
@pytest.mark.usefixtures("on_host")
def test_any_resizing_takes_stocks_positions(sizes, mode, aligns, smooths):
    options = f", align_corners={aligns}, antialias={smooths}" if mode.startswith("bi") else ""
    _, *terms = operands()
    statement = f"F.interpolate(y, {sizes[2:]}, mode='{mode}'{options})"
    assert_one_partition(statement, [torch.randn(1, 3, *sizes[:2]), *terms])


@pytest.mark.usefixtures("on_host")
def test_conditions_pass_in_and_out_of_a_partition(device):
    def model(x, w, mask):
        y = F.conv2d(x, w)
        return torch.where(mask[:, ::2], y, 2.0), y >= 0

    inputs = torch.randn(2, 3, 5, 4), torch.randn(6, 3, 1, 1), torch.rand(5, 8) < 0.5
    counts = check(model, torch.jit.script(model), device, *inputs, warm_up=WARM_UP_CALLS)
    assert (counts["fusion_groups"], counts["texture_ops"], counts["aten_ops"]) == (1, 3, 0)


def edits_lists(x, w):
    parts = list(F.conv2d(x, w).chunk(2, 1))
    parts.append(parts[-1].relu())
    parts.insert(0, parts.pop().tanh())
    parts[1] = parts[1] * 2
    parts.extend(parts[:1] + parts[2:])
    parts.reverse()
    del parts[1]
    return F.conv2d(torch.cat(parts, 1)[:, :8], w), parts


@pytest.mark.usefixtures("target")
def test_lists_that_a_region_makes_may_change_within_it(device):
    inputs = torch.randn(1, 8, 5, 5), torch.randn(8, 8, 1, 1)
    counts = check(
        edits_lists, torch.jit.script(edits_lists), device, *inputs, warm_up=WARM_UP_CALLS
    )
    assert (counts["fusion_groups"], counts["aten_ops"]) == (1, 0)


@pytest.mark.parametrize(
    "after",
    [
        lambda y, w: F.conv2d(y[:, :1].relu(), w[:, :1]),
        lambda y, w: F.conv2d(F.conv2d(y, w[:1]).sigmoid(), w[:, :1]),
        lambda y, w: F.conv2d(F.conv2d(y, w[:1]) * 2, w[:, :1]),
        lambda y, w: F.conv2d(F.relu6(F.conv2d(y, w[:1])), w[:, :1]),
        lambda y, w: F.avg_pool1d(y[:, :, 0], 2),
        lambda y, w: F.conv1d(y[:, :, 0], w[..., 0].transpose(1, 2).contiguous().transpose(1, 2)),
        lambda y, _: torch.stack([y[:1], y[1:]], 1),
        lambda y, _: F.pixel_shuffle(y, 2),
    ],
)
@pytest.mark.usefixtures("on_host")
def test_strides_after_unusual_layouts_are_stocks(device, after):
    """They decide whether a later reshape is a view."""

    def model(x, w):
        return after(F.conv2d(x, w), w)

    inputs = torch.randn(2, 8, 8, 9).to(memory_format=torch.channels_last), torch.randn(8, 8, 3, 3)
    want, moved = stock(model, *inputs), to(device, inputs)
    ours = torch.jit.trace(model, moved, check_trace=False)
    for _ in range(WARM_UP_CALLS + 1):
        got, counts = counted(ours, *moved)
    assert_same(got, want, atol=1e-3)
    assert (got.stride(), counts["fusion_groups"] > 0) == (want.stride(), True)


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.conv = nn.BatchNorm2d(3), nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, x, other):
        return self.conv(self.norm(x / 255)) * 0.1 + 2 * other.relu()


@pytest.mark.parametrize("form", ["scripted", "traced"])
@pytest.mark.usefixtures("target")
def test_light_ops_before_and_beside_a_conv_join_its_partition(device, form):
    model, inputs = with_statistics(Scaled()), torch.randn(2, 1, 3, 5, 5)
    ours = compiled(form, clone_to(device, model), *inputs.to(device))
    for _ in range(WARM_UP_CALLS + 1):
        got, counts = counted(ours, *inputs.to(device))
    assert_same(got, stock(model, *inputs))
    assert [counts[name] for name in ("fusion_groups", "pim_ops", "aten_ops")] == [1, 0, 0]


@pytest.mark.parametrize(
    "statement",
    [
        "F.interpolate(y, scale_factor=2.0, mode='bicubic').tanh()",
        "y.softmax(1)",
        "F.interpolate(y, scale_factor=1.05)",
        "F.adaptive_max_pool2d_with_indices(y.tanh(), 2)[1]",
        "y.tanh()[1:].sum((1, 2, 3))",
    ],
)
@pytest.mark.usefixtures("storage")
def test_forms_without_a_kernel_run_elsewhere(statement):
    inputs = operands()
    want = stock(script(statement), *inputs)
    ours, inputs = script(statement), [tensor.to("accel") for tensor in inputs]
    for _ in range(WARM_UP_CALLS + 1):
        got, counts = counted(ours, *inputs)
    assert_same(got, want)
    assert counts["fusion_groups"] > 0
    assert counts["aten_ops"] + counts["opencl_ops"] > 0
