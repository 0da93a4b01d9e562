"""`place` and `placement`. A module's pin is kept on its weights; `pins.h` says why."""

import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import nn
from torch._compile import _disable_dynamo
from torch.nn.utils import parametrize

from ._native import native
from ._scripts import constant_tensors

Module = TypeVar("Module", bound=nn.Module)


def _engine_name(engine: object) -> str:
    if engine is not None and not isinstance(engine, str):
        raise TypeError(f"torch_accel: an engine is a name such as 'pim', not {engine!r}")
    return native.parse_engine("auto" if engine is None else engine)


def _constants(module: nn.Module) -> Iterator[tuple[Any, int, torch.Tensor]]:
    """A frozen module's weights, each with a node that reads it and its position there."""
    for value, tensors in constant_tensors(module):
        yield from ((use.user, use.offset, tensor) for use in value.uses() for tensor in tensors)


def _weights(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """Each with the path of its module. Containers are never called, so paths start below them."""
    is_scripted = getattr(module, "original_name", "") in ("ModuleList", "ModuleDict")
    if is_scripted or type(module) in (nn.ModuleList, nn.ModuleDict):
        for child in module.children():
            yield from _weights(child)
        return
    for path, owner in module.named_modules():
        own = [*owner.parameters(recurse=False), *owner.buffers(recurse=False)]
        yield from ((path, tensor) for tensor in own)


def _why_unpinnable(owner: nn.Module) -> str | None:
    if any(map(nn.parameter.is_lazy, owner.parameters(recurse=False))):
        return "has no weights yet; call it once first"
    # The older weight norm, spectral norm and pruning keep the true weight under such a name.
    has_source = any(
        isinstance(vars(owner).get(name.removesuffix("_orig").removesuffix("_g")), torch.Tensor)
        for name, _ in owner.named_parameters(recurse=False)
    )
    if has_source or parametrize.is_parametrized(owner):
        return "computes its weights on each call; remove that, or use torch_accel.placement()"
    return None


def place(module: Module, engine: str | None) -> Module:
    """Pin the module's layers to `pim`, `texture`, `opencl` or `aten`; `auto` takes the pin off.

    Its other ops go along where the engine has them. A layer that the engine cannot run raises
    when it is called. Returns the module.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"torch_accel: place() takes a module, not {type(module).__name__}")
    engine = _engine_name(engine)
    name = getattr(module, "original_name", type(module).__name__)
    for path, owner in module.named_modules():
        if engine != "auto" and (why := _why_unpinnable(owner)):
            raise ValueError(f"torch_accel: cannot pin {name}: {path or 'it'} {why}")
    weights = [*_weights(module)] or [("", tensor) for _, _, tensor in _constants(module)]
    if not weights and engine != "auto":
        raise ValueError(
            f"torch_accel: cannot pin {name} to {engine}: it has no weights, so its ops follow "
            "their input. Pin the module around it, or use torch_accel.placement()"
        )
    _follow_replaced_weights()
    for path, tensor in weights:
        _pin(tensor, engine, path)
    return module


def _pin(weight: torch.Tensor, engine: str, owner: str) -> None:
    # PyTorch swaps no tensor that is weakly referenced, so then only its memory gets the pin.
    swaps = torch.__future__.get_swap_module_params_on_conversion()
    native.pin_weight(weight.detach() if swaps else weight, engine, owner)


def _pass_pin_on(old: object, new: object) -> None:
    if not isinstance(old, torch.Tensor) or not isinstance(new, torch.Tensor) or old is new:
        return
    if pin := native.pin_of(old):
        _pin(new, *pin)


@functools.cache
def _follow_replaced_weights() -> None:
    """From the first pin on, a weight passes its pin to the tensor that replaces it."""
    apply: Callable[..., object] = nn.Module._apply
    optimize = torch.jit._freeze.run_frozen_optimizations

    @functools.wraps(apply)
    def apply_with_pins(self: nn.Module, fn: Callable[..., Any], recurse: bool = True) -> object:
        def convert(tensor: torch.Tensor) -> object:
            converted = fn(tensor)
            _pass_pin_on(tensor, converted)
            return converted

        # A submodule gets the wrapped function from its parent.
        convert.passes_pins = True  # type: ignore[attr-defined]
        return apply(self, fn if hasattr(fn, "passes_pins") else convert, recurse)

    @functools.wraps(optimize)
    def optimize_with_pins(module: Any, *args: Any, **kwargs: Any) -> None:  # noqa: ANN401
        """Freezing folds each norm into new weights for the layer before it."""
        layers = [entry for entry in _constants(module) if entry[1] == 1]
        optimize(module, *args, **kwargs)
        now = {(node, position): tensor for node, position, tensor in _constants(module)}
        for node, position, tensor in layers:
            _pass_pin_on(tensor, now.get((node, position)))

    nn.Module._apply = apply_with_pins  # type: ignore[method-assign]
    torch.jit._freeze.run_frozen_optimizations = optimize_with_pins  # type: ignore[assignment]
    nn.modules.module.register_module_parameter_registration_hook(
        lambda owner, name, new: _pass_pin_on(owner._parameters.get(name), new)
    )


def _as_a_graph_break(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Dynamo cannot trace native code. It is imported only if it is in use, which takes seconds."""
    untraced = _disable_dynamo(function)
    return lambda value: (untraced if torch.compiler.is_dynamo_compiling() else function)(value)


_blocks = threading.local()  # `outer` is a list of the pins that this thread's open blocks hide.


@_as_a_graph_break
def _enter_block(engine: str) -> None:
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        warnings.warn(
            "torch_accel: a trace does not keep placement(); use place(), or put it around the "
            "call of the traced module",
            torch.jit.TracerWarning,  # type: ignore[attr-defined]
            stacklevel=4,
        )
    vars(_blocks).setdefault("outer", []).append(native.set_default_pin(engine))


@_as_a_graph_break
def _leave_block(_: None) -> None:
    native.set_default_pin(_blocks.outer.pop())


_parse = _as_a_graph_break(_engine_name)


class _Placement(AbstractContextManager[None]):
    def __init__(self, engine: str) -> None:
        self._engine = engine

    def __enter__(self) -> None:
        _enter_block(self._engine)

    def __exit__(self, *_: object) -> None:
        _leave_block(None)


def placement(engine: str | None) -> AbstractContextManager[None]:
    """Pin the layers that this thread runs in a `with` block. A module's own pin comes first."""
    return _Placement(_parse(engine))
