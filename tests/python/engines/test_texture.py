"""Single convs on the texture engine."""

from concurrent.futures import ThreadPoolExecutor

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
    stock,
    to,
)
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import torch_accel

pytestmark = [pytest.mark.texture, pytest.mark.usefixtures("no_grad")]


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


def assert_on_textures(conv, x, device, target):
    counts = check(conv, clone_to(device, conv), device, x)
    assert (counts["texture_ops"], counts["aten_ops"]) == (1, 0)
    assert (counts["image_launches"] > 0) == (target == "image")


# Dense, depthwise, with a multiplier, and groups of odd sizes and of whole slices.
GROUPINGS = st.one_of(
    st.tuples(st.just(1), pairs(1, 37)),
    st.tuples(st.integers(2, 21), st.sampled_from([(1, 1), (1, 2)])),
    st.tuples(st.integers(2, 3), st.sampled_from([(3, 2), (4, 3), (4, 4), (8, 20)])),
)


@seeded(40)
@given(
    grouping=GROUPINGS,
    geometry=st.tuples(pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(1, 3)),
    bias=st.booleans(),
    batch=st.integers(1, 3),
    size=pairs(10, 19),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_any_eager_conv(device, target, grouping, geometry, bias, batch, size, layout):
    torch.manual_seed(0)
    groups, (inputs, outputs) = grouping
    conv = nn.Conv2d(groups * inputs, groups * outputs, *geometry, groups, bias)
    x = torch.randn(batch, groups * inputs, *size).contiguous(memory_format=layout)
    x[0, -1, 4, 4] = torch.nan if conv.kernel_size != (3, 3) else 0
    assert_on_textures(conv, x, device, target)


@seeded(40)
@given(
    grouping=GROUPINGS,
    geometry=st.tuples(pairs(1, 4), pairs(1, 4), pairs(0, 2), pairs(1, 3)),
    extra=pairs(0, 3),
    size=pairs(5, 9),
)
def test_any_transposed_conv(target, grouping, geometry, extra, size):
    torch.manual_seed(0)
    groups, (inputs, outputs) = grouping
    window, stride, padding, dilation = geometry
    extra = [e % max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)]
    conv = nn.ConvTranspose2d(
        groups * inputs, groups * outputs, window, stride, padding, extra, groups, True, dilation
    )
    assert_on_textures(conv, torch.randn(2, groups * inputs, *size), "accel", target)


