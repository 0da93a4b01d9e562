"""What a stream needs beside speed"""

import statistics
import subprocess
import sys
from contextlib import closing, contextmanager

import numpy as np
import pytest
from race import Contender, Entry, race

STEP = {"kind": "LSTM", "hidden": 128}


def test_the_first_chunks_cost_little_more_than_stocks(silero, goals):
    def first_calls(**variables):
        with closing(Contender(**variables)) as fresh:
            seconds = fresh.ask("load", silero, {}, 1)[2]
            assert not fresh.ask("has_opened_opencl")
        return seconds

    extra = statistics.median(
        first_calls(TORCH_ACCEL_ENABLE="1") - first_calls(TORCH_DEVICE_BACKEND_AUTOLOAD="0")
        for _ in range(3)
    )
    name = "Silero VAD's first four chunks: time beyond stock's, ms"
    goals.at_most(name, extra * 1e3, goal=20, ceiling=50)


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
def test_two_threads_do_not_lose_to_one(switched, switched_too, goals, hidden, steps, busy):
    arguments = STEP | {"hidden": hidden, "steps": steps}
    with busy_processes(busy):
        entries = [
            Entry(switched, "recurrent", arguments, 1),
            Entry(switched_too, "recurrent", arguments, 2),
        ]
        one, two = race(entries, rounds=11, seconds_per_turn=0.1)
    # By the mean, since a stall is rare and long.
    speed = two.speed_against(one, np.mean)
    name = f"LSTM {hidden}, {steps} steps, {busy} busy: two threads against one"
    goals.at_least(name, speed, goal=1 / 1.1, floor=0.8)


def test_idle_threads_use_no_cpu(switched, goals):
    switched.ask("load", "recurrent", STEP | {"hidden": 512, "steps": 100}, 2)
    share = switched.ask("idle_cpu_share")
    goals.at_most("idle threads: share of a core", share, goal=0.02, ceiling=0.02)


def test_memory_is_flat_over_a_million_steps(switched, goals):
    switched.ask("load", "recurrent", STEP | {"hidden": 16}, 1)
    before = switched.ask("resident_bytes_after", 10_000)
    growth = switched.ask("resident_bytes_after", 1_000_000) - before
    goals.at_most("a million steps: growth of the process, MiB", growth / 2**20, goal=1, ceiling=1)


def test_packs_are_no_larger_than_their_weights_and_die_with_them(goals):
    with closing(Contender(TORCH_ACCEL_ENABLE="1")) as fresh:
        alive, dead = fresh.ask("growth_by_packs", 1500)
    assert alive > 0.9, "the weights were not packed"
    goals.at_most("packs: memory over their weights'", alive, goal=1.1, ceiling=1.1)
    goals.at_most("packs: share that outlives the weights", dead, goal=0.05, ceiling=0.05)


def test_time_is_linear_in_the_sequence_length(switched, switched_too, goals):
    short, long = race(
        [
            Entry(switched, "recurrent", STEP | {"steps": 1000}),
            Entry(switched_too, "recurrent", STEP | {"steps": 100_000}, atol=None),
        ],
        rounds=3,
        seconds_per_turn=0.3,
    )
    ratio = short.speed_against(long)
    goals.at_most("LSTM: time of 100,000 steps over 1,000", ratio, goal=150, ceiling=200)
