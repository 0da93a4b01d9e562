"""`python -m torch_accel check`: every OpenCL kernel against ATen, on this machine's device."""

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from ..._measuring import TOLERANCES, counted
from ..._native import WARM_UP_CALLS, native, problem_of, registered_devices
from ..._options import options
from .. import info
from ..tune import tuning
from . import opencl_cases
from .texture_cases import Case, cases

Function = Callable[[torch.Tensor], torch.Tensor]

CHOICES = {"kernels": ["gpu", "cpu"], "storage": ["image", "buffer"], "precision": ["fp32", "fp16"]}
# A tuner's first choices have each of the GPU family's blocks, and each takes two rounds.
SWEEP_ROUNDS = 12


@dataclass
class Verdict:
    passed: bool
    text: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name, values in CHOICES.items():
        parser.add_argument(f"--{name}", choices=values, help="only this one (default: both)")


def _outputs(case: Case, x: torch.Tensor) -> Iterator[torch.Tensor]:
    """The engine's results. Raises if any op ran elsewhere."""
    with options(enable="0"):
        model = torch.jit.trace(case.model, x, check_trace=False)
        for _ in range(WARM_UP_CALLS):
            model(x)
    y, counts = counted(lambda: model(x))
    yield y
    if counts["aten_ops"] or counts["pim_ops"] or not counts["fusion_groups"]:
        raise RuntimeError("it did not run on the texture engine; TORCH_ACCEL_LOG=info says why")
    with tuning() as tuner:
        for _ in range(SWEEP_ROUNDS if case.sweeps else 0):
            yield model(x)
            tuner.end_round()


def _verdict(outputs: Iterator[torch.Tensor], want: torch.Tensor, **settings: str) -> Verdict:
    """Draws the `outputs` under the settings."""
    rtol, atol = TOLERANCES[settings["precision"]]
    worst, passed = 0.0, True
    try:
        with options(placement="always", **settings), warnings.catch_warnings():
            # An engine warns when a kernel does not build.
            warnings.filterwarnings("error", "torch_accel: .* run on aten")
            warnings.filterwarnings("ignore", r"`torch\.jit\.")
            for got in outputs:
                passed = passed and torch.allclose(got, want, rtol, atol)
                worst = max(worst, (got - want).abs().nan_to_num(torch.inf).max().item())
    except (RuntimeError, UserWarning) as error:
        return Verdict(False, str(error).strip())
    return Verdict(passed, f"largest difference {worst:.0e}")


def check_texture(case: Case, **settings: str) -> Verdict:
    case.model.eval()
    x = torch.randn(case.shape)
    with options(enable="0"):
        want = case.model(x)
    return _verdict(_outputs(case, x), want, enable="texture", **settings)


@torch.enable_grad()
def _with_gradient(function: Function, x: torch.Tensor) -> torch.Tensor:
    y = function(x.requires_grad_())
    (gradient,) = torch.autograd.grad(y, x, y.detach().tanh() / 4)
    return torch.cat([y.detach().flatten(), gradient.flatten()]).float().cpu()


def check_opencl(function: Function, **settings: str) -> Verdict:
    dtype = torch.float16 if settings["precision"] == "fp16" else torch.float32
    x = torch.randn(opencl_cases.SHAPE).to(dtype)

    def outputs() -> Iterator[torch.Tensor]:
        with options(fallback="error"):
            got = _with_gradient(function, x.to("accel"))
        yield got

    with options(enable="0"):
        want = _with_gradient(function, x.to(torch.float32, copy=True))
    return _verdict(outputs(), want, enable="opencl", **settings)


def _verdicts(settings: dict[str, str]) -> Iterator[tuple[str, Verdict]]:
    for case in cases():
        yield case.name, check_texture(case, **settings)
    if settings["storage"] == "buffer" and registered_devices():
        for name, function in opencl_cases.CASES.items():
            yield f"opencl: {name}", check_opencl(function, **settings)


@torch.no_grad()
def run(arguments: argparse.Namespace) -> int:
    print(info.summary())
    try:
        device = native.opencl_device(0)
    except (RuntimeError, ValueError) as error:
        print(f"\nNothing to check: {problem_of(error)}")
        return 1
    torch.manual_seed(0)
    asked = [
        [getattr(arguments, name)] if getattr(arguments, name) else values
        for name, values in CHOICES.items()
    ]
    verdicts = []
    for values in itertools.product(*asked):
        settings = dict(zip(CHOICES, values, strict=True))
        print("\n" + ", ".join(f"{name}={value}" for name, value in settings.items()))
        if settings["storage"] == "image" and device.max_image_width == 0:
            print("  skipped: the device has no images")
            continue
        if settings["kernels"] == "cpu" and not device.can_run_cpu_kernels:
            print("  skipped: the device cuts long loops short, so it never gets these kernels")
            continue
        for name, verdict in _verdicts(settings):
            verdicts.append(verdict)
            status = "ok" if verdict.passed else "FAILED"
            print(f"  {status:7}{name:28}{verdict.text}", flush=True)
    failures = sum(not verdict.passed for verdict in verdicts)
    print(f"\n{len(verdicts) - failures} passed, {failures} failed")
    return 1 if failures else 0
