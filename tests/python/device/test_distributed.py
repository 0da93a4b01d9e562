"""Collectives and DistributedDataParallel over Gloo, in one launch of two ranks on loopback."""

import sys

import distributed_rank
from helpers import run_process


def test_two_ranks_pass_every_check():
    launch = "-m torch.distributed.run --nproc-per-node 2 --standalone --local-addr 127.0.0.1"
    done = run_process(
        sys.executable, *launch.split(), distributed_rank.__file__, GLOO_SOCKET_IFNAME="lo"
    )
    for rank in range(distributed_rank.WORLD):
        assert f"rank {rank} passed {len(distributed_rank.CHECKS)} checks" in done.stdout
