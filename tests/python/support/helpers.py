import contextlib
import copy
import os
import subprocess
import sys
import textwrap

import hypothesis
import pytest
import torch
from forms import WARM_UP_CALLS as WARM_UP_CALLS
from forms import compiled as compiled
from forms import copy_through_file as copy_through_file
from forms import with_statistics as with_statistics
from torch.utils._pytree import tree_map_only

import torch_accel
from torch_accel.__main__ import main


def seeded(examples):
    """Settings for a property test that does the same on every run."""
    return hypothesis.settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )


def skip_outside_ci(reason):
    """For a missing thing that `make test` installs or fetches, which CI must therefore have."""
    if os.environ.get("CI"):
        pytest.fail(f"{reason}; CI is set, so this test may not skip", pytrace=False)
    pytest.skip(reason)


def statements(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


def to(device, values):
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), values)


def clone_to(device, module):
    return copy.deepcopy(module).to(device)


def stock(function, *arguments):
    with torch_accel.options(enable="0"):
        return function(*arguments)


def counted(function, *arguments):
    """The function's result, and the counters of that call."""
    torch_accel.reset_stats()
    return function(*arguments), torch_accel.stats()


@contextlib.contextmanager
def fake_clock(stock_seconds, plan_seconds):
    """`auto` takes these for the times of its calls."""
    torch_accel._native.native.set_fake_clock(stock_seconds, plan_seconds)
    try:
        yield
    finally:
        torch_accel._native.native.set_fake_clock(0, 0)


def assert_same(got, want, *, rtol=1e-3, atol=1e-4):
    torch.testing.assert_close(
        to("cpu", got), to("cpu", want), rtol=rtol, atol=atol, equal_nan=True
    )


def check(reference, model, device, *inputs, warm_up=0):
    """Compare `model` on `device` with stock's `reference`, and return the call's counters."""
    moved = to(device, inputs)
    for _ in range(warm_up):
        model(*moved)
    got, counts = counted(model, *moved)
    assert_same(got, stock(reference, *inputs))
    return counts


def through_dlpack(tensor):
    return torch.from_dlpack(torch.utils.dlpack.to_dlpack(tensor.detach()))


def run_process(*words, expect=0, **variables):
    """Run a program to its end, and check its exit status."""
    done = subprocess.run(
        words, env=os.environ | variables, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def run_python(code, **keywords):
    return run_process(sys.executable, "-c", textwrap.dedent(code), **keywords)


def command(*words, **keywords):
    return run_process(sys.executable, "-m", "torch_accel", *words, **keywords)


def command_in_process(monkeypatch, capture, *words):
    """Return the command's status and its two outputs."""
    monkeypatch.setattr(sys, "argv", ["torch_accel", *map(str, words)])
    try:
        status = main()
    except SystemExit as stop:
        status = stop.code
    return status, *capture.readouterr()
