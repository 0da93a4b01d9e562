"""Loading torch_accel, and opening OpenCL, leave the rest of a program as it was."""

import signal

import pytest
import torch
from helpers import WARM_UP_CALLS, assert_same, compiled, counted, run_python
from torch import nn

OPENS_OPENCL = """
    import torch, torch_accel
    with torch_accel.options(placement="always"):
        (torch.ones(2, device="accel") + 1).cpu()
    assert torch_accel.stats()["opencl_ops"] > 0
"""


@pytest.mark.texture
@pytest.mark.parametrize("plugins", ["", "/usr/lib/plugins"])
def test_every_signal_handler_and_the_environment_are_kept(plugins):
    before = f"""
    import ctypes, faulthandler, os, signal, subprocess, torch

    def state():
        actions = [(ctypes.c_void_p * 32)() for _ in range(signal.NSIG)]
        for number, action in enumerate(actions):
            ctypes.CDLL(None).sigaction(number, None, action)
        return [action[0] for action in actions], sorted(subprocess.check_output("env").split())

    if "{plugins}":
        os.environ["HWLOC_PLUGINS_PATH"] = "{plugins}"
        faulthandler.enable()
    signal.signal(signal.SIGABRT, lambda *_: print("handled"))
    before = state()
    """
    after = """
    assert state() == before
    os.kill(os.getpid(), signal.SIGABRT)
    """
    assert run_python(before + OPENS_OPENCL + after).stdout == "handled\n"


@pytest.mark.parametrize("name", ["SIGABRT", "SIGSEGV", "SIGFPE"])
def test_a_sent_signal_ends_the_process(name):
    script = f"""
    import os, resource, signal
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.kill(os.getpid(), signal.{name})
    """
    run_python(OPENS_OPENCL + script, expect=-getattr(signal, name))


STEP = """
    import os, threading, torch
    torch.set_num_threads(1)

    def step(device):
        model = torch.nn.GRU(4, 4).to(device)
        model(torch.ones(2, 4, device=device))[0].sum().backward()
        torch.optim.Adam(model.parameters()).step()
        assert model.weight_ih_l0.grad.any()
"""


def test_a_child_that_is_forked_after_a_backward_pass_can_run_one():
    script = """
    import torch_accel
    for device in ("cpu", "accel"):
        step(device)
        if os.fork() == 0:
            step("cpu"), step("accel")
            os._exit(0)
        assert os.wait()[1] == 0
    assert torch.accelerator.device_count() == 1
    """
    run_python(STEP + script, TORCH_ACCEL_ENABLE="1")


@pytest.mark.parametrize("first", ["step('cpu'); import torch_accel", "import torch_accel"])
def test_autograd_gets_its_thread_when_a_pass_needs_it(first):
    script = f"""
    {first}
    step("cpu")
    x, threads = torch.ones(2, device="accel", requires_grad=True), []
    x.register_hook(lambda _: threads.append(threading.get_ident()))
    y, seed = x * 2, torch.ones(2, device="accel")
    fresh = threading.Thread(target=y.backward, args=(seed, True))
    fresh.start(), fresh.join()
    with torch.autograd.set_multithreading_enabled(True):
        y.backward(seed, True)
    y.backward(seed)
    assert threads[1] != threads[2] == threading.get_ident()
    assert x.grad.tolist() == [6, 6]
    """
    run_python(STEP + script)


@pytest.mark.skipif(torch.cuda.is_available(), reason="it would use the GPUs")
def test_data_parallel_calls_a_model_where_it_is(device):
    model, x = nn.Linear(6, 4).to(device), torch.randn(2, 6, device=device)
    assert nn.DataParallel(model)(x).equal(model(x))
    assert model.weight.device.type == device


@pytest.fixture
def onednn_fusion():
    if not torch.backends.mkldnn.is_available():
        pytest.skip("this torch has no oneDNN")
    torch.jit.enable_onednn_fusion(True)
    yield
    torch.jit.enable_onednn_fusion(False)


@pytest.mark.usefixtures("no_grad", "onednn_fusion")
def test_onednn_fuses_on_the_cpu_and_leaves_accel_to_us(device):
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)).eval().to(device)
    x = torch.randn(2, 8, device=device)
    frozen = torch.jit.freeze(compiled("traced", model, x))
    for _ in range(WARM_UP_CALLS + 1):
        got, counts = counted(frozen, x)
    is_onednns = "oneDNNFusionGroup" in str(torch.jit.last_executed_optimized_graph())
    assert (is_onednns, counts["fusion_groups"]) == ((True, 0) if device == "cpu" else (False, 1))
    assert_same(got, model(x))


@pytest.mark.usefixtures("no_grad", "onednn_fusion")
def test_onednn_leaves_a_graph_without_layers_on_accel_alone():
    x = torch.randn(2, 8, device="accel")
    traced = torch.jit.trace(lambda x: (x * x).relu() + x, x)
    assert_same([traced(x) for _ in range(3)][-1], (x * x).relu() + x)
