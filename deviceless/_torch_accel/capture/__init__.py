"""Runs the calls of eager modules as plans. docs/capture.md describes it."""

import torch
from torch import nn

from .. import _C as native
from .full import Compiled
from .rehearsal import rehearse


def install() -> None:
    callback = torch._C._dynamo.eval_frame.get_eval_frame_callback
    native.intercept_module_calls(nn.Module._wrapped_call_impl, rehearse, Compiled, callback)
