"""Seeded random conv graphs, with odd channels, branches, shared values and in-place ops."""

import random

import pytest
import torch
import torch.nn.functional as F
from helpers import WARM_UP_CALLS, assert_same, check, clone_to, compiled, with_statistics
from torch import nn

import torch_accel

GRAPHS = 25
STEPS = 14


class RandomGraph(nn.Module):
    """Each step is a function of the list of values so far. They are drawn on an example."""

    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed)
        self.layers, self.steps = nn.ModuleList(), []
        shape = [self.random.randint(*limits) for limits in [(1, 3), (1, 9), (6, 14), (6, 14)]]
        self.example = torch.randn(shape)
        values = [self.example]
        kinds = self.kinds()
        for step in range(STEPS):
            # Never the input after the first step, so that in-place ops do not write it.
            index = self.random.choice([step, self.random.randint(min(step, 1), step)])
            function = (self.random.choice(kinds) if step else self.conv)(values[index], values)
            self.steps.append((index, function))
            values.append(function(self.eval(), values[index], values))
        self.results = sorted({STEPS, *self.random.sample(range(1, STEPS), 3)})

    def forward(self, x):
        values = [x]
        for index, function in self.steps:
            values.append(function(self, values[index], values))
        return tuple(values[index] for index in self.results)

    def kinds(self):
        first = [self.conv] * 3 + [self.activation, self.norm, self.binary, self.binary]
        return [*first, self.join, self.part, self.pool, self.grow]

    def layer(self, module):
        position = len(self.layers)
        self.layers.append(with_statistics(module))
        return lambda self, x, _: self.layers[position](x)

    def conv(self, x, _):
        pick, inputs = self.random.choice, x.size(1)
        groups = pick([1, 1, pick([g for g in range(1, inputs + 1) if inputs % g == 0]), inputs])
        outputs = inputs if groups == inputs > 1 else groups * pick([1, 3, 4, 8, 21 // groups + 1])
        size, dilation = pick([1, 3, 3, 5]), pick([1, 1, 2])
        padding, stride = dilation * (size // 2), pick([1, 1, 1, 2])
        return self.layer(nn.Conv2d(inputs, outputs, size, stride, padding, dilation, groups))

    def norm(self, x, _):
        return self.layer(nn.BatchNorm2d(x.size(1)))

    def activation(self, x, _):
        kinds = [nn.ReLU, nn.ReLU6, nn.SiLU, nn.Hardswish, nn.Hardsigmoid]
        in_place = self.random.random() < 0.5
        choices = [kind(in_place) for kind in kinds] + [nn.PReLU(x.size(1)), nn.GELU(), nn.Tanh()]
        return self.layer(self.random.choice(choices))

    def partner(self, values, suits):
        return self.random.choice([i for i in range(1, len(values)) if suits(values[i])])

    def binary(self, x, values):
        other = self.partner(values, lambda y: y.shape == x.shape)
        return self.random.choice(
            [
                lambda _, x, values: x + values[other],
                lambda _, x, values: x.add_(values[other].tanh()),
                lambda _, x, values: x * values[other].mean((2, 3), keepdim=True).sigmoid(),
                lambda _, x, values: values[other][:, -1:] - x,
            ]
        )

    def join(self, x, values):
        other = self.partner(values, lambda y: y.shape[2:] == x.shape[2:])
        return lambda _, x, values: torch.cat([values[other], x], 1)

    def part(self, x, _):
        first = self.random.choice([0, 1, 4]) % x.size(1)
        return lambda _, x, __: x[:, first:, :, : x.size(3) // 2 + 1]

    def pool(self, *_):
        pools = [nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(3, 1, 1), nn.AdaptiveAvgPool2d((3, 2))]
        return self.layer(self.random.choice(pools))

    def grow(self, x, _):
        return self.random.choice(
            [
                self.layer(nn.ConvTranspose2d(x.size(1), 6, 3, (2, 1), 1)),
                lambda _, x, __: F.pad(x, [1, 0, 0, 2]),
                lambda _, x, __: F.interpolate(x, size=(7, 9), mode="bilinear"),
            ]
        )


class MixedGraph(RandomGraph):
    """Also with views that are written through, copies, and ops that OpenCL leaves to the host."""

    def kinds(self):
        return [*super().kinds(), *[self.alias, self.on_host] * 2]

    def alias(self, *_):
        return self.random.choice(
            [
                lambda _, x, __: x.transpose(2, 3),
                lambda _, x, __: x.transpose(2, 3).contiguous(),
                lambda _, x, __: x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2),
                lambda _, x, __: x.reshape(x.size(0), x.size(1), 1, -1).reshape(x.shape),
                lambda _, x, __: x.clone().mul_(0.5),
                lambda _, x, __: x[:, :, :1].mul_(0.5),
            ]
        )

    def on_host(self, *_):
        return self.random.choice(
            [
                lambda _, x, __: x.softmax(1),
                lambda _, x, __: x.double().float() if x.size(1) % 2 else x.log_softmax(3),
                lambda _, x, __: F.interpolate(x, size=(5, 6), mode="bicubic"),
            ]
        )


@pytest.mark.texture
@pytest.mark.parametrize("seed", range(GRAPHS))
@pytest.mark.usefixtures("no_grad")
def test_a_random_graph_matches_stock_under_both_queue_kinds(target, seed):
    torch.manual_seed(seed)
    model, device = RandomGraph(seed).eval(), "accel"
    ours = compiled("traced", clone_to(device, model), model.example.to(device))
    counts = check_both_queues(model, ours, device)
    assert [counts[name] for name in ("fusion_groups", "pim_ops", "aten_ops")] == [1, 0, 0]
    assert (counts["image_launches"] > 0) == (target == "image")


@pytest.mark.texture
@pytest.mark.parametrize("seed", range(GRAPHS))
@pytest.mark.parametrize("storage", ["auto", "buffer"])
@pytest.mark.usefixtures("no_grad")
def test_a_random_graph_with_aliases_and_host_work_matches_stock(device, storage, seed):
    torch.manual_seed(seed)
    model = MixedGraph(seed).eval()
    form = "dynamo" if seed % 5 == 0 else "traced"
    ours = compiled(form, clone_to(device, model), model.example.to(device))
    options = {"copies": "separate" if seed % 2 else "auto", "storage": storage}
    with torch_accel.options(placement="always", **options):
        counts = check_both_queues(model, ours, device)
    assert counts["fusion_groups"] > 0
    assert counts["texture_ops"] > 0


def check_both_queues(model, ours, device):
    x, results = torch.randn_like(model.example), []
    for queue in ("in-order", "out-of-order"):
        with torch_accel.options(queue=queue):
            counts = check(model, ours, device, x, warm_up=WARM_UP_CALLS)
            results.append(ours(x.to(device)))
    assert_same(*results, rtol=0, atol=0)
    return counts
