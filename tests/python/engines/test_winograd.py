"""An output of a 3x3 conv depends on its own window alone, whichever algorithm computes it."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same, counted, stock

import torch_accel

pytestmark = pytest.mark.usefixtures("no_grad")

# Channels in and out, and the image. Between them they get whole and cut tiles, many and few.
LAYERS = [(32, 32, 64, 64), (70, 100, 14, 27), (130, 48, 9, 8)]


@pytest.fixture(params=LAYERS, ids=str)
def layer(request):
    inputs, outputs, *size = request.param
    return torch.randn(2, inputs, *size), torch.randn(outputs, inputs, 3, 3) / inputs**0.5 / 3


@pytest.fixture
def conv(capfd, on_host):
    def run(x, weight, padding=1):
        with torch_accel.options(enable="1", log="debug"):
            y, counts = counted(F.conv2d, x, weight, None, 1, padding)
        assert counts["texture_ops"] == 1
        # A plan is logged once.
        assert "direct_conv" not in capfd.readouterr().err
        return y

    return run


def assert_within_own_window(got, x, weight, padding=1):
    """As near to the exact result as its own terms allow, and not finite in the same places."""
    exact, terms = (
        F.conv2d(a.double(), b.double(), None, 1, padding)
        for a, b in [(x, weight), (x.abs(), weight.abs())]
    )
    is_finite = exact.isfinite()
    assert_same(got[~is_finite].double(), exact[~is_finite])
    assert ((got - exact).abs() <= 2e-5 * terms)[is_finite].all()


@pytest.mark.parametrize("value", [100, 1e4, 1e9, 1e37, torch.inf, torch.nan])
@pytest.mark.parametrize("channels", [slice(None), slice(-1, None)], ids=["pixel", "element"])
def test_a_spike_stays_in_its_window(conv, layer, value, channels):
    x, weight = layer
    for place in range(4):
        spiked = x.clone()
        spiked[place % 2, channels, place + 1, -1 - place] = value
        assert_within_own_window(conv(spiked, weight), spiked, weight)


@pytest.mark.parametrize("padding", [0, 1, 2, 4])
@pytest.mark.parametrize("quiet", [0, 1e-6, 0.05])
def test_a_quiet_region_keeps_its_digits(conv, layer, quiet, padding):
    x, weight = layer
    x *= 65535 * torch.where(torch.rand(x.shape[2:]).cumsum(1) > 1.5, 1, quiet)
    assert_within_own_window(conv(x, weight, padding), x, weight, padding)


@pytest.mark.parametrize("step", [1, 2], ids=["for all outputs", "for some"])
def test_a_loud_channel_with_small_weights_hides_no_spike(conv, layer, step):
    x, weight = layer
    x[:, 0] = 1e4
    weight[::step, 0] /= 1e5
    x[:, 1, 3, 3] = 1e4
    assert_within_own_window(conv(x, weight), x, weight)


@pytest.mark.parametrize("share", [0.07, 0.9, 1])
@pytest.mark.parametrize("taps", [[1, 1, 1], [1, 0, -1], [0.25, 0.5, 0.25]], ids=str)
def test_counts_are_exact(conv, layer, share, taps):
    x, weight = layer
    mask = (torch.rand(x.shape[2:]) < share).float().expand_as(x).contiguous()
    weight = torch.outer(*[torch.tensor(taps, dtype=torch.float32)] * 2).expand_as(weight).clone()
    assert conv(mask, weight).equal(stock(F.conv2d, mask, weight, None, 1, 1))


def test_a_causal_mask_lets_nothing_in_from_the_future(conv, layer):
    x, weight = layer
    weight.flatten(2)[..., 5:] = 0
    other = x.clone()
    other[:, :, 3, 3:], other[:, :, 4:] = x[:, :, 3, 3:] * 2, -x[:, :, 4:]
    past = [conv(each, weight).flatten(2)[..., : 3 * x.size(3) + 3] for each in (x, other)]
    assert past[0].equal(past[1])


def test_a_filter_that_becomes_a_mask_is_noticed(conv, layer):
    x, weight = layer
    assert_within_own_window(conv(x, weight), x, weight)
    weight[:, :, 1:] = 0
    x[:, :, 0] = 0
    assert not conv(x, weight)[:, :, :2].any()


def test_ordinary_data_still_takes_the_tiles(conv, layer):
    """Only they let a small change of a pixel reach the last bits of outputs beyond its window."""
    x, weight = layer
    x = x.relu()
    other = x.clone()
    other[:, :, 2, 2] += 0.5
    changed = (conv(x, weight) != conv(other, weight)).any(1).any(0)
    changed[1:4, 1:4] = False
    assert changed.any()


def test_the_same_holds_under_the_switch_alone():
    x, weight = torch.randn(1, 64, 56, 56), torch.randn(64, 64, 3, 3) / 24
    with torch_accel.options(enable="1"):
        x[..., :18], x[..., 30, 30], x[..., 45, 45] = 0, 1e9, torch.nan
        got, counts = counted(F.conv2d, x, weight, None, 1, 1)
    assert counts["texture_ops"] == 1
    assert_within_own_window(got, x, weight)
