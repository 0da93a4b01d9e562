"""Times contenders in turns, each in a process of its own, so that stock is really stock."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

SECONDS_PER_TURN = 0.03
# Lets the last contender's OpenMP threads stop spinning.
SECONDS_BETWEEN_TURNS = 0.02


class Contender:
    def __init__(self, **variables):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if name not in ("TORCH_ACCEL_ENABLE", "TORCH_ACCEL_PLACEMENT", "ENABLE_PIM")
        }
        self._connection, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, Path(__file__).with_name("worker.py"), str(theirs.fileno())],
                env=inherited | variables,
                pass_fds=[theirs.fileno()],
            )

    def ask(self, method, *arguments):
        self._connection.send((method, arguments))
        answer = self._connection.recv()
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self):
        self._connection.send(None)
        self._process.wait()


@dataclass
class Result:
    stock_seconds: float
    seconds: float
    speedup: float  # The median of the rounds' ratios.
    counts: dict[str, int]  # Of one call.
    late_weight_loads: int


def race(stock, ours, workload, arguments, *, threads, our_arguments=None, rounds=15):
    want, stock_counts = stock.ask("load", workload, arguments, threads)
    got, counts = ours.ask("load", workload, our_arguments or arguments, threads)
    assert not stock_counts, "the stock process has loaded torch_accel"
    np.testing.assert_allclose(got, want, rtol=1e-3, atol=1e-4)

    calls = {each: max(1, round(SECONDS_PER_TURN / each.ask("time", 1))) for each in (stock, ours)}
    times = {stock: [], ours: []}
    for index in range(rounds):
        for each in (stock, ours) if index % 2 else (ours, stock):
            if threads > 1:
                time.sleep(SECONDS_BETWEEN_TURNS)
            times[each].append(each.ask("time", calls[each]))
    return Result(
        statistics.median(times[stock]),
        statistics.median(times[ours]),
        statistics.median(a / b for a, b in zip(times[stock], times[ours], strict=True)),
        counts,
        ours.ask("late_weight_loads"),
    )
