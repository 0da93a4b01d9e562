"""What a rehearsal runs in place of functions that would see through its proxies.

Each takes the Scene before the arguments of its original.
"""

import abc
import contextvars
import functools
import inspect
import os
import sys
import types
import typing
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from .. import _C as native
from . import known
from .lazy_numbers import Address
from .objects import STAND_INS, Scene
from .proxies import Lazy, Proxy, State, settled, state_of
from .tape import map_leaves

MISSING = native.MISSING
_ORIGINALS: list[object] = []  # So that their ids stay theirs.

Function = typing.TypeVar("Function", bound=Callable[..., Any])


def _is_stock(function: Any) -> bool:
    """False for a patch that was made before this import."""
    if not isinstance(function, types.FunctionType):
        return True
    name, file = function.__module__, function.__code__.co_filename
    files = getattr(sys.modules.get(name), "__file__", None), f"<frozen {name}>"
    return file in files and (name.startswith("torch.") or name in ("inspect", "os"))


def stands_in_for(*originals: object) -> Callable[[Function], Function]:
    def register(stand_in: Function) -> Function:
        for original in filter(_is_stock, originals):
            _ORIGINALS.append(getattr(original, "__code__", original))
            STAND_INS[id(_ORIGINALS[-1])] = stand_in
        return stand_in

    return register


def _answer(value: object, *originals: object) -> None:
    stands_in_for(*originals)(lambda *_: value)


# A module is not captured while any of these would say otherwise.
_answer(None, torch._C._get_tracing_state)
_answer(False, torch._C._is_tracing, torch._C._is_torch_function_mode_enabled)
_answer(NotImplemented, *(vars(object)[f"__{name}__"] for name in ("lt", "le", "gt", "ge")))
_answer(None, object.__init__)
stands_in_for(object.__eq__)(lambda _, a, b: a is b or NotImplemented)
stands_in_for(object.__hash__)(lambda _, a: id(a))
stands_in_for(torch.is_grad_enabled)(lambda world: world.tensors.grad_is_enabled)
stands_in_for(weakref.ref.__call__)(
    lambda world, reference: world.ask(weakref.ref.__call__, state_of(reference).register)
)
stands_in_for(callable)(
    lambda world, x: (
        world.objects.inherited(world.objects.class_of(x), "__call__") is not MISSING
        if type(x) is Proxy
        else callable(x)
    )
)


@stands_in_for(object.__str__)
def _text(world: Scene, value: Proxy) -> object:
    return repr(value)


stands_in_for(vars(type)["__repr__"])(
    lambda world, kind: world.ask(vars(type)["__repr__"], world.objects.class_register(kind))
)


@stands_in_for(id)
def _id(world: Scene, value: object) -> object:
    if type(value) is not Proxy or state_of(value).register is None:
        world.refuse("it takes the id of something that is not from outside")
    world.addresses.append(Address(world, world.apply(id, world.register_of(value))))
    return world.addresses[-1]


@stands_in_for(functools.partial.__call__)
def _call_partial(world: Scene, partial: Proxy, /, *args: object, **kwargs: object) -> object:
    parts = (
        world.member(world.register_of(partial), name) for name in ("func", "args", "keywords")
    )
    function, first, keywords = parts
    return function(*first, *args, **(keywords | kwargs))


@stands_in_for(hash)
def _hash(world: Scene, value: object) -> int:
    value = map_leaves(settled, value)
    if not known.is_constant(value):
        world.refuse("it takes the hash of an object")
    return hash(value)


class _Token(Lazy):
    kind = contextvars.Token

    def __init__(self, world: Scene) -> None:
        self._world = world

    def settle(self) -> typing.NoReturn:
        self._world.refuse("it looks into the token of a context variable")


@stands_in_for(contextvars.ContextVar.set)
def _set_of_context(world: Scene, variable: Proxy, value: object) -> _Token:
    world.contexts.append((variable, value, token := _Token(world)))
    return token


