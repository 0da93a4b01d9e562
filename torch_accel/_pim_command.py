"""`python -m torch_accel pim`: what a model file would gain, by batch size and stacks."""

import argparse
import json
import math
from dataclasses import dataclass
from pathlib import Path

import torch
from _torch_accel.simulation import plot, text
from _torch_accel.simulation.report import checked_suffix, report_at
from torch import nn
from torch.utils import _pytree

from . import _model_file, pim
from ._model_file import ModelCall
from ._native import WARM_UP_CALLS, native, problem_of
from ._options import options
from ._stats import reset_stats
from ._usage import UsageError

MOST_COUNT = 1024
MOST_COUNTS = 16
_POINT_FIGURES = ("cycles", "seconds", "host_seconds", "speedup", "joules", "host_joules")


@dataclass(frozen=True)
class Sweep:
    title: str
    report: pim.Report  # Of one call, on the first count of stacks.
    output_error: float
    points: dict[int, dict[int, pim.Report]]  # By stacks, then by batch.
    first_losses: dict[int, int | None]  # By stacks: the batch from which the host wins.

    def __str__(self) -> str:
        batches = next(iter(self.points.values()))
        rows = [["stacks", *(f"batch {batch}" for batch in batches), "the host wins"]]
        for stacks, by_batch in self.points.items():
            loss = self.first_losses[stacks]
            verdict = f"from batch {loss}" if loss else f"at no batch up to {MOST_COUNT}"
            first = next(iter(by_batch.values()))
            remarks = ", evicts" * bool(first.reloads) + ", refuses" * bool(first.refusals)
            speedups = [f"{point.speedup:.2f}x" for point in by_batch.values()]
            rows.append([f"{stacks}{remarks}", *speedups, verdict])
        return "\n".join(
            [
                f"{self.title}, one call",
                str(self.report),
                f"The outputs differ from stock PyTorch's by {self.output_error:.1e} (relative).",
                "",
                "Modelled speed-up, where a batch is that many of these inputs at once:",
                *text.aligned(rows),
            ]
        )

    def to_json(self) -> str:
        points = [
            {"stacks": stacks, "batch": batch, "host_wins": point.speedup < 1}
            | {name: getattr(point, name) for name in (*_POINT_FIGURES, "reloads", "refusals")}
            for stacks, by_batch in self.points.items()
            for batch, point in by_batch.items()
        ]
        facts = {
            "model": self.title,
            "modelled": True,
            "output_error": self.output_error if math.isfinite(self.output_error) else None,
            "sweep": points,
            "host_wins_from_batch": self.first_losses,
            "report": json.loads(self.report.to_json()),
        }
        return json.dumps(facts, indent=1)


def _counts(words: str) -> list[int]:
    try:
        counts = sorted({int(word) for word in words.split(",")})
    except ValueError:
        counts = [0]
    if counts[0] < 1 or counts[-1] > MOST_COUNT or len(counts) > MOST_COUNTS:
        raise argparse.ArgumentTypeError(
            f"{words!r} is not a list such as 1,2,4, of up to {MOST_COUNTS} numbers from 1 to "
            f"{MOST_COUNT}"
        )
    return counts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _model_file.add_arguments(parser)
    parser.add_argument(
        "--preset", help="hbm-sim, aim-sim or a TOML file (default: TORCH_ACCEL_PIM, or hbm-sim)"
    )
    parser.add_argument("--batch", type=_counts, default="1,2,4,8", help="(default: 1,2,4,8)")
    parser.add_argument(
        "--stacks", type=_counts, help="(default: the preset's, twice and four times that)"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--save",
        type=Path,
        metavar="PATH",
        help="also write the sweep as .png, .svg, .pdf, .json or .txt, or the commands as .csv",
    )


def _presets(arguments: argparse.Namespace) -> dict[int, pim.Preset]:
    current = dict(native.option_values())["pim"]
    base = pim.preset(arguments.preset or ("hbm-sim" if current == "host" else current))
    own = base.values["stacks"]
    counts = arguments.stacks or [n for n in (own, 2 * own, 4 * own) if n <= MOST_COUNT]
    return {count: pim.preset(base, stacks=count) for count in counts}


def _floats(call: ModelCall) -> torch.Tensor:
    torch.manual_seed(0)
    leaves = [leaf for leaf in _pytree.tree_leaves(call()) if isinstance(leaf, torch.Tensor)]
    with options(enable="0"):
        return torch.cat(
            [torch.zeros(0), *(x.flatten().double() for x in leaves if x.is_floating_point())]
        )


def _relative_error(got: torch.Tensor, want: torch.Tensor) -> float:
    if got.shape != want.shape:
        return math.inf
    counts = want.isfinite()
    gap = float((got - want)[counts].norm())
    return gap and float(gap / want[counts].norm())


def _first_loss() -> int | None:
    """By bisection, since the speed-up falls with the batch."""
    low, high = 1, MOST_COUNT + 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if report_at(middle).speedup < 1 else (middle + 1, high)
    return low if low <= MOST_COUNT else None


def _sweep(arguments: argparse.Namespace, presets: dict[int, pim.Preset]) -> Sweep:
    stock = _model_file.load_tried(arguments)
    with _model_file.on_engines(enable="0"):
        want = _floats(stock)
    loaded = _model_file.load(arguments)
    assert isinstance(loaded.model, nn.Module)
    call = loaded.for_engines()
    runs, points, first_losses = [], {}, {}
    for stacks, preset in presets.items():
        with _model_file.on_engines(enable="pim", pim=preset.name):
            for _ in range(WARM_UP_CALLS):
                call()
            reset_stats()
            got = _floats(call)
        runs.append((pim.report(loaded.model), _relative_error(got, want)))
        if not runs[-1][0].layers:
            raise UsageError(
                "no layer of the model runs on a simulator; `python -m torch_accel explain` with "
                "TORCH_ACCEL_PIM=hbm-sim says why"
            )
        points[stacks] = {batch: report_at(batch) for batch in arguments.batch}
        first_losses[stacks] = _first_loss()
    title = f"{text.printable(arguments.file.name)} on {', '.join(stock.input_texts())}"
    # Only the first run has had as many calls as stock, and so has the same state.
    return Sweep(title, *runs[0], points, first_losses)


def _save(sweep: Sweep, path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in plot.SUFFIXES:
        speedups = {
            stacks: {batch: point.speedup for batch, point in by_batch.items()}
            for stacks, by_batch in sweep.points.items()
        }
        plot.draw_sweep(f"{sweep.title}, {sweep.report.memories[0].preset}", speedups, path)
    elif suffix == ".csv":
        sweep.report.save(path)
    else:
        path.write_text(f"{sweep.to_json() if suffix == '.json' else sweep}\n", encoding="utf-8")


def run(arguments: argparse.Namespace) -> int:
    try:
        presets = _presets(arguments)
        if arguments.save:
            checked_suffix(arguments.save)
    except ValueError as error:
        raise UsageError(problem_of(error)) from error
    sweep = _sweep(arguments, presets)
    print(sweep.to_json() if arguments.json else sweep)
    if arguments.save:
        try:
            _model_file.save_beside(arguments, lambda path: _save(sweep, path))
        except ImportError as error:
            raise UsageError(problem_of(error)) from error
    return 0
