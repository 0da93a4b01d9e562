"""Runs one job with and without the engines, and reports both."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from .. import options, reset_stats, stats
from .._native import WARM_UP_CALLS

Job = Callable[[], torch.Tensor]

_ENGINES = ("pim", "texture", "opencl", "aten")
_ROUNDS = 5


@dataclass(frozen=True)
class Outcome:
    answer: str
    difference: float
    agrees: bool
    stock_seconds: float
    seconds: float
    unit: str
    counts: dict[str, int]

    def __str__(self) -> str:
        ran = [f"{n} on {name}" for name in _ENGINES if (n := self.counts[f"{name}_ops"])]
        return "\n".join(
            (
                f"  answer      {self.answer}",
                f"  difference  at most {self.difference:.1e} from stock PyTorch"
                + ("" if self.agrees else ", which is TOO MUCH"),
                f"  time        {self.seconds * 1e3:.3f} ms {self.unit}, stock "
                f"{self.stock_seconds * 1e3:.3f} ms: {self.stock_seconds / self.seconds:.2f}x "
                f"its speed, on {torch.get_num_threads()} threads",
                f"  ops         {', '.join(ran)}",
            )
        )


def compare(
    stock: Job,
    accelerated: Job,
    settings: dict[str, str],
    describe: Callable[[torch.Tensor], str],
    unit: str,
    units_per_job: int = 1,
) -> Outcome:
    """Time the jobs in turns. `describe` puts the accelerated result into words."""
    contenders = ((stock, {"enable": "0"}), (accelerated, settings))
    times: list[list[float]] = [[], []]
    results = [torch.empty(0)] * 2
    for _ in range(WARM_UP_CALLS + _ROUNDS):
        for index, (job, chosen) in enumerate(contenders):
            reset_stats()
            with options(**chosen):
                start = time.perf_counter()
                results[index] = job()
                times[index].append((time.perf_counter() - start) / units_per_job)
    want, got = results
    stock_seconds, seconds = (statistics.median(each[WARM_UP_CALLS:]) for each in times)
    return Outcome(
        answer=describe(got),
        difference=float((got - want).abs().max()),
        agrees=torch.allclose(got, want, rtol=1e-3, atol=1e-4),
        stock_seconds=stock_seconds,
        seconds=seconds,
        unit=unit,
        counts=stats(),
    )
