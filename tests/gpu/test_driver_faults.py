"""Right results where Mesa breaks the specification. They must hold on any other driver too."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same, counted, to
from torch import nn

import torch_accel


@pytest.fixture(autouse=True)
def _always():
    torch.manual_seed(0)
    with torch_accel.options(placement="always"):
        yield


@pytest.mark.parametrize("waiter", [lambda: torch.accel, torch.accel.current_stream])
def test_synchronize_waits_for_flushed_work(waiter):
    x = torch.randn(1_000_000)
    copy = (x.to("accel") * 2).to("cpu", non_blocking=True)
    event = torch.accel.Event()
    event.record()
    waiter().synchronize()
    assert event.query()
    assert torch.equal(copy, x * 2)


class TwoBranches(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.Sequential(nn.Conv2d(8, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3))
        self.linear = nn.Linear(512, 512)

    def forward(self, image, vector):
        return self.convs(image), self.linear(vector).relu()


@torch.no_grad()
def test_a_partition_that_overlaps_the_host_is_waited_for():
    model = TwoBranches()
    compiled = torch.compile(model, backend="accel")
    for _ in range(3):
        inputs = torch.randn(1, 8, 48, 48), torch.randn(1, 512)
        with torch_accel.options(storage="image"):
            got, counts = counted(compiled, *inputs)
        assert_same(got, model(*inputs))
        assert counts["image_launches"]
        assert counts["pim_ops"]


def gradient(function):
    return lambda x, *rest: torch.autograd.grad(function(x.requires_grad_(), *rest).sum(), x)[0]


def counting(*shape):
    return torch.arange(torch.Size(shape).numel()).view(shape).float()


def zeros(*shape):
    return torch.zeros(shape, dtype=torch.long)


# Each has a result of over 65535 terms, which is where llvmpipe leaves a loop.
LONG_LOOPS = {
    "index_add": (torch.index_add, torch.ones(1, 4), 0, zeros(70000), torch.ones(70000, 4)),
    "embedding": (gradient(lambda w, i: F.embedding(i, w)), torch.ones(2, 4), zeros(70000)),
    "embedding_bag": (F.embedding_bag, zeros(1, 70000), torch.ones(2, 4)),
    "avg_pool": (F.avg_pool2d, torch.ones(1, 4, 300, 300), 300),
    "max_pool": (F.max_pool2d, counting(1, 1, 300, 300), 300),
    "adaptive_pool": (F.adaptive_avg_pool2d, torch.ones(1, 1, 600, 600), 2),
    "pool_backward": (gradient(F.adaptive_avg_pool2d), torch.ones(1, 1, 2, 2), 600),
    "conv": (F.conv2d, torch.ones(1, 1024, 17, 17), torch.ones(4, 1024, 17, 17)),
    "gathering_conv": (
        lambda x, w: F.conv2d(x, w, groups=2),
        torch.ones(1, 6, 150, 150),
        torch.ones(2, 3, 150, 150),
    ),
}


@pytest.mark.parametrize("name", LONG_LOOPS)
def test_long_loops_reach_their_end(name):
    function, *inputs = LONG_LOOPS[name]
    assert_same(function(*to("accel", inputs)), function(*inputs))


@torch.no_grad()
def test_a_global_pool_after_a_conv_sees_the_whole_image():
    def model(x, weight):
        return F.adaptive_avg_pool2d(F.conv2d(x, weight).relu(), 1)

    inputs = torch.rand(1, 4, 300, 300), torch.rand(4, 4, 1, 1)
    got, counts = counted(torch.compile(model, backend="accel"), *to("accel", inputs))
    assert_same(got, model(*inputs))
    assert counts["texture_ops"]


@pytest.mark.parametrize("gemm", ["own", "clblast"])
def test_a_deep_product_stays_on_the_device(gemm):
    inputs = torch.ones(3, 5), torch.ones(3, 1_200_001), torch.ones(1_200_001, 5)
    with torch_accel.options(enable="opencl", gemm=gemm, fallback="error"):
        got = torch.addmm(*to("accel", inputs), beta=3, alpha=2)
    assert got.cpu().unique().tolist() == [2_400_005]


@pytest.mark.parametrize("kernels", ["cpu", "gpu"])
def test_large_tensors_are_whole_in_either_family(kernels):
    x = torch.randn(4000, 2000)
    with torch_accel.options(enable="opencl", kernels=kernels, fallback="error"):
        got = x.to("accel")[:, ::2] * 2
    assert torch.equal(got.cpu(), x[:, ::2] * 2)
