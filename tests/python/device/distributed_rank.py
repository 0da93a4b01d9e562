"""One of the two ranks that test_distributed.py starts. It stops at the first failure."""

import copy
import datetime
import time
from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import torch_accel

WORLD = 2
TIMEOUT = datetime.timedelta(seconds=120)
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def same(got, want):
    torch.testing.assert_close(got, want, check_device=False, rtol=1e-3, atol=1e-4)


def values(device, *shape):
    """Different on each rank. Computed, so that on accel an engine may hold them."""
    generator = torch.Generator().manual_seed(dist.get_rank())
    return torch.randn(shape, generator=generator).to(device) * 2


def several(device, *shape):
    return [values(device, *shape) + index for index in range(WORLD)]


# Each gets a and b of 4 x 3, `long` of 8 x 3, and two lists of two like a.
COLLECTIVES = {
    "all_reduce": "dist.all_reduce(a, **how)",
    "all_reduce_max": "dist.all_reduce(a, dist.ReduceOp.MAX, **how)",
    "all_reduce_of_a_slice": "dist.all_reduce(long[2:5], **how)",
    "all_reduce_of_nothing": "dist.all_reduce(long[:0], **how)",
    "all_reduce_coalesced": "dist.all_reduce_coalesced([a, long], **how)",
    "broadcast": "dist.broadcast(a, 1, **how)",
    "reduce": "dist.reduce(a, 1, **how)",
    "all_gather": "dist.all_gather(outs, a, **how)",
    "all_gather_into_tensor": "dist.all_gather_into_tensor(long, a, **how)",
    "all_gather_in_place": "dist.all_gather_into_tensor(long, long[4 * rank :][:4], **how)",
    "all_gather_coalesced": "dist.all_gather_coalesced([outs, ins], [a, b], **how)",
    "reduce_scatter": "dist.reduce_scatter(a, ins, **how)",
    "reduce_scatter_tensor": "dist.reduce_scatter_tensor(a, long, **how)",
    "gather": "dist.gather(a, outs if rank == 1 else None, 1, **how)",
    "scatter": "dist.scatter(a, ins if rank == 1 else None, 1, **how)",
    "all_to_all": "dist.all_to_all(outs, ins, **how)",
    "all_to_all_single": "dist.all_to_all_single(a, b, **how)",
    "all_to_all_uneven": "dist.all_to_all_single(long[: 2 + 4 * rank], b, "
    "[1 + 2 * rank] * 2, [1, 3], **how)",
}


def after_collective(statement, device, is_async):
    tensors = {"a": values(device, 4, 3), "b": -values(device, 4, 3), "long": values(device, 8, 3)}
    tensors |= {"outs": several(device, 4, 3), "ins": several(device, 4, 3)}
    names = {"dist": dist, "rank": dist.get_rank(), "how": {"async_op": is_async}}
    work = eval(statement, names | tensors)
    if is_async:
        work.wait()
    return tensors


def matches_the_cpu(statement):
    def run():
        for is_async in (False, True):
            want = after_collective(statement, "cpu", is_async)
            same(after_collective(statement, "accel", is_async), want)

    return run


CHECKS |= {name: matches_the_cpu(statement) for name, statement in COLLECTIVES.items()}


def summed(*shape):
    total = values("cpu", *shape)
    dist.all_reduce(total)
    return total


@check
def other_types_and_strides():
    for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.complex64):
        tensor = torch.full((3,), dist.get_rank() + 1).to("accel", dtype)
        dist.all_reduce(tensor)
        same(tensor, torch.full((3,), 3).to(dtype))
    matrix, want = values("accel", 4, 3), values("cpu", 4, 3)
    dist.all_reduce(matrix[:, 1])
    want[:, 1] = summed(4, 3)[:, 1]
    same(matrix, want)


@check
def a_future_holds_the_accel_tensor():
    tensor, want = values("accel", 5), summed(5)
    future = dist.all_reduce(tensor, async_op=True).get_future()
    doubled = future.then(lambda done: done.value()[0] * 2).wait()
    assert future.value()[0] is tensor
    same([tensor, doubled], [want, want * 2])


