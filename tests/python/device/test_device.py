import copy
import io
import pickle

import pytest
import torch
from helpers import assert_same, copy_through_file, counted, run_python, through_dlpack
from torch import nn

import torch_accel


def test_module_describes_one_device():
    assert torch.accel.is_available()
    assert (torch.accel.device_count(), torch.accel.current_device()) == (1, 0)
    assert torch.ones(1, device="accel").device == torch.device("accel:0")
    assert torch.ones(1).accel().is_accel


def test_a_device_that_does_not_exist_says_how_to_get_one():
    with pytest.raises(RuntimeError, match=r"no accel:3.*TORCH_ACCEL_DEVICE"):
        torch.ones(1, device="accel:3")


@pytest.mark.parametrize(
    "dtype", [torch.bool, torch.int8, torch.int64, torch.half, torch.double, torch.cfloat]
)
def test_round_trip_keeps_values_and_counts_bytes(dtype):
    x = (torch.randn(3, 5) * 9).to(dtype)
    back, counts = counted(lambda: x.to("accel").cpu())
    assert torch.equal(back, x)
    assert counts["bytes_to_device"] == counts["bytes_to_host"] == x.nbytes
    assert counts["aten_ops"] == 0


def test_copies_convert_broadcast_and_follow_strides():
    def fill(device):
        target = torch.zeros(4, 6, device=device)
        target[::2, 1::2].copy_(torch.arange(3))
        target.t()[0].copy_(torch.arange(4.0, device=device).flip(0))
        return target

    assert_same(fill("accel"), fill("cpu"))


def test_moving_keeps_channels_last():
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert x.to("accel").stride() == x.stride()


def test_conjugate_and_negative_views():
    x = torch.randn(4, dtype=torch.cfloat)
    moved = x.to("accel")
    assert_same(moved.conj() * 2, x.conj() * 2)
    assert_same(moved.conj().imag.cpu(), -x.imag)


def test_printing():
    assert repr(torch.tensor([1.5, -2], device="accel")) == (
        "tensor([ 1.5000, -2.0000], device='accel:0')"
    )


def test_resizing_keeps_the_contents():
    x = torch.arange(4.0, device="accel")
    view = x[:2]
    x.resize_(5000)[0] = 7
    assert x[:4].tolist() == [7, 1, 2, 3]
    assert view.tolist() == [7, 1]


@pytest.mark.parametrize("map_location", [None, "cpu"])
def test_saved_tensors_keep_their_sharing(map_location):
    base = torch.arange(6.0, device="accel")
    file = io.BytesIO()
    torch.save([base, base[2::2]], file)
    file.seek(0)
    loaded, view = torch.load(file, map_location=map_location)
    view.neg_()
    assert loaded.device.type == (map_location or "accel")
    assert loaded.tolist() == [0, 1, -2, 3, -4, 5]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_duplicates_are_independent(duplicate):
    x = torch.ones(3, device="accel")
    other = duplicate(x)
    x.zero_()
    assert other.is_accel
    assert other.tolist() == [1, 1, 1]


@pytest.mark.parametrize("flavour", [{}, {"foreach": True}, {"fused": True}])
def test_training_matches_the_cpu(flavour):
    def train(device):
        torch.manual_seed(1)
        model = nn.Sequential(
            nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 3)
        ).to(device)
        x, labels = torch.randn(5, 2, 4, 4).to(device), torch.tensor([0, 1, 2, 1, 0]).to(device)
        optimizer = torch.optim.Adam(model.parameters(), **flavour)
        for _ in range(3):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), labels).backward()
            optimizer.step()
        return dict(model.state_dict())

    assert_same(train("accel"), train("cpu"))


def test_memory_is_counted_and_returned():
    before = torch.accelerator.memory_allocated()
    x = torch.ones(1000, device="accel") + 1
    assert torch.accelerator.memory_allocated() == before + x.nbytes
    del x
    assert torch.accelerator.memory_allocated() == before


def test_an_impossible_allocation_is_an_error():
    with pytest.raises(torch.OutOfMemoryError, match="cannot allocate"):
        torch.empty(2**58, device="accel")


def test_pinned_memory_and_events():
    x = torch.arange(3.0).pin_memory()
    start, end = (torch.Event("accel", enable_timing=True) for _ in range(2))
    start.record()
    back = x.to("accel", non_blocking=True).to("cpu", non_blocking=True)
    end.record()
    torch.accelerator.synchronize()
    assert x.is_pinned()
    assert back.tolist() == [0, 1, 2]
    assert start.elapsed_time(end) > 0


@pytest.mark.usefixtures("storage", "no_grad")
def test_every_way_to_read_a_tensor_sees_what_opencl_wrote():
    conv, x = nn.Conv2d(2, 2, 1), torch.randn(1, 2, 3, 3)
    want = conv(x)
    conv, x = conv.to("accel"), x.to("accel")

    def saved(y):
        file = io.BytesIO()
        torch.save(y, file)
        return torch.load(io.BytesIO(file.getvalue()))

    def grown(y):
        y.untyped_storage().resize_(1 << 16)
        return y

    readers = [torch.clone, copy.deepcopy, saved, grown, torch._lazy_clone, through_dlpack]
    for read in readers:
        y, counts = counted(conv, x)
        assert counts["texture_ops"] == 1
        assert_same(read(y), want)
    y = conv(x)
    y[0, 0] = want[0, 0] = 0
    assert_same(conv(y), conv.cpu()(want))


def test_exit_right_after_a_backward_pass_is_clean():
    script = """
        import torch, torch_accel
        torch.ones(3, device="accel", requires_grad=True).sum().backward()
    """
    for _ in range(3):
        assert run_python(script).stderr == ""


def test_listed_devices_are_kept_apart():
    script = """
        import torch, torch_accel
        assert torch.accel.device_count() == 2
        with torch.accel.device(1):
            x = torch.ones(2, device="accel")
        assert (x + 1).device == torch.device("accel:1")
        assert x.to("accel:0").tolist() == [1, 1]
        x + x.to("accel:0")
    """
    done = run_python(script, expect=1, TORCH_ACCEL_DEVICE="0,0")
    assert "Expected all tensors to be on the same device" in done.stderr


def test_views_and_allocations_are_not_counted_as_ops():
    x = torch.empty(4, 4, device="accel")
    x.view(-1)[3:].unsqueeze(0).t()[0].item()
    assert torch_accel.stats()["aten_ops"] == 0
    x.exp()
    assert torch_accel.stats()["aten_ops"] == 1


def test_moving_a_module_keeps_its_parameters():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    weight = model[1].weight = model[0].weight
    loaded, x = copy_through_file(torch.jit.script(model)).to("accel"), torch.randn(1, 2)
    assert_same(loaded(x.to("accel")), model(x))
    model(x).sum().backward()
    model.to("accel")(x.to("accel")).sum().backward()
    assert model[0].weight is model[1].weight is weight
    assert weight.device.type == weight.grad.device.type == "accel"
