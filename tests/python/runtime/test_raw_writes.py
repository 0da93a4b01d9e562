"""A weight that is written behind PyTorch's back is seen by the next call too."""

import ctypes
import gc
import mmap
import multiprocessing
import os
import weakref

import pytest
import torch
from helpers import (
    WARM_UP_CALLS,
    assert_same,
    check,
    clone_to,
    counted,
    run_process,
    run_python,
    through_dlpack,
    with_statistics,
)
from torch import nn

import torch_accel
from torch_accel._native import native

pytestmark = pytest.mark.usefixtures("no_grad")
needs_page_tracking = pytest.mark.skipif(
    bool(native.page_tracking_problem()), reason=native.page_tracking_problem()
)

# A GRU of this width has its pages tracked even for one vector a call.
WIDE = 280


@pytest.fixture(params=["auto", "compare"])
def proof(request):
    with torch_accel.options(weights=request.param):
        yield request.param


def floats_at(address, count):
    return (ctypes.c_float * count).from_address(address)


# Each of these takes a weight, and gives a function that later sets one of its elements.


def kept_pointer(weight):
    return floats_at(weight.data_ptr(), weight.numel()).__setitem__


def dlpack_view(weight):
    return through_dlpack(weight).view(-1).__setitem__


def system_call(weight):
    """As when Gloo receives into it."""
    floats = floats_at(weight.data_ptr(), weight.numel())

    def write(index, value):
        source, sink = os.pipe()
        os.write(sink, ctypes.c_float(value))
        os.readv(source, [memoryview(floats).cast("B")[4 * index :][:4]])
        os.close(source)
        os.close(sink)

    return write


WRITERS = [kept_pointer, dlpack_view, system_call]


def assert_current(model, device, x, counter, calls=1):
    counts = check(clone_to("cpu", model), model, device, x, warm_up=calls - 1)
    assert counts[counter] > 0
    return counts


def places_in(weight):
    """On its first page, on one that it has to itself if it is large, and on its last."""
    return 0, weight.numel() // 2, weight.numel() - 1


@pytest.mark.usefixtures("proof")
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("calls_before", [0, 3])
@pytest.mark.parametrize(("width", "steps"), [(8, 2), (WIDE, 2), (96, 20)])
def test_pim_sees_the_write(device, writer, calls_before, width, steps):
    gru, x = nn.GRU(width, width).to(device), torch.randn(steps, 1, width)
    for _ in range(calls_before):
        gru(x.to(device))
    write = writer(gru.weight_ih_l0)
    for value in (9.0, -9.0):  # Past the point where repacking stops paying.
        for place in places_in(gru.weight_ih_l0):
            assert_current(gru, device, x, "pim_ops", calls=3)
            write(place, value)
    assert_current(gru, device, x, "pim_ops")


@pytest.mark.usefixtures("proof")
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", ["0.weight", "0.bias", "1.running_mean", "1.weight"])
def test_textures_see_the_write(device, writer, name):
    def make():
        return with_statistics(nn.Sequential(nn.Conv2d(40, 40, 3), nn.BatchNorm2d(40)))

    scripted, x = torch.jit.script(make().to(device)), torch.randn(1, 40, 5, 5)
    weight, reference = scripted.state_dict()[name], make()
    write = writer(weight)
    with torch_accel.options(placement="always"):
        for place in (*places_in(weight), 0):
            reference.load_state_dict(scripted.state_dict())
            counts = check(reference, scripted, device, x, warm_up=WARM_UP_CALLS)
            assert (counts["texture_ops"], counts["aten_ops"]) == (2, 0)
            write(place, 5.0)


@pytest.mark.parametrize("weights", ["auto", "compare", "trusted"])
def test_swapped_bytes_are_seen(device, weights):
    cell, x = nn.GRUCell(96, 96).to(device), torch.randn(8, 96)
    # Each of these is a small number either way round.
    cell.weight_ih.view(torch.int32).copy_(torch.randint(256, (288, 96)) * 256 + 0x3C0000BC)
    with torch_accel.options(weights=weights):
        for _ in range(3):
            assert_current(cell, device, x, "pim_ops", calls=2)
            cell.weight_ih.untyped_storage().byteswap(torch.float32)