@check
def results_arrive_once():
    tensor, want = values("accel", 5), summed(5)
    work = dist.all_reduce(tensor, async_op=True)
    while not work.is_completed():
        time.sleep(0.001)
    same(tensor, want)
    tensor.add_(1)
    work.wait()
    assert work.result()[0] is tensor
    same(tensor, want + 1)


@check
def a_barrier_covers_dropped_work():
    tensor, want = values("accel", 5), summed(5)
    dist.all_reduce(tensor, async_op=True)
    dist.barrier()
    same(tensor, want)


@check
def slices_in_flight_while_the_rest_is_written():
    rows, want = values("accel", 9, 1000), summed(9, 1000)
    want[8] = values("cpu", 9, 1000)[8] + 8
    works = []
    for row in rows[:8]:
        works.append(dist.all_reduce(row, async_op=True))
        rows[8].add_(1)
    for work in works:
        work.wait()
    same(rows, want)


@check
def parameters_and_inference_tensors():
    weight = nn.Parameter(values("accel", 3))
    with torch.inference_mode():
        frozen = values("accel", 3)
    for tensor in (weight, frozen):
        dist.all_reduce(tensor)
        same(tensor, summed(3))
    assert weight.is_leaf


@check
def send_and_receive():
    rank, other = dist.get_rank(), 1 - dist.get_rank()
    mine, theirs = values("accel", 5), summed(5) - values("cpu", 5)
    got = torch.zeros(3, 5, device="accel")
    if rank == 0:
        dist.send(mine, other)
    assert dist.recv(got[0]) == other
    if rank == 1:
        dist.send(mine, other)
    works = [dist.isend(mine, other), dist.irecv(got[1], other)]
    works += dist.batch_isend_irecv(
        [dist.P2POp(dist.irecv, got[2], other, tag=1), dist.P2POp(dist.isend, mine, other, tag=1)]
    )
    for work in works:
        work.wait()
    same(got, theirs.expand(3, 5))


@check
def coalescing_manager():
    short, long = values("accel", 2), values("accel", 4)
    gathered, part = torch.zeros(4, device="accel"), torch.zeros(2, device="accel")
    with dist._coalescing_manager():
        dist.reduce_scatter_tensor(part, long)
    with dist._coalescing_manager():
        dist.all_gather_into_tensor(gathered, part)
    with dist._coalescing_manager(async_ops=True) as manager:
        dist.all_reduce(short)
        dist.all_reduce(long)
    manager.wait()
    same([short, long, gathered], [summed(2), summed(4), summed(4)])


@check
def functional_collectives():
    from torch.distributed._functional_collectives import all_reduce

    same(all_reduce(values("accel", 5), "sum", dist.group.WORLD) + 1, summed(5) + 1)


@check
def objects():
    rank = dist.get_rank()
    gathered = [None] * WORLD
    dist.all_gather_object(gathered, {"rank": torch.full((2,), rank, device="accel")})
    assert [each["rank"].device.type for each in gathered] == ["accel"] * WORLD
    assert [each["rank"].tolist() for each in gathered] == [[0, 0], [1, 1]]
    words = [f"from {rank}"]
    dist.broadcast_object_list(words, 1, device=torch.device("accel"))
    assert words == ["from 1"]


@check
def barriers_and_subgroups():
    dist.barrier(device_ids=[0])
    dist.monitored_barrier()
    both, alone = dist.new_group([0, 1]), dist.new_group([1])
    tensor = values("accel", 3)
    dist.all_reduce(tensor, group=both)
    if dist.get_rank() == 1:
        dist.all_reduce(tensor, group=alone)
    same(tensor, summed(3))