@stands_in_for(contextvars.ContextVar.reset)
def _reset_of_context(world: Scene, variable: Proxy, token: object) -> None:
    own = [index for index, entry in enumerate(world.contexts) if entry[0] is variable]
    if not own or world.contexts[own[-1]][2] is not token:
        world.refuse("it resets a context variable out of turn")
    del world.contexts[own[-1]]


@stands_in_for(contextvars.ContextVar.get)
def _get_of_context(world: Scene, variable: Proxy, *default: object) -> object:
    for each, value, _ in reversed(world.contexts):
        if each is variable:
            return value
    sources = world.register_of(variable), *(world.constant(MISSING) for _ in default)
    try:
        value = world.ask(contextvars.ContextVar.get, *sources)
    except LookupError:
        world.refuse("it reads a context variable that has no value")
    return default[0] if value is MISSING else value


@stands_in_for(vars(os._Environ)["__getitem__"])
def _get_of_environment(world: Scene, environment: Any, name: object) -> object:
    """The original would make a guard of every variable."""
    own = world.names_of(environment)
    if own.register is None or own.written:
        world.refuse("it changes the environment")
    table = world.fetch(native.KEY, own.register, "_data")
    world.script.check(native.HAS_CLASS, table, dict)
    value = world.namespace(table).get(environment.encodekey(name))
    if value is MISSING:
        raise KeyError(name)
    return environment.decodevalue(value)


class _Signature(Lazy):
    """It has only the names of the parameters, which follow from the function's code."""

    kind = inspect.Signature

    def __init__(self, world: Scene, names: tuple[str, ...]) -> None:
        self._world, self.parameters = world, _Parameters(world, names)

    def settle(self) -> typing.NoReturn:
        self._world.refuse("it uses more of a signature than its names")


class _Parameters(Lazy):
    kind = types.MappingProxyType

    def __init__(self, world: Scene, names: tuple[str, ...]) -> None:
        self._world, self._names = world, OrderedDict.fromkeys(names)

    def settle(self) -> typing.NoReturn:
        self._world.refuse("it uses more of a signature than its names")

    def keys(self) -> object:
        return self._names.keys()

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self._names


_SIGNATURE = inspect.signature
_OWN_SIGNATURES = ("__signature__", "__text_signature__", "_partialmethod", "__partialmethod__")


@stands_in_for(inspect.signature)
def _signature(world: Scene, given: Any, **options: object) -> _Signature:
    is_bound = type(given) is types.MethodType
    wrapped, chain = given.__func__ if is_bound else given, list[Any]()
    while wrapped is not MISSING:
        is_plain = type(wrapped) is Proxy and world.type_of(wrapped) is types.FunctionType
        if options or not is_plain or any(wrapped is each for each in chain):
            world.refuse("it takes the signature of something else than a plain function")
        chain.append(wrapped)
        names = world.names_of(wrapped)
        if names.written or any(names.get(name) is not MISSING for name in _OWN_SIGNATURES):
            world.refuse("it takes the signature of a function that has one of its own")
        wrapped = names.get("__wrapped__")
    real = world.real(chain[-1])
    code = world.fetch(native.CODE, world.register_of(chain[-1]))
    world.script.check(native.EQUALS, code, real.__code__)
    signature = _SIGNATURE(types.MethodType(real, object()) if is_bound else real)
    return _Signature(world, tuple(signature.parameters))


@stands_in_for(object.__ne__)
def _differs(world: Scene, a: Proxy, b: object) -> object:
    is_equal = world.objects.special(a, "__eq__", b)
    return is_equal if is_equal is NotImplemented else not is_equal


@stands_in_for(torch._C._set_grad_enabled)
def _set_grad_enabled(world: Scene, mode: bool) -> None:
    if mode and not torch.is_grad_enabled():
        world.refuse("it turns gradients on")
    world.tensors.grad_is_enabled = mode


