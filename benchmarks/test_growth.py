"""What the import costs, and what ten times the work costs"""

import statistics
import subprocess
import sys
from contextlib import closing

import pytest
from race import Contender, Entry, race

ALWAYS = {"TORCH_ACCEL_ENABLE": "1", "TORCH_ACCEL_PLACEMENT": "always"}
OPENCL = ALWAYS | {"TORCH_ACCEL_ENABLE": "opencl"}
# Freed memory then leaves the process at once, so that the peak is what was live.
EXACT_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "65536"}
LSTM, RESNET = {"kind": "LSTM", "hidden": 256}, {"name": "ResNet18"}
TRANSFORMER = {"name": "transformer", "device": "accel"}
TIME_OF_IMPORT = """
import time, torch
start = time.perf_counter()
import torch_accel
print(time.perf_counter() - start)
"""


def test_the_import_adds_under_150_ms(goals):
    times = [
        float(subprocess.check_output([sys.executable, "-c", TIME_OF_IMPORT])) for _ in "abcde"
    ]
    goals.at_most("import torch_accel, ms", statistics.median(times) * 1e3, goal=150, ceiling=200)


@pytest.mark.parametrize(
    ("engine", "workload", "arguments", "axis", "small", "large"),
    [
        ("pim", "recurrent", LSTM, "steps", 1000, 10_000),
        ("pim", "recurrent", LSTM | {"steps": 100}, "batch", 16, 160),
        ("texture", "vision", RESNET, "batch", 1, 10),
        ("texture", "vision", RESNET, "size", (224, 224), (560, 896)),
        ("opencl", "training", TRANSFORMER, "batch", 8, 80),
    ],
)
def test_ten_times_the_work_costs_at_most_twelve(
    goals, engine, workload, arguments, axis, small, large
):
    variables = OPENCL if engine == "opencl" else ALWAYS
    jobs = [arguments | {axis: size} for size in (small, large)]

    def peak(job):
        with closing(Contender(**variables, **EXACT_MEMORY)) as fresh:
            fresh.ask("load", workload, jobs[0], 2)  # So that the runtime's own memory is there.
            return fresh.ask("peak_growth", workload, job)

    with closing(Contender(**variables)) as first, closing(Contender(**variables)) as second:
        pairs = zip((first, second), jobs, strict=True)
        entries = [Entry(each, workload, job, 2, atol=None) for each, job in pairs]
        short, long = race(entries, rounds=9, seconds_per_turn=0.1)
    assert long.counts[f"{engine}_ops"] > 0
    time, memory = short.speed_against(long), peak(jobs[1]) / peak(jobs[0])
    name = f"{engine}, {axis} {small} to {large}"
    goals.at_most(f"{name}: growth of the time", time, goal=12, ceiling=15)
    goals.at_most(f"{name}: growth of the memory", memory, goal=12, ceiling=12)