@check
def errors_reach_the_caller():
    with pytest.raises(RuntimeError, match="invalid tensor size"):
        dist.all_gather(several("accel", 2), values("accel", 3))
    impatient = dist.new_group(timeout=TIMEOUT)
    if dist.get_rank() == 0:
        options = dist.AllreduceOptions()
        options.timeout = datetime.timedelta(milliseconds=50)
        work = impatient.allreduce([values("accel", 3)], options)
        for wait in (work.get_future().wait, work.wait):
            with pytest.raises(RuntimeError, match="Timed out"):
                wait()
    dist.barrier()


class Model(nn.Module):
    def __init__(self, has_spare):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, 16), nn.LayerNorm(16), nn.Tanh(), nn.Linear(16, 2))
        self.spare = nn.Linear(2, 2) if has_spare else None
        self.register_buffer("offset", torch.randn(6))

    def forward(self, x):
        return self.layers(x + self.offset)


def trained(model, batches, device, pause):
    """Each step adds up the gradients of two batches."""
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for pair in batches.to(device):
        optimizer.zero_grad()
        for batch, context in zip(pair, (pause, nullcontext), strict=True):
            with context():
                nn.functional.mse_loss(model(batch[:, :6]), batch[:, 6:]).backward()
        optimizer.step()
    return model


def matches_one_process(*, device="accel", no_sync=False, **settings):
    def run():
        torch.manual_seed(0)
        has_spare = settings.get("find_unused_parameters", False)
        start, batches = Model(has_spare), torch.randn(5, 2, WORLD * 4, 8)
        want = trained(copy.deepcopy(start), batches, "cpu", nullcontext)
        # Rank 0's weights and buffers have to replace the others'.
        model = (start if dist.get_rank() == 0 else Model(has_spare)).to(device)
        shared = DistributedDataParallel(model, **settings)
        mine = batches.chunk(WORLD, 2)[dist.get_rank()]
        trained(shared, mine, device, shared.no_sync if no_sync else nullcontext)
        same(model.state_dict(), want.state_dict())

    return run


CHECKS |= {
    "ddp": matches_one_process(),
    "ddp_on_the_cpu": matches_one_process(device="cpu"),
    "ddp_device_ids": matches_one_process(device_ids=[0]),
    "ddp_unused_parameters": matches_one_process(find_unused_parameters=True),
    "ddp_bucket_views": matches_one_process(gradient_as_bucket_view=True, bucket_cap_mb=1e-4),
    "ddp_no_sync": matches_one_process(no_sync=True),
    "ddp_static_graph": matches_one_process(static_graph=True),
}


@check
def ddp_shares_running_statistics():
    norm = nn.BatchNorm1d(3).to("accel")
    shared = DistributedDataParallel(norm, device_ids=[0])
    shared(values("cpu", 4, 3)).sum().backward()
    shared.eval()(values("cpu", 4, 3))
    want = values("cpu", 4, 3).mean(0) * norm.momentum
    dist.broadcast(want, 0)
    same(norm.running_mean, want)


def serves_both_devices():
    for device in ("cpu", "accel"):
        tensor = torch.ones(2, device=device)
        dist.all_reduce(tensor)
        assert tensor.tolist() == [WORLD] * 2
    dist.barrier()


def starts_with(**settings):
    def run():
        store, rank = dist.group.WORLD.get_group_store(), dist.get_rank()
        dist.destroy_process_group()
        store = dist.PrefixStore(str(settings), store)
        dist.init_process_group(store=store, rank=rank, world_size=WORLD, **settings)
        serves_both_devices()
        dist.all_reduce(torch.ones(2), group=dist.new_group())

    return run


CHECKS |= {
    "no_named_back_end": starts_with(),
    "back_end_for_accel_alone": starts_with(backend="accel:gloo"),
    "bound_device": starts_with(device_id=0),
}


def main():
    dist.init_process_group("gloo", timeout=TIMEOUT)
    for name, function in CHECKS.items():
        for settings in ({}, {"placement": "always", "copies": "separate"}):
            print(f"rank {dist.get_rank()}: {name} {settings}", flush=True)
            with torch_accel.options(**settings):
                function()
    print(f"rank {dist.get_rank()} passed {len(CHECKS)} checks", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
