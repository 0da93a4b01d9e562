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


def test_partitions_and_kernels_have_device_time(tmp_path):
    session = profiled("accel", ProfilerActivity.CPU, ProfilerActivity.PrivateUse1)
    rows = {row.key: row for row in session.key_averages()}
    assert rows["staged_conv"].count == 2
    for name in [*PARTITIONS, "staged_conv", "pool", "pim_program"]:
        assert rows[name].device_time_total > 0
    assert rows[PARTITIONS[0]].device_time_total > rows["staged_conv"].device_time_total
    assert "ACCEL total" in session.key_averages().table()

    session.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (partition,) = [event for event in events if event["name"] == PARTITIONS[0]]
    (pool,) = [
        event for event in events if event.get("cat") == "kernel" and event["name"] == "pool"
    ]
    assert partition["ts"] < pool["ts"] < partition["ts"] + partition["dur"]


def test_a_cpu_profile_has_their_names_too(device):
    names = {row.key for row in profiled(device, ProfilerActivity.CPU).key_averages()}
    assert {*PARTITIONS, "accel::kernel::staged_conv", "accel::kernel::pim_program"} <= names
