"""Vision models at 224x224: ms, GFLOP/s (share of peak), our frozen model's speed against it"""

from statistics import geometric_mean

import pytest
import torch
from conftest import contender
from race import Entry, race
from torch.utils.flop_counter import FlopCounterMode
from vision_models import MODELS

TARGET_MODELS = ["ResNet18", "ResNet50", "MobileNetV2", "MobileNetV3", "SqueezeNet"]
PEAK_MULTIPLY_ADDS = 10**9
PEERS = ["ONNX Runtime", "OpenVINO"]

in_images = contender(TORCH_ACCEL_STORAGE="image", TORCH_ACCEL_PLACEMENT="always")


def direct_flops(name, batch):
    """Winograd's kernel does fewer, so it can pass the peak."""
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        MODELS[name]().eval()(torch.empty(batch, 3, 224, 224))
    return counter.get_total_flops()


@pytest.fixture
def run_race(stock, optimized, onnxruntime, openvino, probe, switched, switched_too, report, goals):
    """Returns the speed against the faster peer."""

    def run(name, batch=1, threads=2):
        def entry(contender, **arguments):
            job = {"name": name, "batch": batch, **arguments}
            return Entry(contender, "vision", job, threads, atol=2e-4)

        entries = {
            "eager": entry(stock, form="eager"),
            "optimize_for_inference": entry(optimized, form="optimized"),
            "ONNX Runtime": entry(onnxruntime, peer="onnxruntime"),
            "OpenVINO": entry(openvino, peer="openvino"),
            "eager with the switch": entry(switched_too, form="eager"),
            "frozen with the switch": (ours := entry(switched)),
        }
        peak = Entry(probe, "multiply_add", {"count": PEAK_MULTIPLY_ADDS}, threads, atol=None)
        race([*entries.values(), peak], rounds=15 if batch == 1 else 3, seconds_per_turn=0.06)

        peak_rate = 2 * PEAK_MULTIPLY_ADDS / peak.percentile(50)
        title = f"{name}, batch {batch}, {threads} threads"
        report(f"{title}; the peak is {peak_rate / 1e9:.0f}")
        flops = direct_flops(name, batch)
        for label, each in entries.items():
            seconds = each.percentile(50)
            report(
                f"  {label:24}{seconds * 1e3:9.1f}{flops / seconds / 1e9:7.0f} "
                f"({flops / seconds / peak_rate:4.0%}){ours.speed_against(each):8.2f}x"
            )
        paths = ("fusion_groups", "pim_ops", "aten_ops", "kernel_builds")
        assert [ours.counts[key] for key in paths] == [1, 0, 0, 0]
        speed = entries["eager with the switch"].speed_against(entries["eager"])
        goals.at_least(f"{title}: eager against stock", speed, goal=1, floor=0.9)
        return min(ours.speed_against(entries[peer]) for peer in PEERS)

    return run


@pytest.mark.parametrize(("threads", "goal"), [(2, 1.25), (1, 1.1)])
def test_frozen_models_beat_the_faster_peer(run_race, goals, threads, goal):
    speeds = {name: run_race(name, threads=threads) for name in TARGET_MODELS}
    against = f"{threads} threads, against the faster peer"
    goals.at_least(f"vision, {against}", geometric_mean(speeds.values()), goal=goal, floor=1.05)
    for name, speed in speeds.items() if threads == 2 else ():
        goals.at_least(f"{name}, {against}", speed, goal=1, floor=0.85)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in TARGET_MODELS])
def test_other_models(run_race, name):
    run_race(name)


@pytest.mark.parametrize("name", ["ResNet18", "ResNet50", "MobileNetV2"])
def test_batch_8(run_race, name):
    run_race(name, batch=8)


@pytest.mark.parametrize("name", ["ResNet18", "ResNet50", "MobileNetV2"])
def test_without_page_tracking(switched, switched_compare, goals, name):
    pair = [Entry(each, "vision", {"name": name}, 2) for each in (switched, switched_compare)]
    tracked, compared = race(pair, seconds_per_turn=0.06)
    slowdown = tracked.speed_against(compared)
    goals.at_most(f"{name}: time with weights=compare", slowdown, goal=1.25, ceiling=1.6)


@pytest.mark.parametrize("name", ["ResNet18", "ResNet50"])
def test_images_on_a_cpu_runtime(stock, in_images, goals, name):
    eager, ours = race(
        [
            Entry(stock, "vision", {"name": name, "form": "eager"}, 2),
            Entry(in_images, "vision", {"name": name, "device": "accel"}, 2, atol=2e-4),
        ],
        seconds_per_turn=0.06,
    )
    assert ours.counts["image_launches"] > 0
    speed = ours.speed_against(eager)
    goals.at_least(f"{name}: images against eager", speed, goal=1 / 1.5, floor=0.45)