@pytest.mark.parametrize(
    ("conv", "size"),
    [
        (nn.Conv2d(3, 2, (4, 2), padding="same"), (5, 6)),
        (nn.Conv2d(3, 2, 2, dilation=199), (201, 203)),
        (nn.Conv2d(3, 5, 16, 16), (32, 48)),
        (nn.Conv2d(3, 5, 1, 2, padding=4), (1, 1)),
        (nn.Conv1d(3, 5, 4, 2, 3, 2), (700,)),
        (nn.Conv1d(3, 3, 31, padding="same", groups=3), (300,)),
        (nn.ConvTranspose1d(3, 5, 16, 8, 4), (9,)),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_unusual_convs(device, target, conv, size):
    assert_on_textures(conv, torch.randn(2, 3, *size), device, target)


@pytest.mark.usefixtures("target")
def test_views_are_read_where_they_lie_and_layouts_are_kept():
    conv = nn.Conv2d(3, 6, 3, padding="same")
    ours, base = clone_to("accel", conv), torch.randn(2, 7, 9, 8)
    for view in (
        lambda x: x[1:, 2:5, ::2, 1:],
        lambda x: x[:, :1].expand(2, 3, 9, 8),
        lambda x: x[..., :3].permute(0, 3, 1, 2),
    ):
        got, counts = counted(ours, view(base.to("accel")))
        want = conv(view(base))
        assert_same(got, want)
        assert (got.stride(), counts["texture_ops"]) == (want.stride(), 1)


@pytest.mark.parametrize("padding", [1, 40])
@pytest.mark.usefixtures("target")
def test_a_conv_of_one_channel_is_both_pointwise_and_depthwise(padding):
    model = nn.Sequential(nn.Conv2d(8, 1, 1), nn.Conv2d(1, 1, 1), nn.Conv2d(1, 1, 3, 1, padding))
    ours = compiled("scripted", clone_to("accel", model))
    counts = check(model, ours, "accel", torch.randn(1, 8, 16, 16), warm_up=WARM_UP_CALLS)
    assert counts["texture_ops"] == 3


@pytest.mark.parametrize("storage", ["image"], indirect=True)
@pytest.mark.usefixtures("storage")
def test_a_value_that_fits_no_image_goes_in_a_buffer():
    width = torch_accel._native.native.opencl_device(0).max_image_width + 1
    conv, x = nn.Conv2d(1, 2, (1, 3), padding=(0, 1)), torch.randn(1, 1, 1, width)
    counts = check(conv, clone_to("accel", conv), "accel", x)
    assert (counts["texture_ops"], counts["image_launches"]) == (1, 0)


@pytest.mark.parametrize(
    ("conv", "engine"),
    [(nn.ConvTranspose2d(4, 2, 1, 17), "opencl"), (nn.Conv2d(4, 2, 1).double(), "aten")],
    ids=str,
)
@pytest.mark.usefixtures("storage")
def test_other_convs_run_elsewhere(conv, engine):
    x = torch.randn(1, 4, 3, 3, dtype=conv.weight.dtype)
    counts = check(conv, clone_to("accel", conv), "accel", x)
    assert (counts["texture_ops"], counts[f"{engine}_ops"]) == (0, 1)


@pytest.mark.usefixtures("storage")
def test_only_the_crop_of_a_large_cpu_tensor_is_sent():
    conv, crop = nn.Conv2d(3, 4, 3), torch.randn(1, 3, 500, 500)[..., 100:108, 200:208]
    with torch_accel.options(enable="1"):
        assert check(conv, conv, "cpu", crop, warm_up=1)["bytes_to_device"] == crop.nbytes


@pytest.mark.usefixtures("storage", "family")
def test_fp16_halves_the_weights_and_sums_in_float():
    # The outputs fill AVX-512's block of channels, so that no padding is sent.
    conv, x = nn.Conv2d(4096, 32, 1, bias=False), torch.ones(1, 4096, 2, 2)
    conv.weight.fill_(1 + 2**-12)  # Half has no such number, and cannot count beyond 2048.
    ours = clone_to("accel", conv)
    with torch_accel.options(precision="fp16"):
        got, counts = counted(ours, x.to("accel"))
    assert got.cpu().unique().tolist() == [4096]
    assert counts["bytes_to_device"] - x.nbytes < 0.51 * conv.weight.nbytes
    assert ours(x.to("accel")).min().item() > 4096.4


@pytest.mark.usefixtures("storage")
def test_an_eager_convs_weights_are_sent_once():
    conv, x = nn.Conv2d(8, 8, 3).to("accel"), torch.randn(1, 8, 5, 5, device="accel")
    assert counted(conv, x)[1]["bytes_to_device"] > conv.weight.nbytes
    assert counted(conv, x)[1]["bytes_to_device"] == 0


@pytest.mark.usefixtures("target")
def test_gradients_flow_through_an_eager_conv(device):
    @torch.enable_grad()
    def gradients(conv, x):
        return torch.autograd.grad(conv(x.requires_grad_()).square().sum(), [x, *conv.parameters()])

    conv, x = nn.Conv2d(3, 4, 3), torch.randn(2, 3, 6, 6)
    got, counts = counted(gradients, clone_to(device, conv), x.clone().to(device))
    assert_same(got, stock(gradients, conv, x))
    assert counts["texture_ops"] == 1


def test_auto_leaves_a_cpu_runtimes_convs_to_aten_at_first(device):
    conv = nn.Conv2d(3, 4, 3)
    with torch_accel.options(storage="buffer"):
        counts = check(conv, clone_to(device, conv), device, torch.randn(1, 3, 6, 6))
    on_gpu = device == "accel" and torch_accel._native.native.opencl_device(0).is_gpu
    assert counts["texture_ops"] == int(on_gpu)


@pytest.mark.usefixtures("target")
def test_python_threads_share_one_model(device):
    model = nn.Sequential(nn.Conv2d(3, 9, 3), nn.ReLU(), nn.Conv2d(9, 4, 3)).eval()
    ours = compiled("frozen", clone_to(device, model))
    inputs = [torch.randn(1, 3, 12, 12) for _ in range(48)]
    with ThreadPoolExecutor(6) as pool:
        got = list(pool.map(torch.no_grad()(ours), to(device, inputs)))
    assert torch_accel.stats()["fusion_groups"] > len(inputs) / 2
    assert_same(got, [stock(model, x) for x in inputs])
