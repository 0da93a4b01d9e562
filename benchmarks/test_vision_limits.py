"""Vision models: memory, and the first calls of a new process"""

import re
from contextlib import closing

import pytest
from conftest import STOCK
from race import Contender
from vision_models import MODELS

ALWAYS = {"TORCH_ACCEL_PLACEMENT": "always"}
# TorchScript profiles the first call op by op, and fuses in the second.
CALLS = 3
NAMES = ["ResNet18", "ResNet50", "MobileNetV2", "MobileNetV3", "SqueezeNet", "UNet"]
SWITCH = {"TORCH_ACCEL_ENABLE": "1"}
MB = 10**6


@pytest.mark.parametrize(("storage", "limit"), [("auto", 1.25), ("buffer", 1.25), ("image", 1.5)])
def test_planned_memory_is_near_the_largest_live_set(report, goals, capfd, storage, limit):
    variables = {"TORCH_ACCEL_STORAGE": storage, "TORCH_ACCEL_LOG": "debug", **ALWAYS}
    ratios = []
    with closing(Contender(**variables)) as process:
        for name, batch in [(name, batch) for name in NAMES for batch in (1, 8)]:
            job = {"name": name, "batch": batch, "device": "accel"}
            process.ask("first_calls", "vision", job, CALLS)
            plan = capfd.readouterr().err.split("plan for a TorchScript")[-1]
            planned, live = map(int, re.search(r"memory: (\d+) .* set: (\d+)", plan).groups())
            ratios.append(planned / live)
            report(
                f"{name}, batch {batch}, storage={storage}: {planned / 2**20:.1f} MiB, "
                f"{ratios[-1]:.2f}x the largest live set"
            )
    label = f"storage={storage}: planned memory over the largest live set, at worst"
    goals.at_most(label, max(ratios), goal=limit, ceiling=limit)


def on_stock_and_with_the_switch(*request):
    answers = []
    for variables in (STOCK, SWITCH):
        with closing(Contender(**variables)) as process:
            process.ask("load", "tiny_convnet", {"form": "scripted"}, 2)  # PyTorch's own start.
            answers.append(process.ask(*request) / MB)
    return answers


@pytest.mark.parametrize(
    ("label", "job"),
    [
        (
            "a 44 KB model at four large sizes",
            ("small_filter", {"sides": [700, 900, 1100, 1300]}, 12),
        ),
        ("200 eager models", ("passing_models", {"form": "eager"}, 200)),
        ("200 scripted models", ("passing_models", {"form": "scripted"}, 200)),
    ],
)
def test_memory_leaves_with_its_model(report, goals, label, job):
    theirs, ours = on_stock_and_with_the_switch("left_behind", *job)
    report(f"{label}: {ours:.0f} MB stay; on stock {theirs:.0f}")
    goals.at_most(f"{label}: what stays, MB", ours, goal=64, ceiling=64 + max(theirs, 0))


@pytest.mark.parametrize("form", ["eager", "frozen"])
@pytest.mark.parametrize(("name", "batch"), [("ResNet50", 1), ("MobileNetV2", 8), ("UNet", 4)])
def test_peak_memory_is_stock_s_and_the_packs(report, goals, name, batch, form):
    job = {"name": name, "batch": batch, "form": form}
    theirs, ours = on_stock_and_with_the_switch("peak_growth", "vision", job)
    packs = sum(weight.nbytes for weight in MODELS[name]().parameters()) / MB
    label = f"{name}, batch {batch}, {form}"
    report(f"{label}: a peak of {ours:.0f} MB; on stock {theirs:.0f}, and weights of {packs:.0f}")
    goals.at_most(
        f"{label}: peak over stock's and the packs", ours / (theirs + packs), goal=1.1, ceiling=1.6
    )


def first_calls(report, label, job, **variables):
    with closing(Contender(**variables)) as process:
        seconds, counts = process.ask("first_calls", "vision", {"name": "ResNet18", **job}, CALLS)
    report(f"ResNet18, {label}: {seconds[0]:.2f} s, and {sum(seconds):.2f} s for {CALLS} calls")
    return seconds[0], counts


@pytest.mark.parametrize("storage", ["buffer", "image"])
def test_first_call_on_opencl(report, goals, tmp_path, storage):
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


def test_first_calls_on_the_host_and_of_the_others(report, tmp_path):
    ours = SWITCH | {"TORCH_ACCEL_CACHE_DIR": str(tmp_path)}
    _, counts = first_calls(report, "the switch, empty caches", {}, **ours)
    assert (counts["kernel_builds"], counts["fusion_groups"]) == (0, CALLS - 1)
    for label, job in {
        "eager": {"form": "eager"},
        "optimize_for_inference": {"form": "optimized"},
        "ONNX Runtime": {"peer": "onnxruntime"},
        "OpenVINO": {"peer": "openvino"},
    }.items():
        _, counts = first_calls(report, label, job, **STOCK)
        assert not counts, "the stock process has loaded torch_accel"
