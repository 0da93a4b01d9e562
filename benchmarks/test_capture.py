"""Eager models with the switch alone, two threads: us a call"""

from contextlib import closing
from statistics import geometric_mean, median

import numpy as np
import pytest
from conftest import STOCK
from race import Contender, Entry, duel, middle_of_five, race

THREADS = 2
SWITCH = {"TORCH_ACCEL_ENABLE": "1"}


def job_of(name):
    if name in ("ResNet18", "ResNet50", "MobileNetV2"):
        return "vision", {"name": name, "form": "eager"}
    return "eager", {"name": name}


@pytest.fixture
def against_peers(stock, onnxruntime, openvino, switched, switched_too, report, goals):
    def run(name):
        workload, job = job_of(name)
        forms = {
            "stock": (stock, {}),
            "ONNX Runtime": (onnxruntime, {"peer": "onnxruntime"}),
            "OpenVINO": (openvino, {"peer": "openvino"}),
            "frozen": (switched_too, {"form": "frozen"}),
            "eager": (switched, {}),
        }
        entries = {
            label: Entry(process, workload, job | more, THREADS, atol=5e-4)
            for label, (process, more) in forms.items()
        }
        race([*entries.values()], rounds=21, seconds_per_turn=0.04)
        ours = entries["eager"]
        assert (ours.counts["captured_calls"], ours.counts["aten_ops"]) == (1, 0)
        speeds = {label: ours.speed_against(each) for label, each in entries.items()}
        cells = (
            f"{label} {each.percentile(50) * 1e6:.0f} ({speeds[label]:.2f}x)"
            for label, each in entries.items()
        )
        report(f"{name}: {', '.join(cells)}")
        goals.at_least(f"{name}: eager against frozen", speeds["frozen"], goal=1 / 1.1, floor=0.75)
        return min(speeds["ONNX Runtime"], speeds["OpenVINO"])

    return run


@pytest.mark.parametrize("name", ["policy", "denoiser"])
def test_small_streaming_models(against_peers, goals, name):
    goals.at_least(f"{name}: against the faster peer", against_peers(name), goal=1.2, floor=0.9)


def test_vision_models(against_peers, goals):
    speeds = {n: against_peers(n) for n in ("ResNet18", "MobileNetV2", "microsoft/resnet-50")}
    for name, speed in speeds.items():
        goals.at_least(f"eager {name}: against the faster peer", speed, goal=0.9, floor=0.75)
    mean = geometric_mean(speeds.values())
    goals.at_least("eager vision: geometric mean against the faster peer", mean, goal=1.15, floor=1)


def test_pesto(stock, switched, report_duel, goals):
    theirs, ours = duel(stock, switched, *job_of("pesto"), THREADS)
    assert ours.counts["captured_calls"] == 1
    goals.at_least("pesto: against stock", report_duel("pesto", theirs, ours), goal=2, floor=1.6)


def first_calls(name, count, period, **variables):
    """In milliseconds, and the counters."""
    with closing(Contender(**variables)) as process:
        process.ask("make", *job_of(name), THREADS)
        seconds = process.ask("paced_calls", count, period)
        return 1e3 * np.array(seconds), process.ask("output_and_counts")[1]


@pytest.mark.parametrize("name", ["pesto", "policy", "denoiser"])
def test_a_chunk_every_10_ms(report, goals, name):
    runs = [[first_calls(name, 300, 0.01, **each)[0] for each in (STOCK, SWITCH)] for _ in "abc"]
    late = median(ours[20:].max() - theirs[20:].max() for theirs, ours in runs)
    loss = median((ours - 1.05 * theirs).cumsum().max() for theirs, ours in runs)
    report(f"paced {name}: the call that captures takes {median(o[2] for _, o in runs):.0f} ms")
    goals.at_most(f"paced {name}: worst call beyond stock's, ms", late, goal=2, ceiling=10)
    goals.at_most(f"paced {name}: loss beyond 5%, ms", loss, goal=50, ceiling=100)


@pytest.mark.parametrize("name", ["ResNet50", "microsoft/resnet-50", "MobileNetV2"])
def test_capturing_is_quick(goals, name):
    runs = [first_calls(name, 8, 0, **SWITCH) for _ in "abc"]
    assert all(counts["captured_calls"] >= 7 for _, counts in runs)
    extra = median(times[1:3].max() - np.median(times[3:]) for times, _ in runs)
    goals.at_most(f"{name}: capturing, ms", extra, goal=100, ceiling=250)


UNHELPED = {
    "conv3d stack": job_of("conv3d stack"),
    "gates": job_of("gates"),
    **{f"training {name}": ("training", {"name": name}) for name in ("transformer", "cnn", "lstm")},
}


@pytest.mark.parametrize("name", UNHELPED)
def test_what_is_not_captured_loses_little(stock, switched, report_duel, goals, name):
    entries = duel(stock, switched, *UNHELPED[name], THREADS, rounds=31)
    if entries[1].speed_against(entries[0]) < 0.98:
        entries = middle_of_five(*entries)
    assert entries[1].counts["captured_calls"] == 0
    goals.at_least(f"{name}: against stock", report_duel(name, *entries), goal=0.97, floor=0.88)
