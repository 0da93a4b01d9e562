"""Judges one op of PyTorch's OpInfo database on accel, against the CPU."""

import functools
import operator
import random
import warnings
from dataclasses import dataclass

import numpy
import torch
from opinfo_exceptions import cause_of
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

import torch_accel

# The jiterator ops list CPU types, but run on CUDA alone.
OPS = {op.full_name: op for op in op_db if not op.name.startswith("jiterator")}
CHECKS = ("forward", "gradient", "in-place")
MODES = {
    "auto": {"placement": "auto"},
    "always": {"placement": "always"},
    "auto-separate": {"placement": "auto", "copies": "separate"},
    "always-separate": {"placement": "always", "copies": "separate"},
}
DTYPES = ("float32", "int64", "bool", "float16")

FLOAT_TOLERANCE = {"rtol": 1e-3, "atol": 1e-4}
HALF_TOLERANCE = {"rtol": 2e-3, "atol": 1e-3}  # Two units in the last place.

DROPOUT_OPS = {
    "nn.functional.dropout",
    "nn.functional.multi_head_attention_forward",
    "nn.functional.scaled_dot_product_attention",
}
DRAWS = 400
MOST_STANDARD_ERRORS = 6
MOST_VARIANCE_RATIO = 1.5


@dataclass
class Verdict:
    """Of one check on one op."""

    samples: int = 0  # Those with results on the CPU.
    ran_on_opencl: bool = False
    fault: str = ""  # The first that is not listed, or else a listed one.


@dataclass
class SampleCall:
    """One sample in one check."""

    op: object
    sample: object
    check: str

    def run(self, device, *, function=None, widen=False):
        """The results on the CPU, and how many OpenCL ops gave them."""
        storages = []
        inputs, keywords = tree_map(
            lambda value: copy_of(value, device, storages, widen),
            ([self.sample.input, *self.sample.args], self.sample.kwargs),
        )
        if self.check == "in-place":
            function = self.op.inplace_variant
        torch_accel.reset_stats()
        outputs = (function or self.op)(*inputs, **keywords)
        if self.check == "gradient":
            sources = [x for x in tensors_in((inputs, keywords)) if x.requires_grad]
            results = gradients(self.sample.output_process_fn_grad(outputs), sources)
        else:
            results = defined_part(self.op, self.sample, outputs)
        opencl_ops = torch_accel.stats()["opencl_ops"]
        if storages:
            places = {x.device.type for x in tensors_in(results)}
            assert places <= {device}, f"the results are on {places}"
        if self.check != "gradient" and not self.op.name.startswith("resize"):
            results += storages  # A write outside of the result shows here.
        return tree_map_only(torch.Tensor, lambda x: x.detach().cpu(), results), opencl_ops


def tensors_in(values):
    return [x for x in tree_leaves(values) if isinstance(x, torch.Tensor)]


def copy_of(value, device, storages, widen):
    """With the strides, offset and surroundings that the sample has."""
    if widen and value is torch.float16:
        return torch.float32
    if not isinstance(value, torch.Tensor):
        return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value
    dtype = torch.float32 if widen and value.dtype == torch.float16 else value.dtype
    if value.layout != torch.strided:
        return value.detach().to(device, dtype, copy=True).requires_grad_(value.requires_grad)
    whole = value.new_empty(0).set_(value.untyped_storage()).to(device, dtype, copy=True)
    storages.append(whole)
    copy = whole.as_strided(value.shape, value.stride(), value.storage_offset()).detach()
    return copy.requires_grad_(value.requires_grad)


def defined_part(op, sample, outputs):
    """The outputs, without the elements that may hold anything."""
    if op.has_nondeterministic_output:
        return [torch.zeros_like(outputs)]
    if op.name.startswith("resize"):
        return [*outputs.shape, outputs.flatten()[: sample.input.numel()]]
    return tree_leaves(outputs)


def gradients(outputs, sources):
    """For random weights of the outputs, since the gradient of a plain sum is often zero."""
    outputs = [x for x in tensors_in(outputs) if x.requires_grad]
    if not outputs or not sources:
        return []
    generator = torch.Generator().manual_seed(0)
    # Rounded, so that a run in half and its reference in float get the same ones.
    weights = [
        torch.randn(x.shape, generator=generator).half().to(x.device, x.dtype) for x in outputs
    ]
    return [*torch.autograd.grad(outputs, sources, weights, materialize_grads=True)]


def tolerance_of(result, dtype):
    if isinstance(result, torch.Tensor):
        if not (result.is_floating_point() or result.is_complex()):
            return {"rtol": 0, "atol": 0}
    elif not isinstance(result, float | complex):
        return {"rtol": 0, "atol": 0}
    return HALF_TOLERANCE if dtype == torch.float16 else FLOAT_TOLERANCE


def assert_agree(got, want, dtype, exact=None):
    """`exact` gives the CPU's results in float32, for samples in half."""
    assert len(got) == len(want), f"{len(got)} results, not {len(want)}"
    for index, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerance_of(theirs, dtype))
        except AssertionError as error:
            if not (exact and is_as_accurate(ours, theirs, exact()[index])):
                raise AssertionError(f"result {index}: {error}") from None


