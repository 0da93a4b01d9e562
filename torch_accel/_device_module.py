"""`torch.accel`: the counterpart of `torch.cuda`."""

import contextlib
import secrets
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from ._native import native

NAME = "accel"

# Checkpointing saves the generator's state only if it finds this.
_initialized = True

Device = torch.device | str | int | None


def _index(device: Device) -> int:
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device):
        if device.type != NAME:
            raise ValueError(f"torch_accel: expected an accel device, but got {device}")
        device = device.index
    if device is None or device < 0:
        return current_device()
    if device >= device_count():
        raise ValueError(
            f"torch_accel: there is no accel:{device}; the device count is {device_count()}. "
            "List more OpenCL devices in TORCH_ACCEL_DEVICE to get more."
        )
    return device


def is_available() -> bool:
    """True also without OpenCL, since accel tensors then run on the other engines."""
    return True


def is_initialized() -> bool:
    return True


def device_count() -> int:
    return native.device_count()


def current_device() -> int:
    return native.current_device()


def set_device(device: Device) -> None:
    native.set_current_device(_index(device))


class device:  # noqa: N801 (PyTorch looks for this name.)
    """Select a device for the length of a `with` block."""

    def __init__(self, device: Device) -> None:
        self._index = _index(device)
        self._outer = self._index

    def __enter__(self) -> None:
        self._outer = current_device()
        set_device(self._index)

    def __exit__(self, *exception: object) -> None:
        set_device(self._outer)


def get_device_name(device: Device = None) -> str:
    """Open OpenCL and name the device; raises RuntimeError if there is none."""
    return native.opencl_device(_index(device)).name


def synchronize(device: Device = None) -> None:
    """Wait for all streams of the device."""
    torch.accelerator.synchronize(_index(device))


class _OfAccel(type):
    """Makes and recognises PyTorch's own class, whose methods refuse a subclass as an argument."""

    def __instancecheck__(cls, value: Any) -> bool:  # noqa: ANN401
        return isinstance(value, getattr(torch, cls.__name__)) and value.device.type == NAME


class Stream(metaclass=_OfAccel):
    """An in-order OpenCL queue. A priority has no effect."""

    def __new__(cls, device: Device = None, priority: int = 0) -> torch.Stream:  # type: ignore[misc]
        return torch.Stream(torch.device(NAME, _index(device)), priority=priority)


class Event(metaclass=_OfAccel):
    def __new__(  # type: ignore[misc]
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> torch.Event:
        return torch.Event(
            NAME, enable_timing=enable_timing, blocking=blocking, interprocess=interprocess
        )


def current_stream(device: Device = None) -> torch.Stream:
    return torch.accelerator.current_stream(_index(device))


def default_stream(device: Device = None) -> torch.Stream:
    kind = current_stream(device).device_type
    return torch.Stream(stream_id=0, device_index=_index(device), device_type=kind)


def set_stream(stream: torch.Stream) -> None:
    torch.accelerator.set_stream(stream)


@contextlib.contextmanager
def stream(stream: torch.Stream | None) -> Iterator[None]:
    """Select a stream, and its device, for the length of a `with` block."""
    with contextlib.nullcontext() if stream is None else stream:
        yield


def memory_stats(device: Device = None) -> dict[str, Any]:
    return torch.accelerator.memory_stats(_index(device))


def memory_allocated(device: Device = None) -> int:
    return torch.accelerator.memory_allocated(_index(device))


def max_memory_allocated(device: Device = None) -> int:
    return torch.accelerator.max_memory_allocated(_index(device))


def memory_reserved(device: Device = None) -> int:
    return torch.accelerator.memory_reserved(_index(device))


def max_memory_reserved(device: Device = None) -> int:
    return torch.accelerator.max_memory_reserved(_index(device))


def reset_peak_memory_stats(device: Device = None) -> None:
    torch.accelerator.reset_peak_memory_stats(_index(device))


def reset_accumulated_memory_stats(device: Device = None) -> None:
    torch.accelerator.reset_accumulated_memory_stats(_index(device))


def mem_get_info(device: Device = None) -> tuple[int, int]:
    """The bytes that this process has not reserved, and the total."""
    return torch.accelerator.get_memory_info(_index(device))


def empty_cache() -> None:
    torch.accelerator.empty_cache()


def _seed(index: int, seed: int) -> None:
    native.seed_generator(index, int(seed) % 2**64)


def manual_seed(seed: int) -> None:
    _seed(current_device(), seed)


def manual_seed_all(seed: int) -> None:
    for index in range(device_count()):
        _seed(index, seed)


def seed() -> None:
    manual_seed(secrets.randbits(64))


def seed_all() -> None:
    manual_seed_all(secrets.randbits(64))


def initial_seed() -> int:
    return native.generator_seed(current_device())


def get_rng_state(device: Device = None) -> torch.Tensor:
    return torch.frombuffer(bytearray(native.generator_state(_index(device))), dtype=torch.uint8)


def set_rng_state(new_state: torch.Tensor, device: Device = None) -> None:
    native.set_generator_state(_index(device), bytes(new_state.tolist()))


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def _is_in_bad_fork() -> bool:
    """Seeding needs no device, so it is safe in any process."""
    return False
