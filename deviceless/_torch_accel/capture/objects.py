"""Python's rules for attributes and calls, applied to proxies."""

import contextvars
import functools
import sys
import types
from collections import OrderedDict, namedtuple
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import torch

from .. import _C as native
from . import known
from .proxies import Proxy, State, operate, settled, state_of
from .tape import map_leaves
from .tensors import Tensors
from .world import World

MISSING = native.MISSING
# By the id of a C function, or of a Python function's code. `stand_ins` fills it.
STAND_INS: dict[int, Callable[..., Any]] = {}
CALL_OF_MODULE = torch.nn.Module._call_impl.__code__
_C_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_C_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)
_TUPLE_FIELD = type(vars(namedtuple("Sample", "field"))["field"])
# Their `__getattribute__` is that of `object`.
_PLAIN_BASES = (
    object,
    str,
    int,
    tuple,
    dict,
    OrderedDict,
    types.ModuleType,
    types.SimpleNamespace,
    functools.partial,
    FunctionType,
    contextvars.ContextVar,
)
# They call no method that a subclass may have replaced.
_DICT_METHODS = [
    "__setitem__",
    "__getitem__",
    "__contains__",
    "__len__",
    "__iter__",
    "keys",
    "values",
    "items",
    "get",
]
_SYMMETRIC = {*known.BINARY, *known.COMPARISONS}
_NAMES = ("__name__", "__qualname__", "__module__")


class Scene(World):
    """A world whose proxies can be used."""

    objects: "Objects"

    def __init__(
        self,
        arguments: tuple[object, ...],
        device: torch.device,
        counters: frozenset[tuple[int, str]],
        has_lazy_ints: bool,
    ) -> None:
        super().__init__(arguments, counters, has_lazy_ints)
        self.objects, self.tensors = Objects(self), Tensors(self, device)