def is_as_accurate(ours, theirs, exact):
    """Kernels for half differ in where they round, and the CPU's is not always the better one."""
    if not all(isinstance(x, torch.Tensor) for x in (ours, theirs)) or not ours.is_floating_point():
        return False
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return False
    their_error = (theirs - exact).abs().nan_to_num(0, 0, 0).max().item()
    rtol, atol = HALF_TOLERANCE["rtol"], HALF_TOLERANCE["atol"] + their_error
    is_near = torch.isclose(ours.float(), exact.to(ours.dtype).float(), rtol, atol, equal_nan=True)
    return bool((is_near | torch.isclose(ours, theirs, equal_nan=True, **HALF_TOLERANCE)).all())


def assert_same_statistics(got, want):
    """Each is a list of draws, and a draw is a list of tensors."""
    ours, theirs = (
        torch.stack([torch.cat([x.flatten().double() for x in draw]) for draw in draws])
        for draws in (got, want)
    )
    assert ours.shape == theirs.shape, f"{ours.shape[1]} elements, not {theirs.shape[1]}"
    assert torch.equal(ours.isfinite().all(0), theirs.isfinite().all(0)), (
        "other elements are finite"
    )
    ours, theirs = (draws[:, draws.isfinite().all(0)] for draws in (ours, theirs))
    standard_error = ((ours.var(0) + theirs.var(0)) / len(ours)).sqrt()
    rounding = HALF_TOLERANCE["atol"] + HALF_TOLERANCE["rtol"] * theirs.mean(0).abs()
    gap = (ours.mean(0) - theirs.mean(0)).abs() - rounding
    assert (gap <= MOST_STANDARD_ERRORS * standard_error).all(), "the means of the draws differ"
    low, high = sorted(draws.var(0).sum().item() for draws in (ours, theirs))
    assert high <= MOST_VARIANCE_RATIO * low, f"the draws' variances are {low:g} and {high:g}"


def draws(call, device):
    # The database's own wrapper would set the same seed for each.
    function = operator.attrgetter(call.op.name)(torch)
    return [tensors_in(call.run(device, function=function)[0]) for _ in range(DRAWS)]


def reseed():
    # torch.manual_seed would record a stack trace for CUDA, which takes longer than most samples.
    torch.default_generator.manual_seed(0)
    torch.accel.manual_seed(0)


def seeded(call, device, **keywords):
    reseed()
    return call.run(device, **keywords)


def compare(call, dtype, verdict):
    """Raise if accel differs from the CPU."""
    try:
        want, _ = seeded(call, "cpu")
    except NotImplementedError:
        return
    except Exception as error:
        try:
            seeded(call, "accel")
        except type(error):
            return
        raise AssertionError(f"no error, where the CPU says: {error}") from None
    verdict.samples += bool(want)
    got, opencl_ops = seeded(call, "accel")
    verdict.ran_on_opencl |= opencl_ops > 0
    exact = (lambda: seeded(call, "cpu", widen=True)[0]) if dtype == torch.float16 else None
    try:
        assert_agree(got, want, dtype, exact)
    except AssertionError:
        if not (opencl_ops and call.op.name in DROPOUT_OPS):
            raise
        assert_same_statistics(draws(call, "accel"), draws(call, "cpu"))


def applies(op, dtype, check):
    if dtype not in op.supported_dtypes("cpu"):
        return False
    if check == "gradient":
        differentiable = op.supports_autograd and dtype.is_floating_point
        return differentiable and dtype in op.supported_backward_dtypes("cpu")
    return check == "forward" or op.inplace_variant is not None


@functools.lru_cache(maxsize=2)
def chosen_samples(name, dtype, requires_grad, most):
    """Numbered, and spread over the whole list, whose first ones are often scalars."""
    op = OPS[name]
    for seed in (random.seed, numpy.random.seed):
        seed(0)
    reseed()
    samples = [*enumerate(op.sample_inputs_func(op, "cpu", dtype, requires_grad))]
    if most is None or len(samples) <= most:
        return samples
    return [samples[(2 * i + 1) * len(samples) // (2 * most)] for i in range(most)]


def judge(name, dtype_name, mode, most_samples=None):
    """The verdict of each check that the op has samples for."""
    op, dtype = OPS[name], getattr(torch, dtype_name)
    verdicts = {check: Verdict() for check in CHECKS if applies(op, dtype, check)}
    with warnings.catch_warnings(), torch_accel.options(**MODES[mode]):
        warnings.simplefilter("ignore")
        for check, verdict in verdicts.items():
            for number, sample in chosen_samples(name, dtype, check == "gradient", most_samples):
                try:
                    compare(SampleCall(op, sample, check), dtype, verdict)
                except Exception as error:
                    problem = " ".join(f"{type(error).__name__}: {error}".split())
                    verdict.fault = f"sample {number}, {sample.summary()}: {problem}"
                    if not cause_of(name, dtype_name, verdict.fault):
                        break
    return {check: each for check, each in verdicts.items() if each.samples or each.fault}
