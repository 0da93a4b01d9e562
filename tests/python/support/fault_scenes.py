"""Run by test_faults.py, in a process whose OpenCL calls pass through faulty_opencl.cpp."""

import ctypes
import itertools
import re
import sys
import warnings
from pathlib import Path

import pytest
import torch
from helpers import assert_same

import torch_accel

OUT_OF_MEMORY, INVALID_OPERATION, DEVICE_NOT_AVAILABLE = -4, -59, -2
# In floats: small ones have copies on a CPU runtime, and large ones share their pages.
SIDES = (6, 48)
CALLS = {
    "opencl": lambda x, weight: (x + torch.zeros_like(x)).softmax(3),
    "in place": lambda x, weight: x.mul_(2),
    "texture": lambda x, weight: torch.conv2d(x, weight),
}


def survives(call, side, victim, spared, status, lasts=False):
    """Whether the fault was reached. It fails if that had any but the allowed effects."""
    inputs = torch.randn(1, 4, side, side), torch.randn(4, 4, 1, 1)
    x, weight = (tensor.to("accel") for tensor in inputs)
    want = call(inputs[0].clone(), inputs[1])
    torch.accel.empty_cache()
    opencl.arm(victim.encode(), spared, status, lasts)
    has_returned, message = False, None
    try:
        got = call(x, weight)
        has_returned = True
        assert_same(got.cpu(), want)
    except RuntimeError as error:
        message = str(error)
    was_reached = opencl.failure_count() > 0
    assert message is None or re.match(f"torch_accel: .*{status}", message), message
    if not lasts:
        opencl.arm(b"", -1, 0, False)
    if call is not CALLS["in place"] or not has_returned:
        assert_same((x, weight), inputs)
    if not lasts:
        x.copy_(inputs[0])
        assert_same(call(x, weight), want)
    assert_same(inputs[0].to("accel").exp(), inputs[0].exp())
    opencl.arm(b"", -1, 0, False)
    return was_reached


def each_call_fails():
    for name, side in itertools.product(CALLS, SIDES):
        survives(CALLS[name], side, "", -1, 0)  # Builds its kernels.
        for status in (OUT_OF_MEMORY, INVALID_OPERATION):
            spared = 0
            while survives(CALLS[name], side, "", spared, status):
                spared += 1
            assert spared > 10, (name, spared)


def the_device_is_lost():
    # Once a kernel has a result, that is lost with the device.
    for name, side in itertools.product(CALLS, SIDES):
        for victim in ("clCreateBuffer", "clEnqueueNDRangeKernel"):
            assert survives(CALLS[name], side, victim, 0, DEVICE_NOT_AVAILABLE, lasts=True)


def the_device_stays_full():
    x = torch.ones(100).to("accel")
    torch.accel.empty_cache()
    opencl.arm(b"clCreateBuffer", 0, OUT_OF_MEMORY, True)
    with pytest.raises(torch.OutOfMemoryError):
        x.exp()
    opencl.arm(b"", -1, 0, False)
    assert (x + 1).sum().item() == 200


def builds_fail():
    x = torch.randn(1, 4, 6, 6)
    # Each needs a program that nothing above has built.
    for victim, call in {
        "clBuildProgram": lambda x: x.int().sum(),
        "clCreateKernel": lambda x: torch.max_pool2d(x, 2),
    }.items():
        operand = x.int().to("accel") if victim == "clBuildProgram" else x.to("accel")
        opencl.arm(victim.encode(), 0, INVALID_OPERATION, True)
        assert_same(call(operand), call(x))
        assert opencl.failure_count() > 0
        opencl.arm(b"", -1, 0, False)
        assert_same(call(operand), call(x))


def nothing_piles_up():
    def footprint():
        torch.accel.synchronize()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * 4096
        return opencl.handle_count(), torch.accel.memory_reserved(), resident

    def one_model(calls):
        conv, linear = torch.nn.Conv2d(4, 4, 1).to("accel"), torch.nn.Linear(6, 6).to("accel")
        for _ in range(calls):
            linear(conv(torch.ones(1, 4, 6, 6).to("accel")).softmax(3)).cpu()

    one_model(500)
    before = footprint()
    one_model(10_000)
    for _ in range(200):
        one_model(2)
    after = footprint()
    assert abs(after[0] - before[0]) <= 8, (before, after)
    assert after[1] == before[1], (before, after)
    assert after[2] - before[2] < 4 << 20, (before, after)


if __name__ == "__main__":
    opencl = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
    ctypes.CDLL("libOpenCL.so.1", ctypes.RTLD_GLOBAL)
    with (
        torch.no_grad(),
        torch_accel.options(placement="always", storage="image"),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        nothing_piles_up()
        each_call_fails()
        the_device_is_lost()
        the_device_stays_full()
        builds_fail()
    print(*(warning.message for warning in caught), sep="\n")
