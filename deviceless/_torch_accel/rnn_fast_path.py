"""Takes plain calls of torch.nn's recurrent modules straight to the engines.

Their `forward` spends longer on Python checks than a small layer takes to compute. Anything that
could tell the difference (a subclass, a hook, a replaced method, tracing, a bad argument) gets
the stock route. `_call_impl` is replaced because TorchScript compiles `forward` from its source.
"""

from collections.abc import Callable
from typing import Any

from torch import _VF, is_grad_enabled, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules import module as hooks
from torch.nn.modules import rnn

from ._C import call_recurrent

# In the order of the kinds that `call_recurrent` takes.
_MODULES: tuple[Any, ...] = (nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell)
# All that a call of one of them runs.
_METHODS = """
    forward __getattr__ _update_flat_weights _weights_have_changed check_forward_args check_input
    check_hidden_size get_expected_hidden_size get_expected_cell_size permute_hidden
"""


def _fast_call_impl(
    kind: int, cls: type[Any], methods: dict[str, tuple[object, object]]
) -> Callable[..., Any]:
    base: Any = cls.__base__
    stock_call = nn.Module._call_impl
    name = "weight_hh" if issubclass(cls, nn.RNNCellBase) else "weight_hh_l0"
    # `forward` finds its op here, where only a patch adds a name.
    rnn_names, op_table, stock_names = vars(rnn), vars(_VF), len(vars(_VF))

    def _call_impl(self: nn.Module, *args: object, **kwargs: object) -> object:
        if type(self) is not cls:
            return super(cls, self)._call_impl(*args, **kwargs)
        if not (
            is_dynamo_compiling()
            # First, so that a call which records gradients loses little.
            or (is_grad_enabled() and getattr(self._parameters.get(name), "requires_grad", True))
            or kwargs
            or rnn_names["_VF"] is not _VF
            or len(op_table) != stock_names
            or base._call_impl is not stock_call
            or hooks._global_forward_hooks
            or hooks._global_forward_pre_hooks
            or hooks._global_backward_hooks
            or hooks._global_backward_pre_hooks
        ):
            result = call_recurrent(kind, cls, methods, self.__dict__, args)
            if result is not None:
                return result
        return base._call_impl(self, *args, **kwargs)

    return _call_impl


def _is_stock(method: object) -> bool:
    return str(getattr(method, "__globals__", {}).get("__name__")).startswith("torch.nn.modules.")


def install() -> None:
    if any(name.startswith(("lstm", "gru", "rnn_")) for name in vars(_VF)):
        return
    for kind, cls in enumerate(_MODULES):
        methods = {name: getattr(cls, name) for name in _METHODS.split() if hasattr(cls, name)}
        if "_call_impl" not in vars(cls) and all(map(_is_stock, methods.values())):
            methods["__getattribute__"] = object.__getattribute__
            # With their code, which a reload or a hot patch replaces inside the same function.
            stock = {name: (f, getattr(f, "__code__", None)) for name, f in methods.items()}
            cls._call_impl = _fast_call_impl(kind, cls, stock)
