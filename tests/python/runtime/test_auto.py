"""`auto` beyond its fixed rules. A fake clock decides which side wins."""

import pytest
import torch
from helpers import assert_same, compiled, counted, fake_clock, run_python, stock
from torch import nn

import torch_accel
from torch_accel import explain

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def in_buffers():
    """The host target would take the convs without a trial."""
    with torch_accel.options(storage="buffer"):
        yield


def convs(device, form, size):
    model = nn.Sequential(nn.Conv2d(64, 64, 3), nn.ReLU(inplace=True)).eval().to(device)
    return compiled(form, model), torch.randn(1, 64, size, size).to(device)


@pytest.mark.parametrize("wins", [True, False])
@pytest.mark.parametrize("form", ["eager", "frozen", "dynamo"])
@pytest.mark.usefixtures("in_buffers")
def test_a_long_call_goes_to_the_faster_side_and_explain_tells_why(device, form, wins):
    # A verdict stays with its shape, so each case has its own.
    model, x = convs(device, form, 60 + 2 * ["eager", "frozen", "dynamo"].index(form) + wins)
    with fake_clock(stock_seconds=0.002, plan_seconds=0.001 if wins else 0.004):
        plan = explain(model, x)
        got, counts = counted(model, x)
    assert f"measured at {'1.0' if wins else '4.0'} ms with texture, against 2.0 ms" in str(plan)
    assert plan.partitions[0].engine == ("texture" if wins else "aten")
    assert (counts["texture_ops"] > 0) == wins
    assert_same(got, stock(model, x))


@pytest.mark.parametrize("wins", [True, False])
def test_measuring_gives_right_results_and_counts_each_call_once(device, wins):
    model, x = nn.GRU(128, 128).eval().to(device), torch.randn(4, 50 + wins, 128).to(device)
    want, on_pim = stock(model, x), []
    with fake_clock(stock_seconds=0.002, plan_seconds=0.001 if wins else 0.004):
        for _ in range(60):  # The module is measured, and if it loses, its op.
            got, counts = counted(model, x)
            assert_same(got, want)
            assert counts["pim_ops"] + counts["aten_ops"] == 1
            on_pim.append(counts["pim_ops"])
    assert on_pim[0] == 0
    assert any(on_pim)
    assert on_pim[-10:] == [wins] * 10


@pytest.mark.usefixtures("in_buffers")
def test_fixed_rules_decide_in_deterministic_mode():
    model, x = convs("cpu", "frozen", 49)
    with torch_accel.options(enable="1"), fake_clock(stock_seconds=0.002, plan_seconds=0.001):
        assert explain(model, x).partitions[0].engine == "texture"
        torch.use_deterministic_algorithms(True)
        try:
            assert "a call was measured" not in str(explain(model, x))
            results = [counted(model, x) for _ in range(60)]
        finally:
            torch.use_deterministic_algorithms(False)
    assert all(torch.equal(y, results[0][0]) and not c["texture_ops"] for y, c in results)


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
        TORCH_ACCEL_STORAGE="buffer",
        TORCH_ACCEL_CACHE_DIR=str(tmp_path),
    )
    assert "OpenCL was opened before this process was forked" in done.stderr
    assert done.stderr.count("torch_accel:") == 1
