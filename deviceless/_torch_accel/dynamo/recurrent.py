"""Lets Dynamo trace nn.LSTM and its relatives, only while it compiles for our back end.

It refuses them by default. If they are allowed, it finds their shapes by unrolling them, which is
slow and ties the graph to one sequence length.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import DispatchKey, Tensor
from torch._dynamo import config, symbolic_convert
from torch._dynamo.variables.builder import VariableBuilder


def _is_compiling_for(backend: object) -> bool:
    translator = getattr(symbolic_convert.tls, "current_tx", None)
    layer = translator.output.compiler_fn if translator else None
    while layer is not None and layer is not backend:
        layer = getattr(layer, "_torchdynamo_orig_backend", getattr(layer, "compiler_fn", None))
    return layer is not None


def _results_like(
    x: Tensor,
    state: Tensor | Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """Fake results with stock's shapes and strides, which need gradients if an operand does."""
    states = [state] if isinstance(state, Tensor) else [*state]
    link = sum((tensor.sum() for tensor in [*states, *weights]), x.sum())
    steps, batch = (x.size(1), x.size(0)) if batch_first else (x.size(0), x.size(1))
    y = x.new_empty(steps, batch, states[0].size(-1) * (2 if bidirectional else 1)) + link
    return (y.transpose(0, 1) if batch_first else y, *(x.new_empty(s.shape) + link for s in states))


def _skip_unrolling(op: Any, backend: object) -> None:  # noqa: ANN401
    def or_else(unroll: Callable[..., object]) -> Callable[..., object]:
        def kernel(x: Tensor, *rest: Any) -> object:  # noqa: ANN401
            # Autocast changes the results' types.
            is_ours = _is_compiling_for(backend) and not torch.is_autocast_enabled("cpu")
            return (_results_like if is_ours else unroll)(x, *rest)

        return kernel

    for key in (DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd):
        op.py_kernels[key] = or_else(op.py_kernels[key])
    op._dispatch_cache.clear()


def allow_under(backend: object) -> None:
    wrap_module = VariableBuilder.wrap_module

    def wrap_any_module(self: VariableBuilder, value: torch.nn.Module) -> Any:  # noqa: ANN401
        if not isinstance(value, torch.nn.RNNBase) or not _is_compiling_for(backend):
            return wrap_module(self, value)
        with config.patch(allow_rnn=True):
            return wrap_module(self, value)

    VariableBuilder.wrap_module = wrap_any_module  # type: ignore[method-assign]
    for name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        _skip_unrolling(getattr(torch.ops.aten, name).input, backend)
