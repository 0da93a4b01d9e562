"""`auto` against stock and the forced choices: us for stock, all engines, pim, texture, auto"""

from contextlib import closing

import numpy as np
import pytest
from conftest import contender
from race import Contender, Entry, middle_of_five, race

THREADS = 2
MODELS = {
    "ResNet-18, frozen": ("vision", {"name": "ResNet18"}),
    "ResNet-18, eager": ("vision", {"name": "ResNet18", "form": "eager"}),
    "MobileNetV2, scripted": ("vision", {"name": "MobileNetV2", "form": "scripted"}),
    "MobileNetV2, eager": ("vision", {"name": "MobileNetV2", "form": "eager"}),
    "U-Net, frozen": ("vision", {"name": "UNet"}),
    "tiny convnet, frozen": ("tiny_convnet", {"form": "frozen"}),
    **{
        f"{name}, frozen": ("other", {"name": name})
        for name in (
            "text reader",
            "small convnet",
            "conv1d stack",
            "conv3d",
            "small MLP",
            "MLP, 32 rows",
            "MLP, 512 rows",
        )
    },
    "transformer layer, eager": ("other", {"name": "transformer layer", "form": "eager"}),
    "LSTM 256, batch 1, eager": ("recurrent", {"kind": "LSTM", "hidden": 256, "steps": 20}),
    "LSTM 256, batch 32, eager": (
        "recurrent",
        {"kind": "LSTM", "hidden": 256, "steps": 20, "batch": 32},
    ),
    "GRU 256, batch 64, eager": (
        "recurrent",
        {"kind": "GRU", "hidden": 256, "steps": 20, "batch": 64},
    ),
}

all_engines, only_pim, only_texture = (
    contender(TORCH_ACCEL_ENABLE=engines, TORCH_ACCEL_PLACEMENT="always")
    for engines in ("1", "pim", "texture")
)


@pytest.mark.parametrize("name", MODELS)
def test_auto_is_near_the_best_choice(
    stock, all_engines, only_pim, only_texture, switched, report, goals, name
):
    def measure(rounds):
        contenders = (stock, all_engines, only_pim, only_texture, switched)
        *forced, auto = race([Entry(each, *MODELS[name], THREADS) for each in contenders], rounds)
        return forced, auto, [auto.speed_against(each) for each in forced]

    forced, auto, speeds = measure(9)
    if min(speeds) < 0.97:  # Too close to call from a few rounds.
        forced, auto, speeds = measure(41)
    for index, limit in enumerate([0.97, 0.93, 0.93, 0.93]):
        if speeds[index] < limit:
            theirs, ours = middle_of_five(forced[index], auto)
            speeds[index] = ours.speed_against(theirs)
    times = "".join(f"{entry.percentile(50) * 1e6:9.0f}" for entry in [*forced, auto])
    used = [engine for engine in ("pim", "texture") if auto.counts[f"{engine}_ops"]] or ["aten"]
    report(f"{name:28}{times}  on {' and '.join(used)}")
    goals.at_least(f"{name}: auto against stock", speeds[0], goal=1 / 1.05, floor=0.88)
    goals.at_least(f"{name}: auto against the best choice", min(speeds), goal=1 / 1.1, floor=0.8)


@pytest.mark.parametrize("engines", ["0", "1"], ids=["aten", "engines"])
def test_estimates_are_of_the_right_order(report, goals, engines):
    ratios = {}
    with closing(Contender(TORCH_ACCEL_ENABLE=engines, TORCH_ACCEL_PLACEMENT="always")) as process:
        for name, job in MODELS.items():
            process.ask("load", *job, THREADS)
            estimated, measured = process.ask("estimate")
            ratios[name] = estimated / measured
    middle = np.median([*ratios.values()])
    report(
        f"TORCH_ACCEL_ENABLE={engines}: estimates are {min(ratios.values()):.2f} to "
        f"{max(ratios.values()):.2f} times the measured time, {middle:.2f} in the middle"
    )
    name = f"TORCH_ACCEL_ENABLE={engines}: factor by which the middle estimate is off"
    goals.at_most(name, max(middle, 1 / middle), goal=3, ceiling=4)
