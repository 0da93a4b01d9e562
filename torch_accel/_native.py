"""The native library, loaded and started."""

import _torch_accel

_torch_accel.load()

from _torch_accel import _C as native  # noqa: E402

__all__ = ["native"]
