"""The native library, loaded and started."""

import atexit
import os

import _torch_accel
import torch

_torch_accel.load()

from _torch_accel import _C as native  # noqa: E402

# A child gets a copy of pages that kernels may still be writing, and a runtime crashes if it is
# unloaded while it works.
os.register_at_fork(before=native.synchronize_all)
atexit.register(native.release_clblast_programs)
atexit.register(native.synchronize_all)

__all__ = ["WARM_UP_CALLS", "native", "problem_of", "registered_devices"]

# TorchScript profiles a module's first call, and runs the fusion pass on the second.
WARM_UP_CALLS = 2


def problem_of(error: Exception) -> str:
    """A native error's message without the package's name, for quoting in another."""
    return str(error).removeprefix("torch_accel: ")


def registered_devices() -> int:
    """How many accel devices there are: none if another back end holds the slot."""
    return native.device_count() if hasattr(torch, "accel") else 0
