import io

import pytest
import torch
from helpers import (
    WARM_UP_CALLS,
    assert_same,
    check,
    clone_to,
    compiled,
    counted,
    stock,
    with_statistics,
)
from torch import nn

import torch_accel

pytestmark = [
    pytest.mark.usefixtures("no_grad", "storage"),
    pytest.mark.parametrize("storage", ["image"], indirect=True),
]


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = nn.Conv2d(5, 5, 3, padding=1), nn.BatchNorm2d(5)
        self.second = nn.Conv2d(5, 5, 1)

    def forward(self, x):
        y = self.second(torch.relu_(self.norm(self.first(x))))
        y += x
        return y.relu()


def image(height=6):
    return torch.randn(2, 5, height, 7)


def warmed(model, device, *inputs):
    scripted = torch.jit.script(clone_to(device, model))
    for _ in range(WARM_UP_CALLS):
        scripted(*(each.to(device, copy=True) for each in inputs))
    return scripted


@pytest.fixture
def residual():
    return with_statistics(Residual())


@pytest.mark.parametrize("form", ["scripted", "traced", "frozen", "loaded"])
def test_a_block_is_one_group_of_two_fused_kernels(device, residual, form):
    ours = compiled(form, clone_to(device, residual), image().to(device))
    counts = check(residual, ours, device, image(), warm_up=WARM_UP_CALLS)
    assert (counts["fusion_groups"], counts["aten_ops"]) == (1, 0)
    assert counts["image_launches"] == 2 + 2  # With the conversions in and out.


def test_new_shapes_get_new_plans(device, residual):
    ours = warmed(residual, device, image())
    for height in [*range(1, 80), 6]:  # More than a group keeps.
        assert check(residual, ours, device, image(height))["fusion_groups"] == 1


def test_instances_of_a_class_keep_their_own_weights(device):
    models = [with_statistics(Residual()) for _ in range(2)]
    scripted = [warmed(model, device, image()) for model in models]
    for model, ours in zip(models, scripted, strict=True):
        assert check(model, ours, device, image())["fusion_groups"] == 1


def test_options_reach_a_warmed_module(device, residual):
    ours = warmed(residual, device, image())
    with torch_accel.options(enable="0"):
        assert check(residual, ours, device, image())["texture_ops"] == 0
    with torch_accel.options(storage="buffer"):
        counts = check(residual, ours, device, image())
    assert (counts["fusion_groups"], counts["image_launches"]) == (1, 0)


def test_a_warmed_module_can_change_its_type(device, residual):
    ours = warmed(residual, device, image()).double()
    assert check(residual.double(), ours, device, image().double())["fusion_groups"] == 0


@pytest.mark.parametrize("training", [False, True])
def test_a_warmed_module_can_be_trained(device, residual, training):
    @torch.enable_grad()
    def step(model, x):
        loss = model.train(training)(x).square().sum()
        return torch.autograd.grad(loss, [*model.parameters()]), model.norm.running_mean

    ours, x = warmed(residual, device, image()), image()
    assert_same(step(ours, x.to(device)), stock(step, residual, x), atol=1e-3)


def test_a_bad_input_gets_stocks_error(device, residual):
    ours = warmed(residual, device, image())
    with pytest.raises(RuntimeError, match="to have 5 channels, but got 4"):
        ours(image()[:, :4].to(device))
    assert check(residual, ours, device, image())["fusion_groups"] == 1


def test_a_saved_module_holds_no_group(device, residual):
    ours = warmed(residual, device, image())
    assert "accel::FusionGroup" in str(torch.jit.last_executed_optimized_graph())
    file = io.BytesIO()
    torch.jit.save(ours, file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()), map_location="cpu")
    assert "accel::" not in str(loaded.inlined_graph)
    assert loaded.state_dict().keys() == residual.state_dict().keys()


class WritesInPlace(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(5, 5, 1)

    def forward(self, x):
        y = self.conv(x)
        same, row, earlier = y, y[0], y + x
        y.relu_()
        x += self.conv(y)
        return same, row, earlier, self.conv(x)


def test_in_place_ops_reach_every_alias(device):
    model, x = WritesInPlace(), image()
    ours, moved = warmed(model, device, x), x.to(device, copy=True)
    got, counts = counted(ours, moved)
    assert_same((got, moved), (stock(model, x), x))
    assert counts["fusion_groups"] > 0


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.other = nn.Conv2d(5, 5, 1), nn.Conv2d(5, 5, 3, padding=1)
        self.register_buffer("last", torch.empty(0))
        self.calls = 0

    def forward(self, x):
        y = self.conv(x)
        self.calls += 1
        if len(self.last) > 0:
            y = self.other(y + self.last)
        self.last = y
        return y.relu()


def test_a_branch_that_profiling_never_saw_is_fused(device):
    model = Stateful()
    ours = torch.jit.script(clone_to(device, model))
    for _ in range(5):
        counts = check(model, ours, device, image())
    assert (counts["fusion_groups"], counts["aten_ops"]) == (1, 0)
    assert ours.calls == 5


class BranchesOnData(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(5, 5, 1)

    def forward(self, x, repeats: int):
        for _ in range(repeats):
            x = self.conv(x).relu() if x.mean() > 0 else self.conv(-x)
        return x


def test_loops_and_branches_on_data(device):
    model = BranchesOnData()
    ours = torch.jit.script(clone_to(device, model))
    for repeats, shift in ((1, 5), (1, 5), (3, -5), (0, 1), (2, 5)):
        counts = check(model, ours, device, image() + shift, repeats)
    assert counts["fusion_groups"] == 2


def test_an_op_without_a_kernel_runs_between_two_partitions(device):
    model = nn.Sequential(nn.Conv2d(5, 4, 1), nn.Softmax(1), nn.Conv2d(4, 3, 1))
    counts = check(model, warmed(model, device, image()), device, image())
    between = counts["opencl_ops" if device == "accel" else "aten_ops"]
    assert (counts["fusion_groups"], counts["texture_ops"], between) == (2, 2, 1)
