"""Frozen vision models on textures, 224x224: ms, GFLOP/s (share of peak), our speed against it"""

import os
from contextlib import ExitStack, closing
from statistics import geometric_mean

import pytest
import torch
from race import Contender, Entry, race
from torch.utils.flop_counter import FlopCounterMode
from vision_models import MODELS

# An OpenCL runtime on the CPU takes every core, so the others get them all too.
THREADS = len(os.sched_getaffinity(0))
TARGET_MODELS = ["ResNet18", "ResNet50", "MobileNetV2"]
PEAK_MULTIPLY_ADDS = 10**9
OURS = ["auto", "auto, fp16", "auto, compare", "image"]
PEERS = ["ONNX Runtime", "OpenVINO"]


@pytest.fixture(scope="module")
def textures():
    settings = {"auto": {}, "auto, fp16": {"TORCH_ACCEL_PRECISION": "fp16"}}
    settings["auto, compare"] = {"TORCH_ACCEL_WEIGHTS": "compare"}
    settings["image"] = {"TORCH_ACCEL_STORAGE": "image"}
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(closing(Contender(TORCH_ACCEL_PLACEMENT="always", **own)))
            for name, own in settings.items()
        }


def direct_flops(name, batch):
    """Winograd's kernel does fewer, so it can pass the peak."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        MODELS[name]().eval()(torch.empty(batch, 3, 224, 224))
    return counter.get_total_flops()


@pytest.fixture
def run_race(stock, optimized, onnxruntime, openvino, probe, textures, report, goals):
    def run(name, batch):
        def entry(contender, atol=2e-4, **arguments):
            job = {"name": name, "batch": batch, **arguments}
            return Entry(contender, "vision", job, THREADS, atol)

        entries = {
            "eager": entry(stock, form="eager"),
            "optimize_for_inference": entry(optimized, form="optimized"),
            "ONNX Runtime": entry(onnxruntime, peer="onnxruntime"),
            "OpenVINO": entry(openvino, peer="openvino"),
            **{
                label: entry(textures[label], 0.05 if "fp16" in label else 2e-4, device="accel")
                for label in OURS
            },
        }
        peak = Entry(probe, "multiply_add", {"count": PEAK_MULTIPLY_ADDS}, THREADS, atol=None)
        race([*entries.values(), peak], rounds=11 if batch == 1 else 3, seconds_per_turn=0.06)

        peak_rate = 2 * PEAK_MULTIPLY_ADDS / peak.percentile(50)
        report(f"{name}, batch {batch}, {THREADS} threads; the peak is {peak_rate / 1e9:.0f}")
        flops = direct_flops(name, batch)
        for label, each in entries.items():
            seconds = each.percentile(50)
            report(
                f"  {label:24}{seconds * 1e3:9.1f}{flops / seconds / 1e9:7.0f} "
                f"({flops / seconds / peak_rate:4.0%}){entries['auto'].speed_against(each):8.2f}x"
            )
        for label in OURS:
            counts = entries[label].counts
            assert [counts[key] for key in ("fusion_groups", "pim_ops", "aten_ops")] == [1, 0, 0]
            assert (counts["image_launches"] > 0) == (label == "image")
        speed = entries["auto, compare"].speed_against(entries["eager"])
        goals.at_least(f"{name}, batch {batch}: compare against eager", speed, goal=1, floor=1.2)
        return entries

    return run


def test_batch_1_meets_its_targets(run_race, goals):
    races = {name: run_race(name, 1) for name in TARGET_MODELS}

    def speed(name, theirs, ours="auto"):
        return races[name][ours].speed_against(races[name][theirs])

    against_pytorch = geometric_mean(speed(name, "optimize_for_inference") for name in races)
    against_peers = geometric_mean(min(speed(name, peer) for peer in PEERS) for name in races)
    mean = "vision, batch 1: geometric mean against"
    goals.at_least(f"{mean} optimize_for_inference", against_pytorch, goal=1.1, floor=1.1)
    goals.at_least(f"{mean} the faster peer", against_peers, goal=1 / 1.25, floor=0.8)
    for name in ("ResNet18", "ResNet50"):
        in_images = speed(name, "eager", "image")
        goals.at_least(f"{name}: images against eager", in_images, goal=1 / 1.5, floor=0.55)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in TARGET_MODELS])
def test_other_models(run_race, name):
    run_race(name, 1)


@pytest.mark.parametrize("name", TARGET_MODELS)
def test_batch_8(run_race, name):
    run_race(name, 8)
