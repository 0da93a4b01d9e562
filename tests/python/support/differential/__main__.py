"""Runs cases for a given time, in a process that may crash, and prints each failure shrunk."""

import argparse
import collections
import itertools
import sys
import time
import warnings

import torch
from child import Child, ChildLostError

from . import around
from .cases import draw_case
from .comparison import Verdict, judge
from .playing import play_ours, play_stock
from .shrinking import shrink

HANG_SECONDS = 120
# TorchScript never frees a class.
CASES_PER_PROCESS = 2000


def compare_programs(first_seed, minutes):
    import torch_accel

    failures, end = 0, time.monotonic() + 60 * minutes
    for seed in itertools.count(first_seed):
        if around.difference(program := around.draw_program(seed)):
            failures, program = failures + 1, around.shrink(program)
            print(program, around.difference(program), "", sep="\n", flush=True)
        if time.monotonic() > end:
            print(f"seeds {first_seed} to {seed}: {failures} different\n{torch_accel.stats()}")
            return int(failures > 0)


def main():
    parser = argparse.ArgumentParser(prog="python -m differential", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--minutes", type=float, default=0, help="default: one case")
    parser.add_argument("--python", action="store_true", help="random Python around the layers")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.python:
        return compare_programs(arguments.seed, arguments.minutes)
    warnings.simplefilter("ignore")  # Stock's, while cases are drawn.
    ours, stock = Child(play_ours, HANG_SECONDS), Child(play_stock, HANG_SECONDS)

    def verdict_on(case):
        try:
            return judge(case, ours, stock)
        except ChildLostError as error:
            return Verdict("different", str(error))

    kinds, counts = collections.Counter(), collections.Counter()
    end = time.monotonic() + 60 * arguments.minutes
    for seed in itertools.count(arguments.seed):
        verdict = verdict_on(case := draw_case(seed))
        kinds[verdict.kind] += 1
        counts += verdict.counts
        if verdict.kind == "different":
            case = shrink(case, lambda smaller: verdict_on(smaller).kind == "different")
            print(case, verdict_on(case).detail or verdict.detail, "", sep="\n", flush=True)
        elif verdict.kind == "badly scaled":
            print(f"seed {seed} is badly scaled: {verdict.detail}", flush=True)
        if time.monotonic() > end:
            break
        if seed % CASES_PER_PROCESS == 0:
            ours.stop()
            stock.stop()
    print(f"seeds {arguments.seed} to {seed}: {dict(kinds)}\n{dict(counts)}")
    return int(kinds["different"] > 0)


if __name__ == "__main__":
    sys.exit(main())