@stands_in_for(torch._C._has_torch_function_unary, torch._C._has_torch_function_variadic)
def _has_torch_function(world: Scene, *values: object) -> bool:
    others = (each for each in values if type(each) is Proxy and not world.tensors.is_tensor(each))
    if any(hasattr(each, "__torch_function__") for each in others):
        world.refuse("an operand has a __torch_function__")
    return False


stands_in_for(torch._C._has_torch_function)(lambda world, all: _has_torch_function(world, *all))


@stands_in_for(torch.finfo, torch.iinfo)
def _limits(world: Scene, dtype: torch.dtype) -> object:
    return (torch.finfo if dtype.is_floating_point or dtype.is_complex else torch.iinfo)(dtype)


@stands_in_for(type)
def _type(world: Scene, value: object) -> object:
    return world.enter(world.objects.class_of(value))


def _alternatives(classes: Any) -> tuple[object, ...]:
    """Of a union or a tuple."""
    return tuple(classes.__args__ if type(classes) is types.UnionType else classes)


@stands_in_for(issubclass)
def _issubclass(world: Scene, kind: object, base: object) -> bool:
    if type(base) in (tuple, types.UnionType):
        return any(_issubclass(world, kind, each) for each in _alternatives(base))
    objects = world.objects
    check = objects.inherited(objects.class_of(base), "__subclasscheck__")
    if world.real(check) not in (vars(type)["__subclasscheck__"], abc.ABCMeta.__subclasscheck__):
        world.refuse("a class has its own test for subclasses")
    objects.identify(check)
    return bool(world.ask(issubclass, objects.class_register(kind), objects.class_register(base)))


@stands_in_for(isinstance)
def _isinstance(world: Scene, value: object, base: object) -> bool:
    if type(base) in (tuple, types.UnionType):
        return any(_isinstance(world, value, each) for each in _alternatives(base))
    if type(base) is not Proxy:
        return _is_instance_by_class(world, base, value)
    return bool(world.objects.special(base, "__instancecheck__", value))


@stands_in_for(vars(type)["__instancecheck__"], abc.ABCMeta.__instancecheck__.__code__)
def _is_instance_by_class(world: Scene, base: object, value: object) -> bool:
    kind = _type(world, value)
    if type(value) is Proxy and value.__class__ is not kind:
        world.refuse("an object claims another class")
    return _issubclass(world, kind, base)


class _Super:
    __slots__ = ("parts",)

    def __init__(self, world: Scene, after: object, owner: Proxy) -> None:
        object.__setattr__(self, "parts", (world, after, owner))

    def __getattribute__(self, name: str) -> object:
        world, after, owner = object.__getattribute__(self, "parts")
        objects = world.objects
        real = world.real(owner)
        is_class = issubclass(type(real), type) and issubclass(real, world.real(after))
        kind = objects.class_register(owner) if is_class else objects.class_of(owner)
        found = objects.inherited(kind, name, objects.class_register(after))
        if found is MISSING:
            raise AttributeError(f"'super' object has no attribute {name!r}")
        return objects.bind(found, MISSING if is_class else owner, kind)


@stands_in_for(super)
def _super(world: Scene, *args: Any) -> _Super:
    if not args:
        frame = world.innermost_frame()
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return _Super(world, *args)


@stands_in_for(vars(type)["__call__"])
def _construct(world: Scene, kind: Any, /, *args: object, **kwargs: object) -> object:
    real = world.real(kind)
    if issubclass(real, BaseException):
        world.refuse(f"it raises {real.__name__}")
    made = kind.__new__(kind, *args, **kwargs)
    if _is_instance_by_class(world, kind, made):
        register = world.objects.class_of(made)
        initialize = world.objects.inherited(register, "__init__")
        world.objects.bind(initialize, made, register)(*args, **kwargs)
    return made


@stands_in_for(object.__new__)
def _new_object(world: Scene, kind: object, /, *args: object, **kwargs: object) -> Proxy:
    register = world.objects.class_register(kind)
    if world.objects.inherited(register, "__del__") is not MISSING:
        world.refuse("it makes an object that has a __del__")
    world.objects.inherited(register, "__abstractmethods__")
    if type(world.real(kind)) is abc.ABCMeta and world.real(kind).__abstractmethods__:
        world.refuse("it makes an object of an abstract class")
    return Proxy(State(world.objects, None, register))


