"""Vision models on textures: planned memory, and the first calls of a new process"""

import re
from contextlib import closing

import pytest
from conftest import STOCK
from race import Contender
from vision_models import MODELS

ALWAYS = {"TORCH_ACCEL_PLACEMENT": "always"}
# TorchScript profiles the first call op by op, and fuses in the second.
CALLS = 3


@pytest.mark.parametrize(("storage", "limit"), [("buffer", 1.25), ("image", 1.5)])
def test_planned_memory_is_near_the_largest_live_set(report, goals, capfd, storage, limit):
    variables = {"TORCH_ACCEL_STORAGE": storage, "TORCH_ACCEL_LOG": "debug", **ALWAYS}
    ratios = []
    with closing(Contender(**variables)) as process:
        for name, batch in [(name, batch) for name in MODELS for batch in (1, 8)]:
            job = {"name": name, "batch": batch, "device": "accel"}
            process.ask("first_calls", "vision", job, CALLS)
            plan = capfd.readouterr().err.split("plan for a TorchScript")[-1]
            planned, live = map(int, re.search(r"memory: (\d+) .* set: (\d+)", plan).groups())
            ratios.append(planned / live)
            report(
                f"{name}, batch {batch}, in {storage}s: {planned / 2**20:.1f} MiB, "
                f"{ratios[-1]:.2f}x the largest live set"
            )
    label = f"planned memory in {storage}s over the largest live set, at worst"
    goals.at_most(label, max(ratios), goal=limit, ceiling=limit)


def first_calls(report, label, job, **variables):
    with closing(Contender(**variables)) as process:
        seconds, counts = process.ask("first_calls", "vision", {"name": "ResNet18", **job}, CALLS)
    report(f"ResNet18, {label}: {seconds[0]:.2f} s, and {sum(seconds):.2f} s for {CALLS} calls")
    return seconds[0], counts


@pytest.mark.parametrize("storage", ["auto", "image"])
def test_first_call(report, goals, tmp_path, storage):
    # PoCL has a cache of its own.
    caches = {name: str(tmp_path / name) for name in ("TORCH_ACCEL_CACHE_DIR", "POCL_CACHE_DIR")}
    variables = {"TORCH_ACCEL_STORAGE": storage, **ALWAYS, **caches}
    job = {"device": "accel"}
    cold, counts = first_calls(report, f"storage={storage}, empty caches", job, **variables)
    assert counts["kernel_builds"] > 0
    warm, counts = first_calls(report, f"storage={storage}, warm caches", job, **variables)
    assert (counts["kernel_builds"], counts["fusion_groups"]) == (0, CALLS - 1)
    name = f"ResNet18, storage={storage}: first call"
    goals.at_most(f"{name} with empty caches, s", cold, goal=30, ceiling=30)
    goals.at_most(f"{name} with warm caches, s", warm, goal=1, ceiling=1.5)


def test_first_calls_of_the_others(report):
    for label, job in {
        "eager": {"form": "eager"},
        "optimize_for_inference": {"form": "optimized"},
        "ONNX Runtime": {"peer": "onnxruntime"},
        "OpenVINO": {"peer": "openvino"},
    }.items():
        _, counts = first_calls(report, label, job, **STOCK)
        assert not counts, "the stock process has loaded torch_accel"
