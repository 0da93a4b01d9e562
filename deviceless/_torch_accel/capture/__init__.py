"""Runs the calls of eager modules as plans. docs/capture.md describes it."""

from collections.abc import Callable

import torch
from torch import nn

from .. import _C as native
from .rehearsal import rehearse


def _compile(module: nn.Module) -> Callable[..., object]:
    from .full import Compiled  # It imports Dynamo, which takes a second.

    return Compiled(module)


def install() -> None:
    callback = torch._C._dynamo.eval_frame.get_eval_frame_callback
    native.intercept_module_calls(nn.Module._wrapped_call_impl, rehearse, _compile, callback)
