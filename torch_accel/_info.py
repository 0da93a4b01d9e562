"""`python -m torch_accel info`."""

import os

import torch

from . import __version__
from ._native import native, problem_of


def _describe(device: native.OpenclDevice) -> str:
    kind = "GPU" if device.is_gpu else "not a GPU"
    images = (
        f"images up to {device.max_image_width}x{device.max_image_height}"
        if device.max_image_width
        else "no images"
    )
    return f"{device.name} ({kind}, {device.compute_units} units, {images})\n    {device.driver}"


def run() -> int:
    print(f"torch_accel {__version__} on torch {torch.__version__}")
    print(f"pim: host target, {native.pim_isa()}, {torch.get_num_threads()} threads")
    print(f"cache: {os.fsdecode(native.cache_folder()) or 'off'}")
    try:
        for index, device in enumerate(native.opencl_devices()):
            print(f"OpenCL device {index}: {_describe(device)}")
        for index in range(native.device_count()):
            print(f"accel:{index}: {native.opencl_device(index).name}")
    except RuntimeError as error:
        print(f"texture: unavailable: {problem_of(error)}")
    return 0
