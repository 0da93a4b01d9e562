"""`python -m torch_accel bench`: a model file's speed beside stock PyTorch's."""

import argparse
import json
import os
from dataclasses import asdict, dataclass

import torch
from torch import nn
from torch.utils import _pytree

from .._explain import finish_autotuning
from .._explain.state import Snapshot
from .._measuring import ENGINES, TOLERANCES, Timing, counted, ops_text, time_in_turns
from .._native import WARM_UP_CALLS, native
from .._options import options
from . import model_file
from .model_file import ModelCall
from .usage import UsageError, parse_seconds

# More than one, so that the state which a model carries over is checked too.
CHECKED_CALLS = 3
STEADY_SPREAD = 2


@dataclass(frozen=True)
class Report(Timing):
    model: str
    inputs: list[str]
    difference: float
    engines: list[str]
    stats: dict[str, int]  # Of one call.
    device: str
    threads: int
    settings: dict[str, str]
    notes: list[str]

    def __str__(self) -> str:
        loss = f", so {1 / self.ratio:.2f}x as slow" if self.ratio < 0.995 else ""
        return "\n".join(
            (
                f"{self.model} on {', '.join(self.inputs)}",
                f"  stock        {self.stock_seconds * 1e3:.4g} ms a call",
                f"  torch_accel  {self.seconds * 1e3:.4g} ms a call",
                f"  ratio        {self.ratio:.2f}x stock's speed{loss} (median of {self.rounds} "
                f"rounds, from {self.lowest_ratio:.2f}x to {self.highest_ratio:.2f}x)",
                f"  difference   at most {self.difference:.1e} in {self.settings['precision']}",
                f"  ops          {ops_text(self.stats) or 'none reached torch_accel'}",
                f"  device       {self.device}",
                f"  threads      {self.threads}",
                *(f"Note: {note}" for note in self.notes),
            )
        )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    model_file.add_arguments(parser)
    parser.add_argument(
        "--seconds",
        type=parse_seconds,
        default=5,
        help="for timing both sides, in five rounds or more (default: 5)",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def _outputs(call: ModelCall) -> list[torch.Tensor]:
    """Copies, since a model may return a tensor that its next call overwrites."""
    torch.manual_seed(0)
    return [
        torch.as_tensor(leaf).clone()
        for _ in range(CHECKED_CALLS)
        for leaf in _pytree.tree_leaves(call())
        if isinstance(leaf, (torch.Tensor, int, float))
    ]


def _difference(got: list[torch.Tensor], want: list[torch.Tensor], precision: str) -> float:
    """The largest one. Raises if it is more than rounding explains."""
    if [(x.shape, x.dtype) for x in got] != [(x.shape, x.dtype) for x in want]:
        raise UsageError("the outputs differ from stock PyTorch's in shape, so nothing was timed")
    rtol, atol = TOLERANCES[precision]
    largest, agrees = 0.0, True
    for ours, theirs in zip(got, want, strict=True):
        if theirs.numel() == 0:
            continue
        if not (theirs.is_floating_point() or theirs.is_complex()):
            agrees &= torch.equal(ours, theirs)
            ours, theirs = ours.double(), theirs.double()
        # Random inputs can give large outputs, whose rounding shows in the small ones.
        scale = max(1, float(theirs.abs().nan_to_num(0, 0).max()))
        agrees &= torch.allclose(ours, theirs, rtol, atol * scale, equal_nan=True)
        gaps = (ours - theirs).abs().nan_to_num(torch.inf, torch.inf)
        same = torch.isclose(ours, theirs, 0, 0, equal_nan=True)
        largest = max(largest, float(gaps.masked_fill(same, 0).max()))
    if not agrees:
        raise UsageError(
            f"the outputs differ from stock PyTorch's by up to {largest:.1e}, too much for "
            f"{precision}, so nothing was timed"
        )
    return largest


def _autotuned_outputs(fresh: ModelCall) -> tuple[ModelCall, list[torch.Tensor]]:
    """The warmed-up call, and what its final plans give from the state that is in the file."""
    assert isinstance(fresh.model, nn.Module)
    snapshot = Snapshot(fresh.model, (fresh.inputs, fresh.keywords))
    call = fresh.for_engines()
    with snapshot.restoring(with_parameters=True):
        for _ in range(WARM_UP_CALLS):
            call()
        finish_autotuning(call)
    return call, _outputs(call)


def _device(engines: list[str], notes: list[str]) -> str:
    if "opencl" not in engines and not ("texture" in engines and native.textures_use_opencl()):
        return f"CPU, {native.pim_isa()}"
    device, threads = native.opencl_device(0), torch.get_num_threads()
    if not device.is_gpu and device.compute_units != threads:
        notes.append(
            f"OpenCL had {device.compute_units} threads and stock had {threads}; "
            f"OMP_NUM_THREADS={device.compute_units} makes them equal."
        )
    return f"{device.name}, {device.compute_units} units"


def run(arguments: argparse.Namespace) -> int:
    # PoCL would otherwise take every core, however many stock has.
    os.environ.setdefault("POCL_MAX_PTHREAD_COUNT", str(torch.get_num_threads()))
    inputs = model_file.load_checked(arguments).input_texts()
    with model_file.on_engines():
        settings, notes = dict(native.option_values()), []
        with options(enable="0"):
            stock = model_file.load(arguments)
            want = _outputs(stock)
        call, got = _autotuned_outputs(model_file.load(arguments))
        with options(enable="0"):
            difference = _difference(got, want, settings["precision"])
        if not finish_autotuning(call):
            notes.append("`auto` was still measuring, so later calls may be faster.")
        timing = time_in_turns(stock, call, arguments.seconds)
        _, counts = counted(call)
    engines = [name for name in ENGINES if counts[f"{name}_ops"]]
    if timing.highest_ratio > STEADY_SPREAD * timing.lowest_ratio:
        notes.append("The rounds disagree, as on a busy machine; do not rely on this ratio.")
    if engines in ([], ["aten"]):
        notes.append("No op ran on an engine; `python -m torch_accel explain` says why.")
    if not isinstance(stock.model, torch.jit.ScriptModule):
        notes.append("Stock is program.module(); ours is that under torch.compile.")
    report = Report(
        **asdict(timing),
        model=arguments.file.name,
        inputs=inputs,
        difference=difference,
        engines=engines,
        stats=counts,
        device=_device(engines, notes),
        threads=torch.get_num_threads(),
        settings=settings,
        notes=notes,
    )
    print(json.dumps(asdict(report), indent=1) if arguments.json else report)
    return 0
