"""Runs a rehearsal's tensor ops on placeholders, and writes them on a tape."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch._C import TensorBase

from .. import _C as native
from . import known
from .proxies import Proxy, Shape, State, settled, state_of
from .tape import Placeholders, Slot, Step, map_leaves
from .world import World

# Longer loops gain little from one plan, which would take long to make.
MOST_STEPS = 8192
GRADIENTS_ARE_NEEDED = "gradients are needed; call it under torch.no_grad()"
_VALUE_QUERIES = ("item", "__bool__", "__int__", "__float__", "__index__")
_RESHAPING_IN_PLACE = ("squeeze_", "unsqueeze_", "transpose_", "t_")


def _nested(value: Any) -> object:
    return tuple(map(_nested, value)) if type(value) in (list, tuple) else value


class Tensors:
    def __init__(self, world: World, device: torch.device) -> None:
        self._world = world
        self.stage = native.Stage(device)
        self.steps: list[Step] = []
        self.inputs: list[int] = []  # Their registers.
        self.paths: dict[int, str] = {}  # Of the modules, by their ids.
        self.grad_is_enabled = torch.is_grad_enabled()
        self._placeholders = Placeholders()
        self._proxies: dict[int, Proxy] = {}  # By slot.

    def is_tensor(self, value: object) -> bool:
        return type(value) is Proxy and self._world.type_of(value) in known.TENSOR_TYPES

    def slot_of(self, tensor: Proxy) -> Slot:
        state = state_of(tensor)
        if state.slot is None:
            assert state.register is not None
            real = self._world.reals[state.register]
            if real.requires_grad and torch.is_grad_enabled():
                self._world.refuse(GRADIENTS_ARE_NEEDED)
            placeholder = self._or_refuse(self.stage.placeholder_for, real)
            state.slot = self._placeholders.add_input(placeholder).index
            self._proxies[state.slot] = tensor
            self.inputs.append(state.register)
        return Slot(state.slot)

    def _or_refuse(self, function: Callable[..., Any], *args: object) -> Any:
        try:
            return function(*args)
        except Exception as error:
            reason = str(error).partition("\n")[0]
        self._world.refuse(reason)

    def _to_tape(self, value: Any) -> object:
        if self.is_tensor(value):
            return self.slot_of(value)
        world, value = self._world, settled(value)
        if type(value) is Proxy and issubclass(world.type_of(value), tuple):
            return map_leaves(self._to_tape, world.items_of(value))
        if type(value) is not Slot and not known.is_constant(value):
            self._world.refuse(f"it passes a {world.type_of(value).__name__} to PyTorch")
        if type(value) in (str, torch.device) and str(value) == "meta":
            self._world.refuse("it uses the meta device")
        return value

    def _from_tape(self, value: object) -> object:
        if type(value) is not Slot:
            return value
        if value.index not in self._proxies:
            state = State(self._world.objects, None, self._world.class_of(torch.Tensor))
            state.slot = value.index
            self._proxies[value.index] = Proxy(state)
        return self._proxies[value.index]

    def run(self, function: Callable[..., object], /, *args: object, **kwargs: object) -> Any:
        """One step of the tape."""
        world, placeholders = self._world, self._placeholders
        if len(self.steps) == MOST_STEPS:
            world.refuse(f"it calls PyTorch over {MOST_STEPS} times")
        args, kwargs = map_leaves(self._to_tape, (args, kwargs))
        result = self._or_refuse(self.stage.call, function, *placeholders.fill((args, kwargs)))
        answer = placeholders.number(result)
        callers = (self.paths.get(id(world.reals[i])) for i in reversed(world.modules))
        module = next((path for path in callers if path is not None), "")
        self.steps.append(Step(function, args, kwargs, answer, module))
        return map_leaves(self._from_tape, answer)

    def call(
        self, function: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> object:
        """Of one of PyTorch's C functions."""
        if name == "size" and len(args) == 1 and not kwargs:
            return self.property_of(args[0], "shape")
        if name in known.TENSOR_QUERIES:
            return self.run(function, *args, **kwargs)
        if name in _VALUE_QUERIES:
            return self._value_of(function, *args)
        if name in ("to", "cpu"):
            return self.to(*args, **kwargs) if name == "to" else self.to(args[0], "cpu", **kwargs)
        if name == "type" and len(args) == 2 and type(args[1]) is torch.dtype and not kwargs:
            return self.to(*args)
        if kwargs.get("requires_grad"):
            self._world.refuse(GRADIENTS_ARE_NEEDED)
        if name in _RESHAPING_IN_PLACE:
            return self._reshape_in_place(getattr(TensorBase, name[:-1]), *args, **kwargs)
        if name in ("__getitem__", "__setitem__"):
            return self._index(function, *args)
        if not known.is_op(name):
            self._world.refuse(f"it calls {name}, which is not known to be pure")
        result = self.run(function, *args, **kwargs)
        if result is not NotImplemented:
            map_leaves(
                lambda x: self.is_tensor(x) or self._world.refuse(f"{name} gives no tensor"), result
            )
        return result

    def property_of(self, tensor: Proxy, name: str) -> object:
        if name == "shape":
            slot = self.slot_of(tensor)
            return Shape(lambda function, *args: self.run(function, slot, *args))
        if name in known.TENSOR_PROPERTIES:
            return self.run(operator.attrgetter(name), tensor)
        if name in ("device", "is_cpu", "is_meta"):
            device = self.run(native.traced_device, tensor)
            return device if name == "device" else name == f"is_{device.type}"
        register = state_of(tensor).register
        if name == "requires_grad" and register is not None:
            return self._world.member(register, name)
        if name != "data":
            self._world.refuse(f"it uses a tensor's {name}")
        return self.run(TensorBase.detach, tensor)

    def constant(self, data: object, **options: Any) -> object:
        world = self._world
        data = map_leaves(settled, data)
        if not known.is_constant(_nested(data)) or not options.keys() <= {"dtype", "device"}:
            world.refuse("it makes a tensor of something else than numbers")
        world.ask(torch.get_default_dtype)
        with torch.inference_mode(False):
            made = self._or_refuse(functools.partial(torch.tensor, data, **options))
        return self.run(TensorBase.clone, world.enter(world.constant(made)))

    def _value_of(self, function: Callable[..., object], tensor: Proxy) -> object:
        """A guard can read it if the module holds the tensor, as it does a setting in a buffer."""
        register = state_of(tensor).register
        is_held = register is not None and register >= self._world.argument_count
        if not is_held or self.run(native.written_inputs, [tensor], []):
            self._world.refuse("it needs a tensor's values in Python")
        return self._world.ask(function, register)  # type: ignore[arg-type]

    def to(self, tensor: Proxy, *args: Any, copy: bool = False, **kwargs: Any) -> object:
        """Placeholders are all on the meta device, so PyTorch is only asked for the type."""
        if args and self.is_tensor(args[0]):
            args = (args[0].device, args[0].dtype, *args[1:])
        device, dtype, _, layout = self._or_refuse(
            functools.partial(torch._C._nn._parse_to, *args, **kwargs)
        )
        own = self.run(native.traced_device, tensor)
        if device is not None and (device.type, device.index or 0) != (own.type, own.index or 0):
            self._world.refuse("it moves a tensor to another device")
        options = {} if layout is None else {"memory_format": layout}
        dtype = dtype or self.property_of(tensor, "dtype")
        return self.run(TensorBase.to, tensor, dtype, copy=copy, **options)

    def _reshape_in_place(
        self, view: Callable[..., object], tensor: Proxy, *args: object, **kwargs: object
    ) -> Proxy:
        state = state_of(tensor)
        if state.register is not None:
            self._world.refuse("it changes the shape of a tensor from outside")
        del self._proxies[self.slot_of(tensor).index]
        state.slot = self.slot_of(self.run(view, tensor, *args, **kwargs)).index
        self._proxies[state.slot] = tensor
        return tensor

    def _index(
        self, function: Callable[..., object], tensor: Proxy, key: object, *value: object
    ) -> object:
        """PyTorch would make tensors of lists and numbers here, and write into them directly."""

        def plain(part: Any) -> object:
            part = settled(part)
            if type(part) is list and part and all(type(each) is int for each in part):
                return self.constant(part)
            if type(part) not in (int, slice, type(None), type(...)) and not self.is_tensor(part):
                self._world.refuse(f"it indexes with a {self._world.type_of(part).__name__}")
            return part

        parts = tuple(map(plain, key if type(key) is tuple else (key,)))
        if not value or self.is_tensor(value[0]):
            return self.run(function, tensor, parts if type(key) is tuple else parts[0], *value)
        if any(map(self.is_tensor, parts)):
            number = self.constant(*value, dtype=tensor.dtype, device=tensor.device)
            return self.run(function, tensor, parts, number)
        self.run(TensorBase.fill_, self.run(TensorBase.__getitem__, tensor, parts), *value)
        return None
