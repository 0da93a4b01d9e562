"""Takes plain calls of torch.nn's recurrent modules straight to the engines.

Their `forward` spends longer on Python checks than a small layer takes to compute. Anything that
could tell the difference (a subclass, a hook, a replaced `forward`, tracing, a bad argument) gets
the stock route. `_call_impl` is replaced because TorchScript compiles `forward` from its source.
"""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as hooks

from ._C import call_recurrent

# In the order of the kinds that `call_recurrent` takes.
_MODULES: tuple[Any, ...] = (nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell)


def _shortcut(kind: int, cls: Any) -> Callable[..., Any]:  # noqa: ANN401
    forward, stock_call = cls.forward, nn.Module._call_impl

    def _call_impl(self: nn.Module, *args: object, **kwargs: object) -> object:
        if not (
            is_dynamo_compiling()
            or kwargs
            or type(self) is not cls
            or cls.forward is not forward
            or nn.Module._call_impl is not stock_call
            or hooks._global_forward_hooks
            or hooks._global_forward_pre_hooks
            or hooks._global_backward_hooks
            or hooks._global_backward_pre_hooks
        ):
            result = call_recurrent(kind, self.__dict__, args)
            if result is not None:
                return result
        return super(cls, self)._call_impl(*args, **kwargs)

    return _call_impl


def install() -> None:
    for kind, cls in enumerate(_MODULES):
        if "_call_impl" not in vars(cls) and cls.forward.__module__ == cls.__module__:
            cls._call_impl = _shortcut(kind, cls)
