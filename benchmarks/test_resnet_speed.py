"""Frozen ResNet-18 on the texture engine: stock us, our us, speed"""

import os
from contextlib import closing

import pytest
from race import Contender, Entry, race

# An OpenCL runtime on the CPU takes every core, so stock gets them all too.
THREADS = len(os.sched_getaffinity(0))


@pytest.mark.parametrize("storage", ["image", "buffer"])
def test_frozen_resnet18(stock, probe, report_duel, storage):
    variables = {"TORCH_ACCEL_PLACEMENT": "always", "TORCH_ACCEL_STORAGE": storage}
    with closing(Contender(POCL_MAX_PTHREAD_COUNT=str(THREADS), **variables)) as textures:
        eager, optimized, ours = race(
            [
                Entry(stock, "resnet18", {"form": "eager"}, THREADS),
                Entry(probe, "resnet18", {"form": "optimized"}, THREADS),
                Entry(textures, "resnet18", {"form": "frozen", "device": "accel"}, THREADS),
            ]
        )
    speed = report_duel(f"in {storage}s, against eager, {THREADS} threads", eager, ours)
    report_duel("  against optimize_for_inference", optimized, ours)
    # One texture partition, and the classifier on pim.
    assert [ours.counts[name] for name in ("fusion_groups", "pim_ops", "aten_ops")] == [2, 1, 0]
    assert (ours.counts["image_launches"] > 20) == (storage == "image")
    assert speed >= 1 / 3
