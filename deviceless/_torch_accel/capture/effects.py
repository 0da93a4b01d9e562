"""Turns what a rehearsal has returned and written into the part of a script after the plan."""

import operator
from collections import OrderedDict
from typing import Any

import torch

from .. import _C as native
from . import known
from .lazy_numbers import Address, Counter, Shape, Size, Total
from .objects import Scene
from .proxies import Proxy, settled, state_of
from .world import contents_of


def _refill(container: Any, items: tuple[Any, ...]) -> None:
    container.clear()
    (container.update if isinstance(container, dict) else container.extend)(items)


class Effects:
    def __init__(self, world: Scene) -> None:
        self._world = world
        self.results: list[int] = []  # The slots that the plan must give.
        self.has_writes = False
        self._made: dict[int, tuple[int, object]] = {}  # By id, with the value so that this stays.
        world.is_guarding = False
        world.script.end_guards()

    def register_of(self, value: Any) -> int:
        """Where the script will have the real counterpart of a value of the rehearsal."""
        if type(value) is Counter or type(value) is Address:
            return value.register
        if type(value) is Proxy and (register := state_of(value).register) is not None:
            return register
        if id(value) in self._world.origins:
            return self._world.origins[id(value)]
        if id(value) not in self._made:
            self._made[id(value)] = self._make(value), value
        return self._made[id(value)][0]

    def _make(self, value: Any) -> int:
        world = self._world
        if type(value) is Size:
            return self._result(value.slot())
        if type(value) is Total:
            return world.apply(value.function, *map(self.register_of, value.sides))
        if type(value) is Shape:
            return world.apply(torch.Size, self._pack(value.sizes))
        value = settled(value)
        kind = type(value)
        if known.is_constant(value):
            return world.constant(value)
        if world.tensors.is_tensor(value):
            return self._result(world.tensors.slot_of(value))
        if kind is Proxy:
            return self._make_object(value)
        if kind is tuple:
            return self._pack(value)
        if kind is slice:
            return world.apply(slice, *map(self.register_of, (value.start, value.stop, value.step)))
        if kind is list or kind.__module__ == "torch.return_types":
            return world.apply(kind, self._pack(value))
        if kind not in (dict, OrderedDict):
            world.refuse(f"it returns or keeps a {kind.__name__}")
        return world.apply(kind, self._pack(value.items()))

    def _pack(self, items: Any) -> int:
        return self._world.apply(None, *map(self.register_of, items))

    def _result(self, slot: int) -> int:
        self.results.append(slot)
        return self._world.fetch(native.RESULT, 0, None, len(self.results) - 1)

    def _make_object(self, proxy: Proxy) -> int:
        world, state = self._world, state_of(proxy)
        base: Any = object if state.body is None else type(state.body)
        items = [self._pack(state.body)] if base is tuple else []
        made = world.apply(base.__new__, state.kind, *items)
        self._made[id(proxy)] = made, proxy
        for key, value in state.body.items() if issubclass(base, dict) else ():
            world.apply(base.__setitem__, made, self.register_of(key), self.register_of(value))
        for name, value in world.names_of(proxy).written.items():
            world.apply(object.__setattr__, made, world.constant(name), self.register_of(value))
        return made

    def _store(self, container: int, key: object, value: object) -> None:
        world, self.has_writes = self._world, True
        world.apply(operator.setitem, container, world.constant(key), self.register_of(value))

    def write_objects(self) -> None:
        for names in self._world.namespaces:
            for name, value in names.written.items():
                assert names.register is not None
                self._store(names.register, name, value)
        for register, copy, before in self._world.copies:
            self._write_container(register, copy, before)

    def _write_container(self, register: int, copy: Any, before: list[Any]) -> None:
        now = contents_of(copy)
        if len(now) != len(before):
            # The guard on its length would fail in the very next call.
            self._world.refuse(f"it changes the length of a {type(copy).__name__} from outside")
        changed = [index for index, item in enumerate(now) if item is not before[index]]
        if not changed:
            return
        is_dict = isinstance(copy, dict)
        if type(copy) is list or (is_dict and changed[0] >= len(copy)):
            for index in changed:
                self._store(register, now[index - len(copy)] if is_dict else index, now[index])
        else:
            self.has_writes = True
            self._world.apply(_refill, register, self._pack(copy.items() if is_dict else copy))

    def write_tensors(self) -> list[int]:
        """Return the indices of the inputs that the ops write. This comes after all the rest."""
        tensors = self._world.tensors
        written = tensors.written_inputs(self.results)
        for index in written:
            result = self._result(tensors.tape.inputs[index])
            self._world.apply(torch._C.TensorBase.copy_, tensors.inputs[index], result)
        return written