class Objects:
    def __init__(self, world: "Scene") -> None:
        self._world = world
        self._inherited: dict[tuple[int, str, int | None], Any] = {}
        self._getters: dict[int, Callable[[Proxy, str], object]] = {}  # By class.

    def is_tensor(self, value: object) -> bool:
        return self._world.tensors.is_tensor(value)

    def class_register(self, kind: object) -> int:
        """Of a proxy for a class, or of one of the classes that need none."""
        if not issubclass(self._world.type_of(kind), type):
            self._world.refuse("something that is no class is used as one")
        register = state_of(kind).register if type(kind) is Proxy else None
        return self._world.class_of(self._world.real(kind)) if register is None else register

    def class_of(self, value: object) -> int:
        if type(value) is Proxy:
            return state_of(value).kind
        return self._world.class_of(self._world.type_of(value))

    def inherited(self, kind: int, name: str, after: int | None = None) -> Any:
        key = kind, name, after
        if key not in self._inherited:
            others = () if after is None else (after,)
            register = self._world.fetch(native.INHERITED, kind, name, *others)
            self._inherited[key] = self._world.enter(register)
        return self._inherited[key]

    def identify(self, proxy: Proxy) -> Any:
        """The real thing, with a guard on which one it is. It must not refer to the model."""
        register = state_of(proxy).register
        assert register is not None
        self._world.pin(register)
        return self._world.real(proxy)

    def _getter(self, kind: int) -> Callable[[Proxy, str], object]:
        if kind not in self._getters:
            getter = self.inherited(kind, "__getattribute__")
            if self._world.type_of(getter) is not FunctionType:
                getter = MethodType(self.get_in_c, self.identify(getter).__objclass__)
            self._getters[kind] = getter
        return self._getters[kind]

    def is_empty(self, proxy: Proxy, name: str) -> bool:
        """Of an attribute that is a dict. Where it can, it spares the copy."""
        kind = state_of(proxy).kind
        if type(self._getter(kind)) is MethodType and self.inherited(kind, name) is MISSING:
            return self._world.names_of(proxy).is_empty(name)
        return not self.get(proxy, name)

    def get(self, proxy: Proxy, name: str) -> object:
        kind = state_of(proxy).kind
        try:
            return self._world.note_read(name, self._getter(kind)(proxy, name))
        except AttributeError:
            fallback = self.inherited(kind, "__getattr__")
            if fallback is MISSING:
                raise
        return self._world.note_read(name, self.bind(fallback, proxy, kind)(name))

    def get_in_c(self, base: type, proxy: Proxy, name: str) -> object:
        """As `base.__getattribute__`."""
        state = state_of(proxy)
        if base is not type and base not in _PLAIN_BASES:
            self._world.refuse(f"it uses {name} of a {self._world.type_of(proxy).__name__}")
        found = self.inherited(state.kind, name)
        if found is not MISSING and self._takes_writes(found):
            return self.bind(found, proxy, state.kind)
        if base is type:
            own = self.inherited(self.class_register(proxy), name)
            if own is not MISSING:
                return self.bind(own, MISSING, self.class_register(proxy))
        elif (own := self._world.names_of(proxy).get(name)) is not MISSING:
            return own
        if found is not MISSING:
            return self.bind(found, proxy, state.kind)
        is_module = base is types.ModuleType
        if is_module and self._world.names_of(proxy).get("__getattr__") is not MISSING:
            return self._world.names_of(proxy).get("__getattr__")(name)
        raise AttributeError(
            f"{self._world.type_of(proxy).__name__!r} object has no attribute {name!r}"
        )

    def set_in_c(self, proxy: Proxy, name: str, value: object) -> None:
        """As `object.__setattr__`."""
        world = self._world
        state, kind = state_of(proxy), world.type_of(proxy)
        found = self.inherited(state.kind, name)
        if world.type_of(found) is property:
            return world.member(world.register_of(found), "fset")(proxy, value)  # type: ignore[no-any-return]
        names = world.names_of(proxy)
        is_plain = kind.__dictoffset__ != 0 and not issubclass(kind, (type, *known.TENSOR_TYPES))
        has_no_dict = names.register is not None and world.reals[names.register] is MISSING
        if self._takes_writes(found) or not is_plain or has_no_dict:
            world.refuse(f"it sets {name} of a {kind.__name__}")
        names.written[name] = value

    def _takes_writes(self, found: object) -> bool:
        if type(found) is not Proxy or self._world.type_of(found) is FunctionType:
            return False
        kind = state_of(found).kind
        return any(self.inherited(kind, name) is not MISSING for name in ("__set__", "__delete__"))

    def bind(self, found: Any, owner: Any, kind: int) -> Any:
        """A class's attribute as `owner` sees it, or with MISSING as the class does."""
        if type(found) is not Proxy:
            return found
        world, sort = self._world, self._world.type_of(found)
        if sort is FunctionType or sort in _C_METHODS:
            return found if owner is MISSING else MethodType(found, owner)
        if sort in (staticmethod, classmethod):
            function = world.member(world.register_of(found), "__func__")
            return function if sort is staticmethod else MethodType(function, world.enter(kind))
        getter = self.inherited(state_of(found).kind, "__get__")
        if getter is MISSING:
            return found
        if world.type_of(getter) is FunctionType:
            return getter(found, None if owner is MISSING else owner, world.enter(kind))
        if owner is MISSING:
            world.refuse(f"it reads a {sort.__name__} from its class")
        if sort is property:
            return world.member(world.register_of(found), "fget")(owner)
        if sort is _TUPLE_FIELD:
            return world.items_of(owner)[self.identify(found).__reduce__()[1][0]]
        if sort not in _C_FIELDS:
            world.refuse(f"it uses a {sort.__name__}")
        return self._field(world.real(found), found, owner)

    def _field(self, field: Any, found: Proxy, owner: Proxy) -> object:
        world, name = self._world, field.__name__
        if name == "__class__":
            return world.enter(state_of(owner).kind)
        if world.tensors.is_tensor(owner):
            return world.tensors.property_of(owner, self.identify(found).__name__)
        if name == "__dict__" and not issubclass(world.type_of(owner), type):
            return world.names_of(owner).view()
        is_slot = type(field) is types.MemberDescriptorType and not name.startswith("__")
        if not is_slot and name not in _NAMES:
            world.refuse(f"it uses {name} of a {world.type_of(owner).__name__}")
        try:
            return world.ask(
                type(field).__get__, world.register_of(found), world.register_of(owner)
            )
        except AttributeError:
            world.refuse(f"it reads {name}, which has no value")

    def special(self, proxy: Any, name: str, *args: object) -> object:
        kind = state_of(proxy).kind
        method = self.inherited(kind, name)
        if len(args) == 1 and type(args[0]) is Proxy and name[2:-2] in _SYMMETRIC:
            own, other = self._world.type_of(proxy), self._world.type_of(args[0])
            if own in other.__mro__[1:] and other not in known.TENSOR_TYPES:
                self._world.refuse("a subclass would get the first turn at an operator")
        if method is not MISSING:
            result = self.bind(method, proxy, kind)(*args)
            # Python takes nothing but a real int from these.
            return settled(result) if name in ("__hash__", "__int__", "__index__") else result
        if name == "__bool__":
            return self.inherited(kind, "__len__") is MISSING or len(proxy) > 0
        if name == "__reversed__":
            return (proxy[index] for index in reversed(range(len(proxy))))
        if name[2:-2] not in known.ARITHMETIC:
            self._world.refuse(f"it needs {name} of a {self._world.type_of(proxy).__name__}")
        return NotImplemented

    def call(self, proxy: Proxy, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
        state = state_of(proxy)
        if state.body is None or self._world.type_of(proxy) is not FunctionType:
            return self._call_first(proxy, state, args, kwargs)
        return state.body(*args, **kwargs)

    def _call_first(
        self, proxy: Proxy, state: State, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> object:
        world = self._world
        real, kind = world.real(proxy), world.type_of(proxy)
        if kind is FunctionType:
            state.body = self._body_of(world.register_of(proxy))
            return state.body(*args, **kwargs)
        if id(real) in STAND_INS:
            return STAND_INS[id(self.identify(proxy))](world, *args, **kwargs)
        is_ufunc = known.is_of_numpy(kind, "ufunc")
        if is_ufunc or id(real) in known.QUESTIONS:
            args = map_leaves(settled, args)
        if id(real) in known.QUESTIONS and not kwargs and known.is_constant(args):
            return world.ask(self.identify(proxy), *map(world.constant, args))
        if name := known.pytorch_name(real):
            return world.tensors.call(self.identify(proxy), name, args, kwargs)
        if kind in _C_METHODS and real.__objclass__ in _PLAIN_BASES:
            return self._call_on_base(proxy, *args, **kwargs)
        if real is set.__len__:
            return world.ask(self.identify(proxy), world.register_of(args[0]))
        if real is set.__contains__ or real is frozenset.__contains__:
            return world.ask(self.identify(proxy), world.register_of(args[0]), self._key(args[1]))
        if is_ufunc and not kwargs and known.is_constant(args):
            with sys.modules["numpy"].errstate(all="raise"):  # A warning would be lost.
                return self.identify(proxy)(*args)
        if kind in (*_C_METHODS, types.BuiltinFunctionType):
            world.refuse(f"it calls {real.__qualname__}, which is not known to be pure")
        method = self.bind(self.inherited(state.kind, "__call__"), proxy, state.kind)
        world.modules.append(state.register or 0)
        try:
            return method(*args, **kwargs)
        finally:
            world.modules.pop()

    def _key(self, value: object) -> int:
        """The register of a constant or a class, for looking it up in a real set."""
        value = map_leaves(settled, value)
        if known.is_constant(value):
            return self._world.constant(value)
        register, metaclass = self.class_register(value), self.class_of(value)
        for name in ("__hash__", "__eq__"):
            method = self.inherited(metaclass, name)
            if self._world.real(method) is not getattr(object, name):
                self._world.refuse(f"a class has its own {name}")
            self.identify(method)
        return register

    def _plain(self, value: Any) -> object:
        """The str, int or tuple of a subclass, such as an enum."""
        if type(value) is Proxy and issubclass(self._world.type_of(value), tuple):
            return self._world.items_of(value)
        for base, convert in ((str, str.__str__), (int, int.__int__)):
            if type(value) is Proxy and issubclass(self._world.type_of(value), base):
                return self._world.ask(convert, self._world.register_of(value))
        return settled(value)

    def _call_on_base(self, method: Proxy, owner: Proxy, /, *args: Any, **kwargs: Any) -> object:
        """A method that a class has from a built-in one."""
        real, body = self.identify(method), state_of(owner).body
        if real.__name__ == "__getattribute__":
            return self.get_in_c(real.__objclass__, owner, *args)
        if real.__name__ == "__setattr__":
            self.set_in_c(owner, *args)
            return None
        if real.__objclass__ in (str, int, tuple):
            plain = [*map(self._plain, (owner, *args))]
            result = real(*plain, **kwargs)
            return operate(real.__name__, *plain) if result is NotImplemented else result
        has_default = self.inherited(state_of(owner).kind, "__missing__") is not MISSING
        is_empty_start = real.__name__ == "__init__" and not args and not kwargs
        if (
            not isinstance(body, dict)
            or has_default
            or not (real.__name__ in _DICT_METHODS or is_empty_start)
        ):
            self._world.refuse(
                f"it uses {real.__name__} of a {self._world.type_of(owner).__name__}"
            )
        return real(body, *args, **kwargs)

    def _body_of(self, register: int) -> Callable[..., object]:
        world = self._world
        code = world.reals[register].__code__
        if id(code) not in STAND_INS:
            return world.copy_function(register)
        world.script.check(native.EQUALS, world.fetch(native.CODE, register), code)
        if code is CALL_OF_MODULE:
            return functools.partial(STAND_INS[id(code)], world, world.copy_function(register))
        return MethodType(STAND_INS[id(code)], world)