@stands_in_for(tuple.__new__)
def _new_tuple(world: Scene, kind: object, items: Any = ()) -> Proxy:
    made = _new_object(world, kind)
    state_of(made).body = tuple(items)
    return made


@stands_in_for(dict.__new__, OrderedDict.__new__)
def _new_dict(world: Scene, kind: object, /, *args: object, **kwargs: object) -> Proxy:
    made = _new_object(world, kind)
    state_of(made).body = OrderedDict() if issubclass(world.real(kind), OrderedDict) else {}
    return made


# The rest are in Python. They come so often that they would take most of a rehearsal's time.
HOOKS = ("_backward_hooks", "_backward_pre_hooks", "_forward_hooks", "_forward_pre_hooks")


@stands_in_for(nn.Module._call_impl)
def _call_of_module(
    world: Scene, copy: types.FunctionType, module: Any, /, *args: object, **kwargs: object
) -> object:
    if any(
        copy.__globals__[f"_global{name}"] or not world.objects.is_empty(module, name)
        for name in HOOKS
    ):
        return copy(module, *args, **kwargs)
    return module.forward(*args, **kwargs)


_TABLES = ("_parameters", "_buffers", "_modules")


@stands_in_for(nn.Module.__getattr__)
def _get_of_module(world: Scene, module: Proxy, name: str) -> object:
    names = world.names_of(module)
    for table in _TABLES:
        if (
            not names.is_empty(table)
            and names.get(table) is not MISSING
            and name in names.get(table)
        ):
            return names.get(table)[name]
    kind = world.type_of(module).__name__
    raise AttributeError(f"{kind!r} object has no attribute {name!r}")


_REGISTER_BUFFER = nn.Module.register_buffer
_BUFFER_HOOKS = nn.modules.module._global_buffer_registration_hooks


@stands_in_for(nn.Module.__setattr__)
def _set_of_module(world: Scene, module: Any, name: str, value: object) -> None:
    objects = world.objects
    parameters, buffers, modules = map(world.names_of(module).get, _TABLES)
    if MISSING is parameters or MISSING is buffers or MISSING is modules:
        world.refuse("it makes a module")
    is_tensor = world.tensors.is_tensor(value)
    is_marked = is_tensor and (hasattr(value, "_is_param") or hasattr(value, "_is_buffer"))
    is_part = issubclass(world.type_of(value), (nn.Parameter, nn.Module))
    if is_marked or is_part or name in parameters or name in modules:
        world.refuse(f"it replaces the parameter or submodule {name}")
    if name not in buffers:
        base = world.enter(world.class_of(nn.Module))
        _Super(world, base, module).__setattr__(name, value)
        return
    register: Any = getattr(module.register_buffer, "__func__", None)
    is_plain = world.real(register) is _REGISTER_BUFFER and _is_stock(_REGISTER_BUFFER)
    if not is_plain or world.enter(world.constant(_BUFFER_HOOKS)):
        world.refuse("setting a buffer runs a hook")
    if not is_tensor and value is not None:
        world.refuse(f"it sets the buffer {name} to something else than a tensor")
    objects.identify(register)
    buffers[name] = value


stands_in_for(torch.tensor)(
    lambda world, *args, **options: world.tensors.constant(*args, **options)
)


@stands_in_for(torch.as_tensor)
def _as_tensor(world: Scene, data: Any, dtype: object = None, device: object = None) -> object:
    if world.tensors.is_tensor(data):
        return world.tensors.to(data, dtype=dtype, device=device)
    return world.tensors.constant(data, dtype=dtype, device=device)


@stands_in_for(torch._C.TensorBase.new_tensor)
def _new_tensor(world: Scene, like: Any, data: object, dtype: object = None) -> object:
    return world.tensors.constant(data, dtype=dtype or like.dtype, device=like.device)
