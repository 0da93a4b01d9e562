"""The allocator, streams, events and several devices."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import assert_same, counted, run_python

import torch_accel

MIB = 1 << 20


@pytest.fixture(params=[torch.accel, torch.accelerator], ids=lambda module: module.__name__)
def api(request):
    gc.collect()
    request.param.empty_cache()
    request.param.reset_peak_memory_stats()
    return request.param


def test_memory_is_counted_cached_and_released(api):
    allocated, reserved = api.memory_allocated(), api.memory_reserved()
    x = torch.empty(MIB, device="accel")
    address = x.data_ptr()
    assert api.memory_allocated() == allocated + 4 * MIB
    del x
    assert (api.memory_allocated(), api.memory_reserved()) == (allocated, reserved + 4 * MIB)
    assert api.max_memory_allocated() == allocated + 4 * MIB

    blocks = api.memory_stats()["num_device_alloc"]
    assert torch.empty(MIB - 1000, device="accel").data_ptr() == address
    assert api.memory_stats()["num_device_alloc"] == blocks
    api.empty_cache()
    assert api.memory_reserved() == reserved


def test_the_cache_is_bounded_by_the_peak(api):
    for size in range(1, 200):
        torch.empty(size * 20_000, device="accel")
    assert api.memory_reserved() - api.memory_allocated() <= max(
        1.5 * api.max_memory_allocated(), 16 * MIB
    )


def test_scratch_memory_comes_from_the_allocator_and_goes_back(api, on_opencl):
    x, weight = torch.ones(1, 4, 64, 64).to("accel"), torch.ones(1, 4, 3, 3).to("accel")
    before = api.memory_allocated()
    y = torch.conv2d(x, weight, padding=1)
    assert api.memory_allocated() == before + y.nbytes
    assert api.max_memory_allocated() >= before + 9 * x.nbytes


@pytest.mark.parametrize("placement", ["auto", "always"])
@pytest.mark.parametrize(
    "statement",
    ["torch.empty(1 << 45, device='accel')", "x.expand(1 << 45) + 1", "x.repeat(1 << 45)"],
)
def test_the_process_goes_on_after_running_out_of_memory(statement, placement):
    x = torch.ones(1).to("accel")
    failures = torch.accel.memory_stats()["num_ooms"]
    with torch_accel.options(placement=placement):
        with pytest.raises(
            torch.OutOfMemoryError, match=r"accel:0 is out of memory.*1407374883553"
        ):
            eval(statement)
        assert (x + 1).item() == 2
    assert torch.accel.memory_stats()["num_ooms"] == failures + 1


def test_free_memory_falls_by_what_is_reserved(api):
    free, total = torch.accel.mem_get_info()
    x = torch.empty(MIB, device="accel")
    assert torch.accel.mem_get_info() == (free - x.nbytes, total)


@pytest.mark.parametrize("copies", ["auto", "separate"])
def test_reused_memory_shows_nothing_of_its_past(copies):
    with torch_accel.options(placement="always", copies=copies):
        for size in (100, 100_000):
            for touch in (torch.Tensor.cpu, torch.Tensor.clone, lambda x: x.resize_(2 * len(x))):
                torch.full((size,), 7.0, device="accel").exp_()
                assert not touch(torch.zeros(size, device="accel")).cpu()[:size].any()


@pytest.fixture(params=["auto", "separate"])
def queued(request):
    with torch_accel.options(enable="opencl", placement="always", copies=request.param):
        slow(torch.eye(700).to("accel"), 1).cpu()  # Builds the kernel.
        yield request.param


def slow(matrix, products=8):
    """Its own result, for an identity matrix."""
    for _ in range(products):
        matrix = matrix @ matrix
    return matrix


@pytest.mark.texture
def test_ops_return_before_they_end_and_events_tell_when(queued):
    x = slow(torch.eye(700).to("accel"), 1)
    start, end = (torch.accel.Event(enable_timing=True) for _ in range(2))
    stream = torch.accel.current_stream()
    assert isinstance(stream, torch.accel.Stream)
    start.record(stream)
    y = slow(x, 30)
    end.record()
    assert not end.query()
    assert not stream.query()
    end.synchronize()
    assert start.query()
    # No CPU does these 20 GFLOP in less.
    assert start.elapsed_time(end) > 2
    torch.accel.synchronize()
    assert stream.query()
    assert torch.equal(y.cpu(), torch.eye(700))


@pytest.mark.texture
def test_streams_are_ordered_by_the_memory_that_they_share(queued):
    first, second = torch.accel.Stream(), torch.accel.Stream()
    assert len({first.stream_id, second.stream_id, torch.accel.default_stream().stream_id}) == 3
    x = torch.eye(700).to("accel")
    with torch.accel.stream(first):
        assert torch.accelerator.current_stream() == first
        y = slow(x) @ x
    with second:
        x.mul_(5)  # Not before the first stream has read it.
        z = y + x
        del y
    torch.empty(700, 700, device="accel").fill_(9)  # Takes the memory of `y`.
    assert torch.accel.current_stream() == torch.accel.default_stream()
    assert torch.equal(z.cpu(), 6 * torch.eye(700))


@pytest.mark.texture
def test_a_stream_can_wait_for_another(queued):
    first, second = torch.accel.Stream(), torch.Stream("accel")
    with first:
        slow(torch.eye(700).to("accel"))
        done = first.record_event()
    second.wait_stream(first)
    second.synchronize()
    assert done.query()


def test_the_current_stream_belongs_to_its_thread_and_backward_follows_it(queued):
    seen = []
    with torch.accel.Stream() as stream:
        thread = threading.Thread(target=lambda: seen.append(torch.accel.current_stream()))
        thread.start()
        thread.join()
        x = torch.ones(3).to("accel").requires_grad_()
        y = x * 2
        y.register_hook(lambda _: seen.append(torch.accel.current_stream()))
        y = y.sum()
    y.backward()
    assert seen == [torch.accel.default_stream(), stream]
    assert x.grad.tolist() == [2, 2, 2]


@pytest.mark.texture
@pytest.mark.parametrize(
    "wait", [torch.accel.synchronize, lambda: torch.ones(1).to("accel").item()]
)
def test_non_blocking_copies(queued, wait):
    source = torch.eye(700).pin_memory()
    x = source.to("accel", non_blocking=True)
    source.zero_()
    y = slow(x, 20)[100:]
    back, counts = counted(lambda: y.to("cpu", non_blocking=True))
    # Shared pages leave nothing to overlap.
    assert torch.accel.current_stream().query() == (queued == "auto")
    assert (back.is_pinned(), counts["bytes_to_host"]) == (True, y.nbytes)
    y.to("cpu", non_blocking=True)  # Its memory must outlive it.
    wait()
    assert torch.equal(back, torch.eye(700)[100:])


def test_replacing_a_tensor_s_contents_fetches_nothing(on_opencl):
    x = torch.ones(1000).to("accel") + 1
    _, counts = counted(x.copy_, torch.arange(1000.0))
    assert counts["bytes_to_host"] == 0
    assert_same(x * 2, 2 * torch.arange(1000.0))


@pytest.mark.parametrize("other", ["x.cpu()", "x[1].copy_(torch.ones(4))"])
def test_threads_on_the_two_sides_of_a_storage_lose_no_write(other):
    x, is_done = torch.zeros(2, 4, device="accel"), threading.Event()

    def disturb():
        while not is_done.is_set():
            eval(other, {"torch": torch, "x": x})

    with torch_accel.options(placement="always"), ThreadPoolExecutor(1) as pool:
        disturbing = pool.submit(disturb)
        try:
            seen = [x[0].add_(1)[0].item() for _ in range(3000)]
        finally:
            is_done.set()
    disturbing.result()
    assert seen == [*range(1, 3001)]


def test_deterministic_mode_fills_new_memory():
    torch.use_deterministic_algorithms(True)
    try:
        assert torch.empty(9, device="accel").isnan().all()
    finally:
        torch.use_deterministic_algorithms(False)


def test_each_device_has_its_own_state():
    run_python(
        """
        import torch, torch_accel
        from torch import accel
        assert accel.device_count() == torch.accelerator.device_count() == 2
        x = torch.ones(1000, device="accel:1")
        assert (accel.memory_allocated(0), accel.memory_allocated(1)) == (0, 4000)
        with accel.Stream(1) as stream:
            assert accel.current_stream(1) == stream and accel.current_stream(0).stream_id == 0
            y = x + 1
            event = stream.record_event()
        accel.current_stream(0).wait_event(event)
        z = y.to("accel:0") * 2
        assert y.device.index == 1 and z.tolist() == [4] * 1000
        assert torch_accel.stats()["opencl_ops"] == 3 and accel.current_device() == 0
        assert accel.get_device_name(0) != accel.get_device_name(1)

        states = accel.get_rng_state_all()
        first = torch.dropout(x, 0.5, True)
        assert torch.equal(accel.get_rng_state(0), states[0])
        accel.set_rng_state_all(states)
        assert torch.equal(torch.dropout(x, 0.5, True), first)
        try:
            y + z
        except RuntimeError as error:
            assert "same device" in str(error)
        else:
            raise SystemExit("two devices were mixed")
        """,
        POCL_DEVICES="pthread basic",
        TORCH_ACCEL_DEVICE="0,1",
        TORCH_ACCEL_PLACEMENT="always",
    )


def test_a_fork_and_the_exit_wait_for_running_kernels():
    run_python(
        """
        import os, torch, torch_accel
        x = (torch.eye(700) * 1.001).to("accel")
        def start():
            y = x
            for _ in range(8):
                y = y @ y
            return y
        y = start()
        if os.fork() == 0:
            torch.set_num_threads(1)
            os._exit(0 if abs((y * 2)[-1, -1].item() - 2 * 1.001**256) < 1e-3 else 1)
        assert os.wait()[1] == 0
        start()
        """,
        TORCH_ACCEL_PLACEMENT="always",
    )
