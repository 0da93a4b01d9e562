"""Whole training loops on accel tensors."""

import threading

import pytest
import torch
from helpers import assert_same, counted
from torch.utils.checkpoint import checkpoint
from training_models import Training

import torch_accel

SIZES = {"width": 16, "batch": 4, "side": 8}
MODELS = ["transformer", "encoder", "cnn", "lstm"]


@pytest.fixture(params=["auto", "separate"], ids=["shared_pages", "separate_copies"])
def always(request):
    with torch_accel.options(placement="always", copies=request.param):
        yield


def curve(name, device, steps=50, **settings):
    step = Training(name, device, **SIZES, **settings)
    return torch.stack([step() for _ in range(steps)]).cpu()


@pytest.mark.parametrize("name", MODELS)
def test_fifty_opencl_steps_follow_the_cpu_s_loss_curve(name, always):
    want = curve(name, "cpu")
    assert want[-1] < 0.9 * want[0]
    assert_same(curve(name, "accel"), want)


@pytest.mark.parametrize("name", MODELS)
def test_steps_under_auto_follow_it_too(name):
    got, counts = counted(curve, name, "accel", 10)
    assert_same(got, curve(name, "cpu", 10))
    assert counts["opencl_ops"] == 0


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_step_runs_on_opencl_and_moves_nothing_to_the_host(name, fused):
    with torch_accel.options(placement="always", copies="separate"):
        step = Training(name, "accel", **SIZES, fused=fused)
        _, first = counted(step)
        _, later = counted(step)
    assert first["bytes_to_host"] == later["bytes_to_host"] == 0
    assert later["aten_ops"] == later["pim_ops"] == later["texture_ops"] == 0
    assert later["opencl_ops"] > 30
    # The batch, which is counted twice, and the lists for the tables' gradients.
    assert later["bytes_to_device"] <= 2 * sum(x.nbytes for x in step.batches[0]) + 2000


def test_a_trained_model_goes_back_to_the_fused_engines_with_its_new_weights(always):
    ours, theirs = (Training("cnn", device, **SIZES) for device in ("accel", "cpu"))
    x = ours.batches[0][0]
    for _ in range(2):
        for step in (ours, theirs):
            step.model.train()
            step()
            step.model.eval()
        with torch.no_grad():
            got, counts = counted(ours.model, x.to("accel"))
            assert_same(got, theirs.model(x))
        assert (counts["texture_ops"], counts["pim_ops"], counts["aten_ops"]) == (3, 1, 0)


def test_a_steady_loop_allocates_nothing_new(always):
    step = Training("transformer", "accel", **SIZES)
    before = [step() is None or torch.accel.memory_stats() for _ in range(4)][-1]
    for _ in range(4):
        step()
    after = torch.accel.memory_stats()
    # `arange` is made on the host.
    assert after["num_device_alloc"] - before["num_device_alloc"] == 4
    assert after["reserved_bytes.all.current"] == before["reserved_bytes.all.current"]


def test_clipping_gradients_stays_on_the_device(on_opencl):
    ours, theirs = (Training("transformer", device, **SIZES) for device in ("accel", "cpu"))

    def clipped(step):
        total = torch.nn.utils.clip_grad_norm_(step.model.parameters(), 0.1)
        return total, step.model.head.weight.grad

    ours(), theirs()
    got, counts = counted(clipped, ours)
    assert_same(got, clipped(theirs))
    assert (counts["aten_ops"], counts["bytes_to_host"]) == (0, 0)


def test_backward_stays_on_the_calling_thread_unless_the_script_says_otherwise():
    threads = []
    x = torch.ones(3, device="accel", requires_grad=True)
    x.register_hook(lambda _: threads.append(threading.current_thread()))
    x.sum().backward()
    with torch.autograd.set_multithreading_enabled(True):
        x.sum().backward()
    assert [thread is threading.current_thread() for thread in threads] == [True, False]


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("placement", ["auto", "always"])
def test_a_checkpoint_repeats_its_dropout(placement, reentrant):
    x = torch.ones(1000, device="accel", requires_grad=True)
    with torch_accel.options(placement=placement):
        y = checkpoint(torch.nn.functional.dropout, x, use_reentrant=reentrant)
        y.sum().backward()
    assert torch.equal(x.grad, y)


def test_under_auto_a_recurrent_layer_trains_as_one_op():
    layer, x = torch.nn.LSTM(8, 8).to("accel"), torch.randn(20, 2, 8).to("accel")
    assert counted(layer, x)[1]["aten_ops"] == 1


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_a_batch_first_input_may_be_written_to_afterwards(kind, on_opencl):
    def gradient(device):
        torch.manual_seed(0)
        layer = getattr(torch.nn, kind)(4, 4, batch_first=True).to(device)
        x = torch.randn(3, 2, 4).to(device)
        x += layer(x)[0]
        return torch.autograd.grad(x.square().sum(), layer.weight_ih_l0)

    got, counts = counted(gradient, "accel")
    assert_same(got, gradient("cpu"))
    assert counts["opencl_ops"] > 0
