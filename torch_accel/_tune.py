"""`python -m torch_accel tune`: finds the fastest kernel for each conv of a model."""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from ._model_file import UsageError, last_line, load_script, parse_shape
from ._native import WARM_UP_CALLS, native, problem_of
from ._options import options

DEFAULT_SHAPE = (1, 3, 224, 224)
BAR_WIDTH = 30


def _seconds(text: str) -> float:
    seconds = float(text)
    if not 0 < seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")
    return seconds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a TorchScript module")
    parser.add_argument(
        "--input",
        type=parse_shape,
        action="append",
        metavar="SHAPE",
        help="once for each float32 input (default: 1x3x224x224)",
    )
    parser.add_argument(
        "--seconds",
        type=_seconds,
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


def _writable_cache() -> str:
    folder = os.fsdecode(native.cache_folder())
    try:
        os.makedirs(folder, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except OSError:
        pass
    raise UsageError(f"cannot write the cache folder {folder!r}; set TORCH_ACCEL_CACHE_DIR")


@torch.no_grad()
def run(arguments: argparse.Namespace) -> int:
    model = load_script(arguments.file)
    shapes = arguments.input or [DEFAULT_SHAPE]
    inputs = [torch.randn(shape) for shape in shapes]
    try:
        with options(enable="0"):
            for _ in range(WARM_UP_CALLS):
                model(*inputs)
    except (RuntimeError, torch.jit.Error, NotImplementedError) as error:
        given = " and ".join("x".join(map(str, shape)) for shape in shapes)
        raise UsageError(
            f"the model does not run on {given}; give its shapes with --input ({last_line(error)})"
        ) from error
    folder = _writable_cache()
    try:
        device = native.opencl_device(0).name
    except (RuntimeError, ValueError) as error:
        raise UsageError(problem_of(error)) from error

    print(f"Tuning on {device}; building its kernels may take seconds each.", file=sys.stderr)
    with options(enable="1", placement="always"):
        model(*inputs)
        tuner = search(lambda: model(*inputs), arguments.seconds)
    if not tuner.results():
        raise UsageError("no op of this model runs on textures; TORCH_ACCEL_LOG=info says why")
    tuner.save()
    _report(tuner.results())
    print(f"Saved in {folder}.")
    return 0
