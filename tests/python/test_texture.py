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
    with_statistics,
)
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import torch_accel
from torch_accel.demo.resnet import ResNet18

pytestmark = pytest.mark.usefixtures("no_grad")


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@seeded(40)
@given(
    channels=pairs(1, 37),
    geometry=st.tuples(pairs(1, 4), pairs(1, 3), pairs(0, 3), pairs(1, 3)),
    bias=st.booleans(),
    batch=st.integers(1, 3),
    size=pairs(10, 19),
    layout=st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
def test_any_eager_conv(device, storage, channels, geometry, bias, batch, size, layout):
    torch.manual_seed(0)
    conv = nn.Conv2d(*channels, *geometry, bias=bias)
    x = torch.randn(batch, channels[0], *size).contiguous(memory_format=layout)
    counts = check(conv, clone_to(device, conv), device, x)
    assert (counts["texture_ops"], counts["aten_ops"]) == (1, 0)
    assert (counts["image_launches"] > 0) == (storage == "image")


@pytest.mark.parametrize(
    "pool",
    [
        nn.MaxPool2d(3, 2, 1),
        nn.MaxPool2d((2, 3), (3, 2), 1, dilation=2, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d((2, 4), 3, 1, ceil_mode=True, count_include_pad=False),
        nn.AvgPool2d(2, divisor_override=3),
        nn.AdaptiveAvgPool2d((3, 13)),
    ],
    ids=str,
)
@pytest.mark.usefixtures("storage")
def test_pools_stay_in_the_partition_and_keep_nan(pool):
    model, x = nn.Sequential(nn.Conv2d(2, 5, 1), nn.ReLU(), pool).eval(), torch.randn(2, 2, 10, 11)
    x[0, 0, 3, 3], x[1, 1, 9, 9] = torch.nan, torch.inf
    scripted = torch.jit.script(clone_to("accel", model))
    counts = check(model, scripted, "accel", x, warm_up=WARM_UP_CALLS)
    assert (counts["texture_ops"], counts["aten_ops"]) == (3, 0)


@pytest.mark.usefixtures("storage")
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


@pytest.mark.parametrize("storage", ["image"], indirect=True)
@pytest.mark.usefixtures("storage")
def test_a_value_that_fits_no_image_goes_in_a_buffer():
    width = torch_accel._native.native.opencl_device(0).max_image_width + 1
    conv, x = nn.Conv2d(1, 2, (1, 3), padding=(0, 1)), torch.randn(1, 1, 1, width)
    counts = check(conv, clone_to("accel", conv), "accel", x)
    assert (counts["texture_ops"], counts["image_launches"]) == (1, 0)


@pytest.mark.parametrize(
    "conv",
    [nn.Conv2d(4, 4, 3, groups=2), nn.ConvTranspose2d(4, 2, 3), nn.Conv2d(4, 2, 2, dilation=99)],
    ids=str,
)
@pytest.mark.usefixtures("storage")
def test_other_convs_run_on_aten(conv):
    counts = check(conv, clone_to("accel", conv), "accel", torch.randn(1, 4, 101, 101))
    assert (counts["texture_ops"], counts["aten_ops"]) == (0, 1)


@pytest.mark.usefixtures("storage")
def test_an_eager_convs_weights_are_sent_once():
    conv, x = nn.Conv2d(8, 8, 3).to("accel"), torch.randn(1, 8, 5, 5, device="accel")
    assert counted(conv, x)[1]["bytes_to_device"] > conv.weight.nbytes
    assert counted(conv, x)[1]["bytes_to_device"] == 0


@pytest.mark.usefixtures("storage")
def test_gradients_flow_through_an_eager_conv(device):
    @torch.enable_grad()
    def gradients(conv, x):
        return torch.autograd.grad(conv(x.requires_grad_()).square().sum(), [x, *conv.parameters()])

    conv, x = nn.Conv2d(3, 4, 3), torch.randn(2, 3, 6, 6)
    got, counts = counted(gradients, clone_to(device, conv), x.clone().to(device))
    assert_same(got, stock(gradients, conv, x))
    assert counts["texture_ops"] == 1


def test_auto_leaves_convs_to_aten_unless_there_is_a_gpu(device):
    conv = nn.Conv2d(3, 4, 3)
    counts = check(conv, clone_to(device, conv), device, torch.randn(1, 3, 6, 6))
    on_gpu = device == "accel" and torch_accel._native.native.opencl_device(0).is_gpu
    assert counts["texture_ops"] == int(on_gpu)


@pytest.mark.parametrize("form", ["scripted", "traced", "frozen"])
def test_resnet18_is_one_partition(storage, form, capfd):
    model, x = with_statistics(ResNet18()), torch.randn(1, 3, 224, 224)
    ours = compiled(form, clone_to("accel", model), x.to("accel"))
    with torch_accel.options(log="debug"):
        counts = check(model, ours, "accel", x, warm_up=WARM_UP_CALLS)
    # The classifier is the second partition.
    assert (counts["fusion_groups"], counts["pim_ops"], counts["aten_ops"]) == (2, 1, 0)
    # A launch for each conv and pool, and one conversion at either end.
    assert counts["image_launches"] == (20 + 2 + 2 if storage == "image" else 0)
    (plan,) = [text for text in capfd.readouterr().err.split("plan for") if "TorchScript" in text]
    assert (plan.count("texture: "), plan.count("conv2d -> ")) == (1, 20)


@pytest.mark.usefixtures("storage")
def test_python_threads_share_one_model(device):
    model = nn.Sequential(nn.Conv2d(3, 9, 3), nn.ReLU(), nn.Conv2d(9, 4, 3)).eval()
    ours = compiled("frozen", clone_to(device, model))
    inputs = [torch.randn(1, 3, 12, 12) for _ in range(48)]
    with ThreadPoolExecutor(6) as pool:
        got = list(pool.map(torch.no_grad()(ours), to(device, inputs)))
    assert torch_accel.stats()["fusion_groups"] > len(inputs) / 2
    assert_same(got, [stock(model, x) for x in inputs])
