"""`auto` beyond its fixed rules. Which side wins depends on the machine, so no test asks that."""

import re

import pytest
import torch
from helpers import assert_same, compiled, counted, run_python, stock
from torch import nn

import torch_accel
from torch_accel import explain

pytestmark = pytest.mark.usefixtures("no_grad")

FINDINGS = "a call was measured at|texture is estimated to be slower"


@pytest.fixture
def threads():
    """As many as a CPU runtime takes."""
    before = torch.get_num_threads()
    torch.set_num_threads(torch_accel._native.native.opencl_device(0).compute_units)
    yield
    torch.set_num_threads(before)


def convs(device, form, size):
    model = nn.Sequential(nn.Conv2d(64, 64, 3), nn.ReLU(inplace=True)).eval().to(device)
    return compiled(form, model), torch.randn(1, 64, size, size).to(device)


@pytest.mark.parametrize("form", ["eager", "frozen", "dynamo"])
@pytest.mark.usefixtures("threads")
def test_a_long_call_is_measured_and_explain_tells_the_outcome(device, form):
    model, x = convs(device, form, 48)
    plan = explain(model, x)
    assert re.search(FINDINGS, str(plan))
    got, counts = counted(model, x)
    assert_same(got, stock(model, x))
    assert (counts["texture_ops"] > 0) == (plan.partitions[0].engine == "texture")


def test_a_trial_gives_right_results_and_counts_each_call_once(device):
    model, x = nn.GRU(128, 128).eval().to(device), torch.randn(4, 50, 128).to(device)
    want, on_pim = stock(model, x), []
    for _ in range(80):
        got, counts = counted(model, x)
        assert_same(got, want)
        assert counts["pim_ops"] + counts["aten_ops"] == 1
        on_pim.append(counts["pim_ops"])
    assert on_pim[0] == 0
    assert any(on_pim) == ("a call was measured" in str(explain(model, x)))


@pytest.mark.usefixtures("threads")
def test_fixed_rules_decide_in_deterministic_mode(device):
    model, x = convs(device, "frozen", 49)
    explain(model, x)
    torch.use_deterministic_algorithms(True)
    try:
        assert not re.search(FINDINGS, str(explain(model, x)))
        results = [counted(model, x) for _ in range(60)]
    finally:
        torch.use_deterministic_algorithms(False)
    assert all(torch.equal(y, results[0][0]) and c == results[0][1] for y, c in results)


def test_a_cpu_runtime_does_not_take_cores_that_pytorch_was_denied():
    device = torch_accel._native.native.opencl_device(0)
    if device.is_gpu or device.compute_units == 1:
        pytest.skip("the OpenCL device takes no further cores")
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        assert "PyTorch is set to 1" in str(explain(*convs("accel", "frozen", 50)))
    finally:
        torch.set_num_threads(before)


def test_a_script_can_fork_and_exit_while_kernels_are_built(tmp_path):
    done = run_python(
        """
        import os, sys, torch
        native = sys.modules["_torch_accel._C"]
        torch.set_num_threads(os.cpu_count())
        model, x = torch.nn.Conv2d(64, 64, 3), torch.randn(1, 64, 48, 48)
        with torch.no_grad():
            want = model(x)
            while "libOpenCL" not in open("/proc/self/maps").read():
                model(x)
            while not native.stats()["kernel_builds"]:
                torch.testing.assert_close(model(x), want)
            assert native.stats()["texture_ops"] == 0
            if os.fork() == 0:
                torch.set_num_threads(1)
                for _ in range(300):
                    torch.testing.assert_close(model(x), want, rtol=1e-3, atol=1e-4)
                native.stop_background()
                os._exit(0)
            assert os.wait()[1] == 0
        """,
        TORCH_ACCEL_ENABLE="1",
        TORCH_ACCEL_CACHE_DIR=str(tmp_path),
    )
    assert done.stderr == ""
