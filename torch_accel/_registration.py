import atexit
import warnings

import torch
from torch.utils import backend_registration

from . import _device_module
from ._distributed import offer_gloo
from ._native import native

_UNCLAIMED = "privateuseone"


def register_device() -> None:
    """Make PrivateUse1 the device `accel`, unless TORCH_ACCEL_DEVICE is `none`."""
    owner = torch._C._get_privateuse1_backend_name()
    if native.device_count() == 0 or owner == _device_module.NAME:
        return
    if owner != _UNCLAIMED or native.device_slot_is_taken():
        warnings.warn(
            f"torch_accel: the back end {owner!r} holds PyTorch's one PrivateUse1 slot, so there "
            "is no accel device. CPU tensors are still accelerated with TORCH_ACCEL_ENABLE=1; "
            "TORCH_ACCEL_DEVICE=none silences this.",
            RuntimeWarning,
            stacklevel=2,
        )
        return
    backend_registration.rename_privateuse1_backend(_device_module.NAME)
    native.register_device()
    torch._register_device_module(_device_module.NAME, _device_module)
    backend_registration.generate_methods_for_privateuse1_backend()
    offer_gloo()
    atexit.register(native.drain_autograd_threads)
