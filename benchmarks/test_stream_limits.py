"""What a stream needs beside speed"""

import statistics
import subprocess
import sys
from contextlib import closing, contextmanager

import numpy as np
import pytest
from race import Contender, Entry, race

STEP = {"kind": "LSTM", "hidden": 128}


def test_the_first_chunks_cost_little_more_than_stocks(silero, report):
    def first_calls(**variables):
        with closing(Contender(**variables)) as fresh:
            seconds = fresh.ask("load", silero, {}, 1)[2]
            assert not fresh.ask("has_opened_opencl")
        return seconds

    extra = statistics.median(
        first_calls(TORCH_ACCEL_ENABLE="1") - first_calls(TORCH_DEVICE_BACKEND_AUTOLOAD="0")
        for _ in range(3)
    )
    report(f"Silero VAD's first four chunks take {extra * 1e3:+.1f} ms beside stock's")
    assert extra <= 0.02


@contextmanager
def busy_processes(count):
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.parametrize("busy", [0, 1])
@pytest.mark.parametrize(
    ("hidden", "steps"), [(128, 1), (256, 1), (1024, 1), (128, 100), (512, 100)]
)
def test_two_threads_do_not_lose_to_one(switched, switched_too, report, hidden, steps, busy):
    arguments = STEP | {"hidden": hidden, "steps": steps}
    with busy_processes(busy):
        entries = [
            Entry(switched, "recurrent", arguments, 1),
            Entry(switched_too, "recurrent", arguments, 2),
        ]
        one, two = race(entries, rounds=11, seconds_per_turn=0.1)
    # By the mean, since a stall is rare and long.
    speed = two.speed_against(one, np.mean)
    report(f"two threads against one, hidden {hidden}, {steps} steps, {busy} busy: {speed:.2f}x")
    assert speed >= 1 / 1.1


def test_idle_threads_use_no_cpu(switched):
    switched.ask("load", "recurrent", STEP | {"hidden": 512, "steps": 100}, 2)
    assert switched.ask("idle_cpu_share") < 0.02


def test_memory_is_flat_over_a_million_steps(switched, report):
    switched.ask("load", "recurrent", STEP | {"hidden": 16}, 1)
    before = switched.ask("resident_bytes_after", 10_000)
    growth = switched.ask("resident_bytes_after", 1_000_000) - before
    report(f"a million steps grow the process by {growth} bytes")
    assert growth < 1 << 20


def test_packs_are_no_larger_than_their_weights_and_die_with_them(report):
    with closing(Contender(TORCH_ACCEL_ENABLE="1")) as fresh:
        alive, dead = fresh.ask("growth_by_packs", 1500)
    report(f"packs take {alive:.2f}x their weights' memory, and {dead:.2f}x remains after both die")
    assert 0.9 < alive <= 1.1
    assert dead < 0.05


def test_time_is_linear_in_the_sequence_length(switched, switched_too, report):
    short, long = race(
        [
            Entry(switched, "recurrent", STEP | {"steps": 1000}),
            Entry(switched_too, "recurrent", STEP | {"steps": 100_000}, atol=None),
        ],
        rounds=3,
        seconds_per_turn=0.3,
    )
    ratio = short.speed_against(long)
    report(f"100,000 steps take {ratio:.0f} times as long as 1,000")
    assert ratio < 150
