"""Sizes at and past every limit get stock's result, or stock's kind of error."""

import resource
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import WARM_UP_CALLS, assert_same, compiled, stock

import torch_accel

STATEMENTS = [
    # Empty.
    "t(0, 3) @ t(3, 4), t(2, 0) @ t(0, 4), F.linear(t(0, 3), t(4, 3), t(4))",
    "F.conv2d(t(0, 3, 5, 5), t(4, 3, 3, 3)), F.max_pool2d(t(0, 3, 4, 4), 2)",
    "F.conv2d(t(1, 3, 0, 5), t(4, 3, 1, 1))",
    "F.conv2d(t(1, 3, 5, 5), t(0, 3, 1, 1))",
    "t(0, 3).sum(0), t(0, 3).mean(), t(3, 0).softmax(1), F.layer_norm(t(0, 3), (3,))",
    "t(0, 3).amax(0)",
    "F.embedding(t(0).long(), t(4, 3)), torch.cat([t(0), t(0)]), t(0) + t(1)",
    "F.embedding(t(1).long(), t(0, 3))",
    "F.cross_entropy(t(0, 3), t(0).long())",
    "torch.gru(t(0, 1, 3), t(1, 1, 2), [t(6, 3), t(6, 2)], False, 1, 0, False, False, False)",
    "torch.gru_cell(t(0, 3), t(0, 2), t(6, 3), t(6, 2))",
    # Products of sizes that overflow.
    "huge(2**40, 1) + huge(1, 2**40)",
    "huge(2**40, 1) @ huge(1, 2**40)",
    "huge(2**31, 1, 1) @ huge(2**31, 1, 2**31)",
    "t(2, 3).repeat(2**62, 4)",
    "F.conv2d(t(1, 1, 3, 3), t(1, 1, 1, 1), padding=2**40)",
    "F.conv2d(t(1, 1, 3, 3), t(1, 1, 2, 2), dilation=2**62)",
    "F.conv_transpose2d(t(1, 1, 3, 3), t(1, 1, 2, 2), stride=2**30)",
    "F.max_pool2d(t(1, 1, 3, 3), 2**40)",
    "F.adaptive_avg_pool2d(t(1, 1, 3, 3), 2**31)",
    "torch.cat([huge(2**62), huge(2**62)])",
    # Far more than memory holds.
    "huge(2**45).exp()",
    "F.linear(huge(2**40, 8), t(8, 8))",
    "F.linear(t(1, 1), huge(2**45, 1))",
    "F.conv2d(huge(1, 1, 2**22, 2**22), t(1, 1, 1, 1))",
    "F.embedding(t(2).long(), huge(2, 2**45))",
    # More than 2^31 elements, of which few are used.
    "huge(2**33)[-5:] * 2, huge(2**33, 2).index_select(0, t(3).long())",
    "t(3, 3).tril(2**62), t(3, 3).triu(-(2**62)), F.avg_pool2d(t(1, 4, 4), 2, stride=2**30)",
    # Past the sides of any image.
    "F.conv2d(t(1, 1, 1, 70_001), t(2, 1, 1, 3)), F.conv2d(t(1, 1, 70_001, 1), t(2, 1, 3, 1))",
    "F.conv2d(t(70_001, 1, 1, 1), t(2, 1, 1, 1)), F.conv2d(t(1, 1, 1, 1), t(70_001, 1, 1, 1))",
    # Wrong shapes and types.
    "F.conv2d(t(1, 3, 5, 5), t(4, 2, 3, 3))",
    "F.conv2d(t(1, 4, 5, 5), t(4, 2, 3, 3), groups=-2)",
    "F.conv2d(t(1, 3, 5, 5), t(4, 3, 3, 3).half())",
    "F.conv2d(t(1, 3, 5, 5), t(4, 3, 3, 3), stride=0)",
    "F.batch_norm(t(2, 3), t(4), t(4))",
    "F.group_norm(t(2, 3, 2), 2)",
    "t(2, 3).long().softmax(1)",
    "F.embedding(t(2), t(4, 3))",
    "torch.gru_cell(t(1, 3), t(2, 2), t(6, 3), t(6, 2))",
]


def outcome(statement, device):
    def t(*shape):
        return torch.rand(shape).to(device)

    torch.manual_seed(0)
    try:
        return eval(statement, {"torch": torch, "F": F, "t": t, "huge": lambda *n: t().expand(n)})
    except (RuntimeError, IndexError, ValueError) as error:
        return RuntimeError if isinstance(error, torch.OutOfMemoryError) else type(error)


@pytest.fixture
def memory_cap():
    """Room for stacks and a compiler, but for none of the sizes above."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**32, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, before)


@pytest.mark.usefixtures("no_grad", "memory_cap")
@pytest.mark.parametrize("engines", [None, "1", "opencl"])
@pytest.mark.parametrize("statement", STATEMENTS)
def test_the_outcome_is_stock_s(statement, engines):
    want = stock(outcome, statement, "cpu")
    with torch_accel.options(enable=engines, placement="always", storage="image"):
        got = outcome(statement, "cpu" if engines == "1" else "accel")
    if isinstance(want, type):
        assert got is want
    else:
        assert_same(got, want)


def test_a_view_far_into_a_large_storage():
    # Only the pages that are touched take memory.
    tail = torch.empty(2**31 + 8, dtype=torch.uint8, device="accel")[-4:]
    with torch_accel.options(placement="always"):
        assert (tail.fill_(3) + 1).tolist() == [4] * 4


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("form", ["eager", "scripted"])
@pytest.mark.parametrize(("weights", "given"), [("cpu", "accel"), ("accel", "cpu")])
@pytest.mark.parametrize(
    "layer", ["Linear(4, 4)", "Conv1d(4, 4, 1)", "Conv2d(1, 4, 1)", "LSTM(4, 4)", "LayerNorm(4)"]
)
def test_an_input_on_the_wrong_device_is_refused_as_on_cuda(layer, weights, given, form):
    model, x = torch.nn.Sequential(eval(layer, vars(torch.nn))), torch.ones(1, 4, 4)
    model = compiled(form, model.to(weights))
    with torch_accel.options(enable="1", placement="always"):
        for _ in range(WARM_UP_CALLS + 1):
            want = model(x.to(weights))
        with pytest.raises(RuntimeError, match=r"same device|should be the same"):
            model(x.to(given))
        assert_same(model(x.to(weights)), want)
