import json

import pytest
import torch
from helpers import WARM_UP_CALLS, assert_same
from models import Reader
from torch.profiler import ProfilerActivity, profile

import torch_accel

pytestmark = pytest.mark.usefixtures("no_grad")

PARTITIONS = [
    "accel::texture: conv2d+batch_norm+relu, max_pool2d, conv2d",
    "accel::pim: lstm, linear",
]


def profiled(device, *activities):
    model, x = torch.jit.script(Reader().to(device)), Reader.example().to(device)
    with torch_accel.options(placement="always"):
        for _ in range(WARM_UP_CALLS):
            want = model(x)
        with profile(activities=activities) as session:
            got = model(x)
    assert_same(got, want)
    return session


@pytest.fixture(params=["auto", "buffer"])
def conv(request):
    """The name of the convs' kernel, on the host or on OpenCL."""
    with torch_accel.options(storage=request.param):
        yield "direct_conv" if request.param == "auto" else "staged_conv"


def test_partitions_and_kernels_have_device_time(tmp_path, conv):
    session = profiled("accel", ProfilerActivity.CPU, ProfilerActivity.PrivateUse1)
    rows = {row.key: row for row in session.key_averages()}
    assert rows[conv].count == 2
    for name in [*PARTITIONS, conv, "pool", "pim_program"]:
        assert rows[name].device_time_total > 0
    assert rows[PARTITIONS[0]].device_time_total > rows[conv].device_time_total
    assert "ACCEL total" in session.key_averages().table()

    session.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (partition,) = [event for event in events if event["name"] == PARTITIONS[0]]
    (pool,) = [
        event for event in events if event.get("cat") == "kernel" and event["name"] == "pool"
    ]
    assert partition["ts"] < pool["ts"] < partition["ts"] + partition["dur"]


def test_a_cpu_profile_has_their_names_too(device, conv):
    names = {row.key for row in profiled(device, ProfilerActivity.CPU).key_averages()}
    assert {*PARTITIONS, f"accel::kernel::{conv}", "accel::kernel::pim_program"} <= names
