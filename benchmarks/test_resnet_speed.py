import os
from contextlib import closing

import pytest
from race import Contender, race

# An OpenCL runtime on the CPU takes every core, so stock gets them all too.
THREADS = len(os.sched_getaffinity(0))


@pytest.mark.parametrize("storage", ["image", "buffer"])
def test_frozen_resnet18(stock, report, storage):
    variables = {"TORCH_ACCEL_PLACEMENT": "always", "TORCH_ACCEL_STORAGE": storage}
    with closing(Contender(POCL_MAX_PTHREAD_COUNT=str(THREADS), **variables)) as textures:
        results = {
            form: race(
                stock,
                textures,
                "resnet18",
                {"form": form},
                our_arguments={"form": "frozen", "device": "accel"},
                threads=THREADS,
            )
            for form in ("eager", "optimized")
        }
    report(f"ResNet-18 in {storage}s, against eager, {THREADS} threads", results["eager"])
    report("  against optimize_for_inference", results["optimized"])
    counts = results["eager"].counts
    assert (counts["fusion_groups"], counts["aten_ops"]) == (1, 1)
    assert (counts["image_launches"] > 20) == (storage == "image")
    assert results["eager"].speedup >= 1 / 3
