"""Accel tensors and models on their way to other processes, libraries and runtimes."""

import io
import pickle
import sys
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from helpers import assert_same, clone_to, compiled, counted, run_process, stock
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import torch_accel


def sent(value):
    return pickle.loads(ForkingPickler.dumps(value))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64, torch.bool])
@pytest.mark.parametrize("shape", [(3, 5), (0, 5), (300, 70)])
def test_a_pickled_view_keeps_its_values_and_its_memory(dtype, shape):
    whole = (torch.randn(shape) * 3).to("accel", dtype)
    want = whole[1:, ::2].cpu()
    got = sent(whole[1:, ::2])
    assert got.device == whole.device
    assert_same(got, want)
    whole.zero_()
    assert not got.any()


@pytest.mark.usefixtures("on_opencl")
def test_a_shared_tensor_is_read_on_the_device_and_written_on_the_host():
    x = (torch.ones(4).to("accel") * 2).share_memory_()
    assert counted(x.add_, 1)[1]["opencl_ops"] == 0
    total, counts = counted(x.sum)
    assert (total.item(), counts["opencl_ops"]) == (12, 1)
    with pytest.raises(RuntimeError, match="not resizable"):
        x.resize_(100)


def test_an_empty_tensor_can_still_grow():
    empty = torch.empty(0, device="accel").share_memory_()
    for each in (sent(empty), empty):
        assert torch.add(torch.ones(3, device="accel"), 1, out=each).tolist() == [2, 2, 2]


def test_a_pickled_model_keeps_its_ties():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).to("accel")
    model[1].weight = model[0].weight
    got, x = sent(model), torch.randn(2, 4, device="accel")
    assert got[1].weight is got[0].weight
    assert_same(got(x), model(x))


WORKER = """
import sys, torch, torch_accel
torch.set_grad_enabled(False), torch.set_num_threads(1)

def work(model, results, is_read):
    model.weight_ih.mul_(-2)
    results.put(model(torch.ones(8, 96, device="accel")))
    is_read.wait()

if __name__ == "__main__":
    context = torch.multiprocessing.get_context(sys.argv[1])
    model, x = torch.nn.GRUCell(96, 96).to("accel"), torch.ones(8, 96, device="accel")
    if sys.argv[1] == "fork":
        model.share_memory()
    before, results, is_read = model(x), context.Queue(), context.Event()
    child = context.Process(target=work, args=(model, results, is_read))
    child.start()
    theirs = results.get(timeout=100)
    is_read.set(), child.join()
    assert theirs.is_accel and not theirs.allclose(before)
    torch.testing.assert_close(model(x), theirs)
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_processes_see_each_others_writes_to_a_shared_model(method, tmp_path):
    (script := tmp_path / "worker.py").write_text(WORKER)
    run_process(sys.executable, script, method)


@pytest.mark.parametrize("options", [{}, {"placement": "always", "copies": "separate"}], ids=str)
def test_dlpack_gives_a_view(options):
    with torch_accel.options(**options):
        whole = torch.arange(12.0).view(3, 4).to("accel") * 2
        view = torch.from_dlpack(whole[1:, ::2])
        assert (view.device, view.tolist()) == (whole.device, [[8, 12], [16, 20]])
        view.zero_()
        assert whole.sum().item() == 132 - 56
        del whole
        assert torch.from_dlpack(view + 1, device="cpu").tolist() == [[1, 1], [1, 1]]
        assert torch.from_dlpack(torch.ones(2), device="accel").is_accel


@pytest.mark.skipif(torch.cuda.is_available(), reason="its pinned memory is CUDA's")
def test_pinned_memory_is_the_cpus_for_dlpack():
    assert torch.ones(2).pin_memory().__dlpack_device__() == torch.ones(2).__dlpack_device__()


KINDS = [nn.LSTMCell, nn.GRUCell, nn.RNNCell, nn.LSTM, nn.GRU]
RECORDINGS = {
    "traced": lambda model, x: str(compiled("traced", model, x).inlined_graph),
    "exported": lambda model, x: str(torch.export.export(model, (x,)).run_decompositions().graph),
    "make_fx": lambda model, x: str(make_fx(model, pre_dispatch=True)(x).graph),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("recording", RECORDINGS)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_recording_holds_no_op_of_an_accelerator(kind, recording, mode):
    with mode():
        text = RECORDINGS[recording](kind(4, 4).to("accel"), torch.ones(2, 4, device="accel"))
    assert "aten" in text
    assert "_thnn" not in text


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_cell_that_was_traced_on_accel_runs_on_the_cpu(kind):
    cell, x, file = kind(4, 6), torch.randn(2, 4), io.BytesIO()
    state = cell(x)
    moved = torch.utils._pytree.tree_map(lambda t: t.detach().to("accel"), (x, state))
    torch.jit.save(compiled("traced", clone_to("accel", cell), *moved), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()), map_location="cpu")
    assert_same(stock(loaded, x, state), stock(cell, x, state))
