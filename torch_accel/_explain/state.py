"""Saves and restores all that a call can change."""

from collections import deque
from typing import Any

import torch
from torch import nn

from .._native import native
from .._scripts import script_attributes


class Snapshot:
    """Of a module, a call's arguments and the random generators."""

    def __init__(self, root: nn.Module | None, arguments: object) -> None:
        self._seen: dict[int, object] = {}
        self._tensors: list[tuple[torch.Tensor, torch.Tensor, torch.Tensor]] = []
        self._containers: list[tuple[Any, Any]] = []
        self._scripts: list[tuple[Any, dict[str, Any]]] = []
        self._generators = [(torch.default_generator, torch.get_rng_state())]
        devices = range(native.device_count() if hasattr(torch, "accel") else 0)
        self._accel_generators = [native.generator_state(index) for index in devices]
        native.rehearse(lambda: self._save((root, arguments)))

    def _save(self, item: object) -> None:
        if id(item) in self._seen:
            return
        self._seen[id(item)] = item
        if isinstance(item, torch.Tensor):
            self._save_tensor(item)
        elif isinstance(item, torch.Generator):
            self._generators.append((item, item.get_state()))
        elif isinstance(item, torch.jit.ScriptModule):
            self._scripts.append((item._c, script_attributes(item)))
            self._save([*self._scripts[-1][1].values(), *item.children()])
        elif isinstance(item, (dict, list, deque, set, tuple)):
            contents = [*(item.items() if isinstance(item, dict) else item)]
            if not isinstance(item, tuple):
                self._containers.append((item, contents))
            for each in contents:
                self._save(each)
        elif isinstance(item, nn.Module) or _is_plain_object(item):
            self._save(vars(item))

    def _save_tensor(self, tensor: torch.Tensor) -> None:
        if nn.parameter.is_lazy(tensor):
            raise ValueError("torch_accel: a lazy module has no weights yet; call it once first")
        if tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_meta:
            with torch.inference_mode(tensor.is_inference()):
                self._tensors.append((tensor, tensor.data, tensor.data.clone()))

    def restore(self, *, with_parameters: bool) -> None:
        """Comparing parameters takes long, and few calls write them."""
        native.rehearse(lambda: self._restore(with_parameters))

    def _restore(self, with_parameters: bool) -> None:
        for container, contents in self._containers:
            _refill(container, contents)
        for module, attributes in self._scripts:
            for name, value in attributes.items():
                if not isinstance(value, torch.Tensor) or module.getattr(name) is not value:
                    module.setattr(name, value)
        for tensor, memory, saved in self._tensors:
            if not with_parameters and isinstance(tensor, nn.Parameter):
                continue
            with torch.inference_mode(tensor.is_inference()):
                if not tensor.is_set_to(memory):
                    tensor.data = memory
                # A needless write would have the weight packed again.
                if not torch.equal(memory, saved) and 0 not in memory.stride():
                    memory.copy_(saved)
        for generator, state in self._generators:
            generator.set_state(state)
        for index, accel_state in enumerate(self._accel_generators):
            native.set_generator_state(index, accel_state)


def _is_plain_object(item: object) -> bool:
    """Such as a dataclass or a cache that holds tensors; not a logger, or whatever it leads to."""
    if callable(item) or not isinstance(getattr(item, "__dict__", None), dict):
        return False
    values = [*vars(item).values()]
    values += [each for value in values if type(value) in (list, tuple) for each in value]
    return type(item).__name__ != "module" and any(isinstance(v, torch.Tensor) for v in values)


def _refill(container: Any, contents: list[Any]) -> None:  # noqa: ANN401
    is_dict = isinstance(container, dict)
    now = [*(container.values() if is_dict else container)]
    before = [value for _, value in contents] if is_dict else contents
    if [*map(id, now)] != [*map(id, before)]:
        container.clear()
        (container.update if is_dict or isinstance(container, set) else container.extend)(contents)