@pytest.mark.usefixtures("on_opencl", "proof")
@pytest.mark.parametrize("size", [8, 50_000])
def test_the_copy_on_a_device_follows_a_kept_pointer(size):
    x = torch.zeros(size).to("accel")
    write = kept_pointer(x)
    for total in range(4):
        got, counts = counted(lambda: x.sum().item())
        assert (got, counts["opencl_ops"]) == (total, 1)
        write(total * size // 4, 1.0)
    x.sum()
    assert counted(x.sum)[1]["bytes_to_device"] == 0


@pytest.mark.usefixtures("on_opencl")
def test_a_pointer_shows_what_the_device_has_computed():
    x = torch.ones(4).to("accel")
    for value in (2, 4):
        x.mul_(2)
        assert [*floats_at(x.data_ptr(), 4)] == [value] * 4


@pytest.mark.parametrize("size", [8, 2_000_000])
def test_a_kept_pointer_stays_in_step_with_opencl_ops(size):
    x = torch.ones(size).to("accel")
    write = kept_pointer(x)
    with torch_accel.options(placement="always"):
        before, counts = counted(lambda: x.mul_(2).exp().log())
        write(size - 1, 5.0)
        assert (before[-1].item(), (x + 1)[-2:].tolist()) == (pytest.approx(2), [3, 6])
    assert counts["opencl_ops"] == 3


@pytest.mark.usefixtures("on_opencl")
@pytest.mark.parametrize(("weights", "copied"), [("auto", 4000), ("trusted", 0)])
def test_a_write_on_the_device_is_copied_back_to_a_kept_pointer_unless_trusted(weights, copied):
    with torch_accel.options(weights=weights, copies="separate"):
        x = torch.ones(1000).to("accel")
        x.data_ptr()
        counts = counted(x.mul_, 2)[1]
        assert (counts["opencl_ops"], counts["bytes_to_host"]) == (1, copied)
        assert floats_at(x.data_ptr(), 1000)[999] == 2


def loads_in_ten_calls(model, x):
    return counted(lambda: [model(x) for _ in range(10)])[1]["pim_weight_loads"]


@pytest.mark.parametrize(
    ("options", "width", "steps", "loads"),
    [
        ({}, 16, 1, 2),
        ({}, 96, 1, 0),
        ({}, 96, 20, 2),
        pytest.param({}, WIDE, 1, 2, marks=needs_page_tracking),
        ({"weights": "trusted"}, 96, 1, 2),
        ({"weights": "compare"}, WIDE, 1, 0),
        ({"weights": "compare"}, WIDE, 20, 2),
        ({"weights": "compare", "precision": "fp16"}, WIDE, 1, 2),
    ],
)
def test_a_matrix_is_packed_once_where_that_pays(device, options, width, steps, loads):
    with torch_accel.options(**options):
        x = torch.randn(steps, 1, width, device=device)
        assert loads_in_ten_calls(nn.GRU(width, width).to(device), x) == loads


def test_a_write_is_not_lost_between_two_settings(device):
    cell, x = nn.GRUCell(96, 96).to(device), torch.randn(8, 96)
    write = kept_pointer(cell.weight_ih)
    for number, weights in enumerate(["trusted", "auto", "compare", "trusted", "compare", "auto"]):
        with torch_accel.options(weights=weights):
            assert_current(cell, device, x, "pim_ops", calls=80)
        if weights == "trusted":
            write(number, 9.0)
        else:
            cell.weight_ih.data[0, number] = 9


@pytest.fixture
def switch():
    with torch_accel.options(enable="1"):
        yield


@pytest.mark.usefixtures("switch")
@pytest.mark.parametrize("weights", ["auto", "compare", "trusted"])
@pytest.mark.parametrize("rows", [6, 8])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_another_process_writes_shared_memory(weights, rows):
    cell, x = nn.GRUCell(96, 96).share_memory(), torch.randn(rows, 96)
    write = kept_pointer(cell.weight_ih)
    with torch_accel.options(weights=weights):
        assert_current(cell, "cpu", x, "pim_ops", calls=3)
        child = multiprocessing.get_context("fork").Process(target=write, args=(9000, 9.0))
        child.start()
        child.join()
        assert cell.weight_ih.view(-1)[9000] == 9
        assert_current(cell, "cpu", x, "pim_ops")
    assert cell.weight_ih.is_shared()


@pytest.mark.parametrize("device", ["cpu", "accel"])
def test_parent_and_child_each_see_their_own_writes(device):
    script = f"""
        import ctypes, os, torch, torch_accel
        torch.set_grad_enabled(False), torch.set_num_threads(1)
        cell, x = torch.nn.GRUCell(96, 96).to("{device}"), torch.ones(6, 96, device="{device}")
        address = cell.weight_ih.data_ptr()

        def write_and_check(place):
            for _ in range(3):
                cell(x)
            ctypes.c_float.from_address(address + 4 * place).value = 9
            got = cell(x)
            with torch_accel.options(enable="0"):
                torch.testing.assert_close(got, cell(x))

        write_and_check(20_000)
        if os.fork() == 0:
            write_and_check(21_000)
            os._exit(0)
        assert os.wait()[1] == 0
        write_and_check(22_000)
        print(torch_accel.stats()["pim_ops"])
    """
    assert run_python(script, TORCH_ACCEL_ENABLE="1").stdout == "8\n"


@pytest.fixture
def mapped(tmp_path, switch):
    """A cell whose weights are a private mapping of its checkpoint, and that file."""
    cell, path = nn.GRUCell(96, 96), tmp_path / "cell.pt"
    cell.weight_ih.view(-1)[20_000] = 0.125
    torch.save(cell.state_dict(), path)
    cell.load_state_dict(torch.load(path, mmap=True), assign=True)
    return cell, path


@needs_page_tracking
def test_a_mapped_checkpoint_is_packed_and_its_writes_are_seen(mapped):
    (cell, path), x = mapped, torch.randn(6, 96)
    if run_process("stat", "--file-system", "--format=%T", path).stdout == "tmpfs\n":
        pytest.skip("the temporary folder is in memory")
    assert loads_in_ten_calls(cell, x) == 2
    kept_pointer(cell.weight_ih)(20_000, 9.0)
    assert assert_current(cell, "cpu", x, "pim_ops")["pim_weight_loads"] == 1


@pytest.mark.parametrize("rows", [6, 8])
@pytest.mark.parametrize("writer", ["file", "mapping", "earlier mapping"])
def test_a_mapped_checkpoint_follows_its_file(mapped, rows, writer):
    (cell, path), x = mapped, torch.randn(rows, 96)
    place = path.read_bytes().index(bytes(ctypes.c_float(0.125)))
    if writer != "earlier mapping":
        assert_current(cell, "cpu", x, "pim_ops", calls=3)
    with path.open("r+b", buffering=0) as file, mmap.mmap(file.fileno(), 0) as mapping:
        target = file if writer == "file" else mapping
        for value in (9, -9, 3):
            target.seek(place)
            target.write(bytes(ctypes.c_float(value)))
            assert cell.weight_ih.view(-1)[20_000] == value
            assert_current(cell, "cpu", x, "pim_ops", calls=3)


@pytest.mark.usefixtures("switch")
def test_foreign_memory_is_given_back_with_its_weight():
    cell, x = nn.GRUCell(96, 96), torch.randn(8, 96)
    array = cell.weight_ih.detach().numpy().copy()
    cell.weight_ih.data, is_alive = torch.from_numpy(array), weakref.ref(array)
    assert loads_in_ten_calls(cell, x) == 2
    array[100] = 9
    assert_same(cell(x), clone_to("cpu", cell)(x))
    del cell, array
    gc.collect()
    assert is_alive() is None


@pytest.mark.usefixtures("switch")
def test_a_storage_that_is_freed_and_filled_again():
    """As sharded training does it. The new memory often has the old address."""
    cell, x = nn.GRUCell(WIDE, WIDE), torch.randn(1, WIDE)
    storage = cell.weight_ih.untyped_storage()
    for _ in range(3):
        assert_current(cell, "cpu", x, "pim_ops", calls=2)
        storage.resize_(0).resize_(cell.weight_ih.nbytes)
        cell.weight_ih.data.normal_(std=0.1)
