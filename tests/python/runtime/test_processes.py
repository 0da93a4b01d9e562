"""Threads, forks, signals and exits. `--runs 100` repeats each scene."""

import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from helpers import WARM_UP_CALLS, compiled, counted, run_process, run_python
from torch import nn

import torch_accel

SCENES = [
    "eight_threads",
    "data_loader",
    "fork_before_and_after_use",
    "fork_while_a_thread_computes",
    "spawn",
    "ctrl_c",
    "exit_after_backward",
]
ALWAYS = {"TORCH_ACCEL_PLACEMENT": "always"}
# The runs of a scene take these in turn.
WAYS_IN = [
    {"SCENE_DEVICE": "accel", **ALWAYS, "TORCH_ACCEL_COPIES": "separate"},
    {"SCENE_DEVICE": "cpu", "TORCH_ACCEL_ENABLE": "1", **ALWAYS},
    {"SCENE_DEVICE": "accel", **ALWAYS},
    {"SCENE_DEVICE": "cpu", "TORCH_ACCEL_ENABLE": "1"},
    {"SCENE_DEVICE": "accel"},
]


@pytest.mark.parametrize("scene", SCENES)
def test_a_process_neither_hangs_nor_aborts(scene, run):
    script = Path(__file__).with_name("process_scenes.py")
    status = -signal.SIGINT if scene == "ctrl_c" else 0
    run_process(sys.executable, script, scene, expect=status, **WAYS_IN[run % len(WAYS_IN)])


def test_the_exit_reports_no_fallback_of_its_own():
    script = "import torch, torch_accel; torch.ones((), requires_grad=True).exp().backward()"
    assert run_python(script, TORCH_ACCEL_FALLBACK="error").stderr == ""


def test_backward_stays_on_a_thread_that_began_in_inference_mode():
    def work():
        with torch.inference_mode():
            torch.ones(2, device="accel").exp()
        torch.ones(2, device="accel").exp()
        return torch.autograd.is_multithreading_enabled()

    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(work).result()


def other_thread_runs_during(call, prepare=lambda: None):
    """Under a long switch interval, a thread gets the GIL only if the call lets go of it."""
    turns, stop, interval = [], threading.Event(), sys.getswitchinterval()

    def count_turns():
        while not stop.is_set():
            turns.append(time.sleep(0))

    other = threading.Thread(target=count_turns)
    sys.setswitchinterval(100)
    other.start()
    try:
        for _ in range(200):
            prepare()
            turns.clear()
            call()
            if turns:
                return True
        return False
    finally:
        stop.set()
        other.join()
        sys.setswitchinterval(interval)


def test_a_call_that_keeps_the_gil_is_noticed():
    assert not other_thread_runs_during(lambda: sum(range(10_000)))


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("form", ["eager", "scripted", "dynamo"])
@pytest.mark.parametrize(
    ("engine", "layer", "shape"),
    [
        ("pim", lambda: nn.LSTM(128, 128), (500, 1, 128)),
        ("texture", lambda: nn.Conv2d(32, 32, 3), (1, 32, 64, 64)),
    ],
)
def test_the_gil_is_released_while_an_engine_computes(engine, layer, shape, form):
    model, x = compiled(form, nn.Sequential(layer()).to("accel")), torch.randn(shape).to("accel")
    with torch_accel.options(placement="always"):
        for _ in range(WARM_UP_CALLS):
            model(x)
        released, counts = counted(other_thread_runs_during, lambda: model(x))
    assert released
    assert counts[f"{engine}_ops"] > 0


@pytest.mark.usefixtures("on_opencl")
@pytest.mark.parametrize(
    "wait", ["y.cpu()", "y[0, 0].item()", "torch.accel.synchronize()", "stream.synchronize()"]
)
def test_the_gil_is_released_while_waiting_for_an_opencl_op(wait):
    x, stream = torch.randn(600, 600).to("accel"), torch.accel.current_stream()
    names = {"torch": torch, "stream": stream}
    assert other_thread_runs_during(lambda: eval(wait, names), lambda: names.update(y=x @ x))
    assert torch_accel.stats()["opencl_ops"] > 0
