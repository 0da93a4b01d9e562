"""Tells torch.distributed that Gloo serves accel tensors. The kernels are in collectives.cpp."""

import functools

from torch import distributed

from ._device_module import NAME


def register_gloo() -> None:
    if not distributed.is_available():
        return
    backend, config = distributed.Backend, distributed.BackendConfig
    backend.backend_capability[backend.GLOO].append(NAME)
    backend.default_device_backend_map[NAME] = backend.GLOO
    configure = config.__init__

    # A group with no named back end gets only the accelerator's. Both CPU tensors and the host
    # copies of accel tensors need the CPU's.
    @functools.wraps(configure)
    def with_the_cpu(self: distributed.BackendConfig, backend: distributed.Backend) -> None:
        configure(self, backend)
        if NAME in (by_device := self.device_backend_map):
            self.device_backend_map = {"cpu": by_device[NAME]} | by_device

    config.__init__ = with_the_cpu  # type: ignore[method-assign]
