"""Conv models from their first call, in new processes with empty caches"""

import random
import tempfile
import time
from contextlib import closing, contextmanager
from statistics import median

import numpy as np
import pytest
from conftest import STOCK
from race import SECONDS_BETWEEN_TURNS, Contender

THREADS = 2
RUNS = 3
NEW_WIDTHS = random.Random(0).sample(range(160, 320), 60)


@contextmanager
def new_pair(workload, job, their_job=None):
    """Their process and ours. Afterwards, the outputs and our path are checked."""
    with (
        tempfile.TemporaryDirectory() as cache,
        closing(Contender(**STOCK)) as theirs,
        closing(Contender(TORCH_ACCEL_ENABLE="1", TORCH_ACCEL_CACHE_DIR=cache)) as ours,
    ):
        theirs.ask("make", workload, their_job or job, THREADS)
        ours.ask("make", workload, job, THREADS)
        yield theirs, ours
        (want, _), (got, counts) = (each.ask("output_and_counts") for each in (theirs, ours))
        np.testing.assert_allclose(got, want, rtol=1e-3, atol=2e-4)
        assert counts["texture_ops"] > 0
        assert counts["kernel_builds"] == 0
        assert not ours.ask("has_opened_opencl")


def in_turns(pair, turns, *request):
    """Their answers and ours."""
    answers = {each: [] for each in pair}
    for turn in range(turns):
        for each in pair if turn % 2 else reversed(pair):
            answers[each].append(each.ask(*request))
            time.sleep(SECONDS_BETWEEN_TURNS)
    return [np.ravel(answers[each]) for each in pair]


def first_images(job, their_job=None):
    with new_pair("vision", job, their_job) as pair:
        return in_turns(pair, len(NEW_WIDTHS) // 5, "paced_calls", 5, 0)


@pytest.mark.parametrize(
    ("label", "widths", "goal"), [("one size", None, 1.2), ("new widths", NEW_WIDTHS, 1.1)]
)
def test_the_first_60_images_of_an_eager_script(report, goals, label, widths, goal):
    job = {"name": "ResNet18", "form": "eager", "widths": widths}
    runs = [first_images(job) for _ in range(RUNS)]
    for theirs, ours in runs:
        report(
            f"eager ResNet-18, {label}: {ours.sum():.2f} s, first {ours[0] * 1e3:.0f} ms; "
            f"stock {theirs.sum():.2f} s, first {theirs[0] * 1e3:.0f} ms"
        )
    speed = median(theirs.sum() / ours.sum() for theirs, ours in runs)
    goals.at_least(f"eager ResNet-18, first 60 images, {label}", speed, goal=goal, floor=1)


def test_new_widths_against_dynamic_axes(report, goals):
    """The first turn is left out, in which each of the two compiles the model."""
    job = {"name": "ResNet50", "widths": NEW_WIDTHS}
    runs = [first_images(job, job | {"peer": "onnxruntime"}) for _ in range(RUNS)]
    speeds = [theirs[5:].sum() / ours[5:].sum() for theirs, ours in runs]
    report(f"frozen ResNet-50, new widths: {np.round(speeds, 2)} times ONNX Runtime's speed")
    name = "frozen ResNet-50, new widths, against ONNX Runtime"
    goals.at_least(name, median(speeds), goal=1, floor=0.9)


@pytest.mark.parametrize("form", ["eager", "frozen"])
@pytest.mark.parametrize("name", ["conv1d stack", "camera convs"])
def test_a_frame_every_10_ms(report, goals, name, form):
    lateness, losses = [], []
    for _ in range(RUNS):
        with new_pair("other", {"name": name, "form": form}) as pair:
            theirs, ours = (1e3 * each for each in in_turns(pair, 4, "paced_calls", 75, 0.01))
        lateness.append(ours[20:].max() - theirs[20:].max())
        losses.append((ours - 1.05 * theirs).cumsum().max())
        report(
            f"{name}, {form}: median {np.median(ours):.1f} ms, worst {ours[20:].max():.1f}; "
            f"stock {np.median(theirs):.1f}, worst {theirs[20:].max():.1f}"
        )
    label = f"paced {name}, {form}"
    goals.at_most(f"{label}: worst call beyond stock's, ms", median(lateness), goal=2, ceiling=10)
    goals.at_most(f"{label}: loss beyond 5%, ms", median(losses), goal=50, ceiling=100)


@pytest.mark.parametrize("form", ["eager", "frozen"])
@pytest.mark.parametrize("name", ["ResNet18", "MobileNetV2"])
def test_four_threads_share_a_model(goals, name, form):
    with new_pair("vision", {"name": name, "form": form}) as pair:
        theirs, ours = in_turns(pair, 6, "time_on_threads", 4, 16)
    speed = theirs.sum() / ours.sum()
    goals.at_least(f"{name}, {form}, four threads", speed, goal=1 / 1.05, floor=0.88)
