"""`python -m torch_accel tune`: finds the fastest OpenCL kernel for each conv of a model."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .._native import native, problem_of
from . import model_file
from .info import is_writable
from .usage import UsageError, parse_seconds

BAR_WIDTH = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_file.add_arguments(parser)
    parser.add_argument(
        "--seconds",
        type=parse_seconds,
        default=60,
        help="the search stops after the round in which this time runs out (default: 60)",
    )


@contextmanager
def tuning() -> Iterator[native.Tuner]:
    """Within it, each call of a model times other kernels. Follow each with `end_round`."""
    tuner = native.Tuner()
    native.activate_tuner(tuner)
    try:
        yield tuner
    finally:
        native.activate_tuner(None)


def _show_progress(share: float, shown: int) -> int:
    """A terminal gets one bar that grows, and a log a line for each fifth."""
    filled = int(min(share, 1) * BAR_WIDTH)
    line = f"[{'#' * filled:{BAR_WIDTH}}] {min(share, 1):4.0%}"
    if sys.stderr.isatty():
        print("\r" + line, end="\n" if share >= 1 else "", file=sys.stderr, flush=True)
    elif filled * 5 // BAR_WIDTH > shown * 5 // BAR_WIDTH:
        print(line, file=sys.stderr, flush=True)
    return max(filled, shown)


def search(call: Callable[[], object], seconds: float) -> native.Tuner:
    """Run rounds until the search ends or the time is up."""
    start, rounds, shown, share = time.monotonic(), 0, 0, 0.0
    with tuning() as tuner:
        while share < 1:
            call()
            tuner.end_round()
            rounds += 1
            spent = time.monotonic() - start
            # The finals keep their time, up to a third of the budget.
            reserve = min(spent / rounds * tuner.rounds_left(only_finals=True), seconds / 3)
            if spent + reserve >= seconds:
                tuner.start_finals()
            share = max(spent / seconds, rounds / (rounds + tuner.rounds_left()))
            shown = _show_progress(share, shown)
    return tuner


def _report(results: list[native.TunerResult]) -> None:
    width = max(len(result.label) for result in results)
    print(f"{'Launch':{width}} Count Default us  Tuned us GFLOP/s  Kernel")
    for result in results:
        rate = 2 * result.multiply_adds * result.launches / result.best_seconds / 1e9
        print(
            f"{result.label:{width}} {result.launches:5} {result.default_seconds * 1e6:10.0f}"
            f"{result.best_seconds * 1e6:10.0f} {f'{rate:.0f}' if rate else '':>7}  {result.choice}"
        )
    default = sum(result.default_seconds for result in results) * 1e3
    tuned = sum(result.best_seconds for result in results) * 1e3
    print(f"In all {default:.2f} ms by default and {tuned:.2f} ms tuned, with a wait per launch.")


def run(arguments: argparse.Namespace) -> int:
    call = model_file.load_checked(arguments).for_engines()
    if not native.textures_use_opencl():
        print(
            "Nothing to tune: without a GPU, convs run on the host target, which needs no tuning. "
            "To tune an OpenCL runtime for the CPU, set TORCH_ACCEL_STORAGE too."
        )
        return 0
    folder = os.fsdecode(native.cache_folder())
    if not is_writable(folder):
        raise UsageError(f"cannot write the cache folder {folder!r}; set TORCH_ACCEL_CACHE_DIR")
    try:
        device = native.opencl_device(0).name
    except (RuntimeError, ValueError) as error:
        raise UsageError(problem_of(error)) from error

    print(f"Tuning on {device}; building its kernels may take seconds each.", file=sys.stderr)
    with model_file.on_engines(enable="1", placement="always"):
        call()
        tuner = search(call, arguments.seconds)
    if not tuner.results():
        raise UsageError("no op of this model runs on textures; TORCH_ACCEL_LOG=info says why")
    tuner.save()
    _report(tuner.results())
    print(f"Saved in {folder}.")
    return 0
