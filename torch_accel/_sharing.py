"""Accel tensors in other processes, through shared memory as on the CPU.

A script that shares a model expects each process to see the others' writes, so copies would not do.
"""

import functools
import weakref
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import UntypedStorage
from torch.multiprocessing.reductions import reduce_storage

from ._device_module import NAME
from ._native import native

# An accel storage in shared memory keeps the CPU storage of that memory under this name.
_HOST = "_shared_host"
# So that a storage which arrives twice is one storage.
_by_host: weakref.WeakValueDictionary[int, UntypedStorage] = weakref.WeakValueDictionary()


def _use(storage: UntypedStorage, host: UntypedStorage) -> UntypedStorage:
    native.use_shared_memory(storage, host)
    setattr(storage, _HOST, host)
    _by_host[host.data_ptr()] = storage
    return storage


def _shared_host(storage: UntypedStorage) -> UntypedStorage:
    if not hasattr(storage, _HOST):
        _use(storage, UntypedStorage(storage.nbytes()).share_memory_().copy_(storage))
    return getattr(storage, _HOST)  # type: ignore[no-any-return]


def _rebuild(host: UntypedStorage, device: torch.device) -> UntypedStorage:
    known = _by_host.get(host.data_ptr())
    return _use(UntypedStorage(device=device), host) if known is None else known


def _reduce(storage: UntypedStorage) -> Any:  # noqa: ANN401
    if storage.device.type != NAME:
        return reduce_storage(storage)
    if storage.nbytes() == 0:  # There is no shared memory of that size.
        return functools.partial(UntypedStorage, device=storage.device), ()
    return _rebuild, (_shared_host(storage), storage.device)


def register_sharing() -> None:
    stock_share = UntypedStorage.share_memory_

    @functools.wraps(stock_share)
    def share_memory_(self: UntypedStorage, *args: object, **kwargs: object) -> object:
        if self.device.type == NAME and self.nbytes() > 0:
            _shared_host(self)
        return stock_share(self, *args, **kwargs)

    UntypedStorage.share_memory_ = share_memory_  # type: ignore[method-assign]
    ForkingPickler.register(UntypedStorage, _reduce)
