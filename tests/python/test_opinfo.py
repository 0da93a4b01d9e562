"""PyTorch's own op samples, on accel against the CPU."""

import itertools

import pytest
import torch
from helpers import assert_same
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map

SAMPLES_PER_OP = 2
# Results that are not defined, ops for CUDA alone, and sparse ops.
LEFT_OUT = ("empty", "new_empty", "jiterator", "sparse", "to_sparse")

OPS = {
    op.formatted_name: op
    for op in op_db
    if torch.float32 in op.supported_dtypes("cpu") and not op.name.startswith(LEFT_OUT)
}


def copy_of(value, device):
    """With the strides, offset and surroundings that the sample has."""
    if not isinstance(value, torch.Tensor):
        return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value
    whole = value.new_empty(0).set_(value.untyped_storage()).to(device, copy=True)
    copy = whole.as_strided(value.shape, value.stride(), value.storage_offset())
    return copy.requires_grad_(value.requires_grad)


def results(op, sample, device):
    inputs, kwargs = tree_map(
        lambda value: copy_of(value, device), ([sample.input, *sample.args], sample.kwargs)
    )
    if op.name == "tensor_split" and isinstance(inputs[1], torch.Tensor):
        inputs[1] = inputs[1].cpu()  # As on every device.
    torch.manual_seed(0)
    outputs = [x for x in tree_leaves(op(*inputs, **kwargs)) if isinstance(x, torch.Tensor)]
    sources = [x for x in tree_leaves(inputs) if getattr(x, "requires_grad", False)]
    losses = [output.abs().sum() for output in outputs if output.requires_grad]
    if sources and losses:
        outputs += torch.autograd.grad(losses, sources, materialize_grads=True)
    return outputs


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", OPS)
def test_outputs_and_gradients_match_the_cpu(name):
    op = OPS[name]
    differentiable = op.supports_autograd and torch.float32 in op.supported_backward_dtypes("cpu")
    samples = op.sample_inputs("cpu", torch.float32, requires_grad=differentiable)
    for sample in itertools.islice(samples, SAMPLES_PER_OP):
        assert_same(results(op, sample, "accel"), results(op, sample, "cpu"))
