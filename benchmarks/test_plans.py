"""Plans: torch.compile against TorchScript, the queue kinds, planning time and memory"""

from contextlib import closing

import pytest
from conftest import contender
from race import Contender, Entry, race

ALWAYS = {"TORCH_ACCEL_ENABLE": "1", "TORCH_ACCEL_PLACEMENT": "always"}
ENGINE_COUNTS = ("texture_ops", "pim_ops", "aten_ops", "fusion_groups")

always, always_too = (contender(**ALWAYS) for _ in range(2))
default_queue, out_of_order = (
    contender(**ALWAYS, TORCH_ACCEL_STORAGE="buffer", TORCH_ACCEL_QUEUE=queue)
    for queue in ("auto", "out-of-order")
)


@pytest.mark.parametrize("name", ["ResNet18", "ResNet50", "MobileNetV2"])
def test_torch_compile_is_as_fast_as_torchscript(always, always_too, switched, report, goals, name):
    scripted, frozen, compiled = race(
        [
            Entry(process, "vision", {"name": name, "form": form}, 2, atol=1e-3)
            for process, form in [
                (always, "scripted"),
                (always_too, "frozen"),
                (switched, "compiled"),
            ]
        ],
        rounds=31,
    )
    speeds = [compiled.speed_against(other) for other in (scripted, frozen)]
    report(
        f"{name:12} torch.compile {compiled.percentile(50) * 1e3:5.1f} ms: "
        f"{speeds[0]:.2f}x scripted, {speeds[1]:.2f}x frozen"
    )
    assert [compiled.counts[n] for n in ENGINE_COUNTS] == [
        scripted.counts[n] for n in ENGINE_COUNTS
    ]
    assert compiled.counts["fusion_groups"] > 0
    # Dynamo's guards take about 1 ms a call, which shows most in the shortest model.
    floor = 0.7 if name == "MobileNetV2" else 0.82
    label = f"{name}: torch.compile against the faster TorchScript"
    goals.at_least(label, min(speeds), goal=1 / 1.1, floor=floor)


@pytest.mark.parametrize(
    "job",
    [
        ("vision", {"name": "ResNet18"}),
        ("vision", {"name": "SqueezeNet"}),
        ("other", {"name": "branches"}),
    ],
    ids=lambda job: job[1]["name"],
)
def test_the_default_queue_is_no_loss(default_queue, out_of_order, goals, job):
    entries = [Entry(each, *job, 2) for each in (default_queue, out_of_order)]
    default, other = race(entries, rounds=31)
    name = f"{job[1]['name']}: the default queue against out-of-order"
    goals.at_least(name, default.speed_against(other), goal=1 / 1.1, floor=0.82)


@pytest.mark.parametrize(
    ("kind", "storage"),
    [("conv", "auto"), ("conv", "buffer"), ("conv", "image"), ("linear", "auto")],
)
def test_planning_time_is_near_linear(goals, kind, storage):
    seconds = {}
    with closing(Contender(**ALWAYS, TORCH_ACCEL_STORAGE=storage)) as process:
        for nodes in (1000, 5000):
            calls, counts = process.ask(
                "first_calls", "long_chain", {"kind": kind, "nodes": nodes}, 4
            )
            seconds[nodes] = min(calls[2:])
    assert counts["fusion_groups"] >= 6
    name = f"{kind} chain, storage {storage}: a new shape at 5,000 nodes"
    goals.at_most(f"{name}, s", seconds[5000], goal=2, ceiling=2)
    # Quadratic growth would give 25.
    goals.at_most(f"{name} over 1,000", seconds[5000] / seconds[1000], goal=12, ceiling=16)


@pytest.mark.parametrize("form", ["frozen", "compiled"])
def test_a_thousand_shapes_leave_memory_bounded(report, goals, form):
    with closing(Contender(**ALWAYS)) as process:
        _, counts, _ = process.ask("load", "changing_shapes", {"form": form}, 2)
        early, late = (process.ask("resident_bytes_after", calls) for calls in (280, 840))
    report(f"{form}: {early >> 20} MiB after 280 shapes, {late >> 20} MiB after 1,120")
    assert counts["fusion_groups"] > 0
    goals.at_most(
        f"{form}: memory after 1,120 shapes over 280", late / early, goal=1.1, ceiling=1.1
    )
