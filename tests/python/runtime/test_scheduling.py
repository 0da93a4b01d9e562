"""Copies that need no launch, and work that overlaps."""

import pytest
import torch
from helpers import WARM_UP_CALLS, check, clone_to, compiled
from torch import nn

import torch_accel

pytestmark = [pytest.mark.texture, pytest.mark.usefixtures("no_grad")]


class Between(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.function, self.last = nn.Conv2d(4, 8, 1), function, nn.Conv2d(8, 4, 1)

    def forward(self, x):
        return self.last(self.function(self.first(x)))


def plan_of(model, x):
    ours = compiled("traced", clone_to("accel", model), x.to("accel"))
    check(model, ours, "accel", x, warm_up=WARM_UP_CALLS)
    return torch_accel.explain(ours, x.to("accel"))


@pytest.mark.parametrize(
    ("function", "more_launches"),
    [
        (lambda y: y.transpose(2, 3), 0),
        (lambda y: y.transpose(2, 3).contiguous(), 0),
        (lambda y: y.contiguous(memory_format=torch.channels_last), 0),
        (lambda y: y.permute(0, 2, 3, 1).contiguous().movedim(3, 1), 0),
        (lambda y: y.flatten(2).mT.contiguous().swapaxes(1, 2).reshape_as(y), 0),
        (lambda y: y.clone().reshape(2, 8, 5, 6), 0),
        # Texels hold four channels, so these have to go by way of floats.
        (lambda y: y.reshape(2, 8, 6, 5), 2),
        (lambda y: y.permute(0, 2, 1, 3).reshape(2, 8, 5, 6), 2),
    ],
)
@pytest.mark.usefixtures("storage")
def test_layout_ops_split_nothing_and_copy_only_where_texels_change(function, more_launches):
    (partition,) = plan_of(Between(function), torch.randn(2, 4, 5, 6)).partitions
    assert (partition.engine, partition.steps) == ("texture", 4 + more_launches)


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.side = nn.Linear(36, 8)
        self.convs = nn.ModuleList(nn.Conv2d(4, 4, 3) for _ in range(3))

    def forward(self, x):
        return self.side(x[0].flatten(1)), *(conv(x) for conv in self.convs)


@pytest.mark.usefixtures("storage")
def test_out_of_order_the_device_starts_first_and_its_branches_share_waves():
    model, x = Branches(), torch.randn(1, 4, 6, 6)
    with torch_accel.options(queue="in-order"):
        assert [p.engine for p in plan_of(model, x).partitions] == ["pim", "texture"]
    with torch_accel.options(queue="out-of-order"):
        convs, side = plan_of(model, x).partitions
    assert (convs.engine, side.engine) == ("texture", "pim")
    assert "out of order: 7 launches in 3 waves" in convs.details
