"""The wall around a rehearsal. Whatever comes in is guarded, and is copied or gets a proxy."""

import functools
import importlib.util
import operator
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from types import CellType, FrameType, FunctionType, MethodType
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from .. import _C as native
from . import known
from .lazy_numbers import Address, Counter, Number
from .proxies import Director, Lazy, Proxy, State, state_of
from .refusal import Refusal, located

MISSING = native.MISSING
# Each item is checked on each call.
MOST_ITEMS = 1024
_LOWEST_ADDRESS = 1 << 22  # Where Linux loads a program.
_COPIED = (list, dict, OrderedDict, deque)
# The last value of each int attribute of modules, by the names of the class and the attribute. None
# once it has differed between rehearsals. It decides only how far a capture can be shared.
_LAST_INTS: dict[tuple[str, str], int | None] = {}
_NUMBERED: set[str] = set()  # The classes whose rehearsals have met such a number.


class Namespace:
    """The `__dict__` of an object or a Python module, which is read name by name."""

    def __init__(self, world: "World", register: int | None) -> None:
        self.world, self.register = world, register
        self.module_class = ""  # Its name, if this is the dict of an nn.Module.
        self._read: dict[str, Any] = {}
        self._empty: dict[str, int] = {}
        self.written: dict[str, Any] = {}

    def get(self, name: str) -> Any:
        if name in self.written or self.register is None:
            return self.written.get(name, MISSING)
        if name not in self._read:
            world = self.world
            register = world.fetch(native.KEY, self.register, name)
            is_counted = (id(world.reals[self.register]), name) in world.counters
            may_be_lazy = is_counted or self._numbers_blocks(name, world.reals[register])
            if may_be_lazy and world.has_lazy_ints:
                world.script.check(native.HAS_CLASS, register, int)
                self._read[name] = Counter(world, register)
            else:
                self._read[name] = world.enter(register)
        return self._read[name]

    def _numbers_blocks(self, name: str, value: object) -> bool:
        if type(value) is not int or not 0 <= value < MOST_ITEMS or not self.module_class:
            return False
        last = _LAST_INTS.get((self.module_class, name), value)
        is_numbering = last != value
        _LAST_INTS[self.module_class, name] = None if is_numbering else value
        if is_numbering:
            self.world.has_numbered_blocks = True
            _NUMBERED.add(type(self.world.reals[0]).__qualname__)
        return is_numbering

    def is_empty(self, name: str) -> bool:
        """Whether it names a dict without items. Such a one is guarded, but not copied."""
        world = self.world
        if name in self._read or name in self.written or self.register is None:
            return isinstance(self.get(name), dict) and not self.get(name)
        if name not in self._empty:
            self._empty[name] = world.fetch(native.KEY, self.register, name)
            real = world.reals[self._empty[name]]
            if type(real) in (dict, OrderedDict) and not real:
                world.script.check(native.HAS_KEYS, self._empty[name], ())
            else:
                self._read[name] = world.enter(self._empty[name])
                return False
        return not world.has_seen(self._empty[name]) or not self.get(name)

    def view(self) -> object:
        return _DictView(self)

    def changed_ints(self) -> list[str]:
        def differs(old: object, new: object) -> bool:
            is_lazy = issubclass(type(new), Number)
            return type(old) is int and (is_lazy or (type(new) is int and new != old))

        return [name for name, new in self.written.items() if differs(self._read.get(name), new)]


class _Row(Lazy):
    """A list of objects, of which a numbered block takes its own. Any other use makes the copy."""

    kind = list

    def __init__(self, world: "World", register: int) -> None:
        self._world, self._register = world, register
        self._copy: list[Any] | None = None

    def settle(self) -> list[Any]:
        if self._copy is None:
            self._copy = []
            self._world.fill(self._register, self._copy)
        return self._copy

    def __len__(self) -> int:
        return len(self._world.reals[self._register] if self._copy is None else self._copy)

    def __getitem__(self, index: Any) -> object:
        world = self._world
        is_lazy = self._copy is None and type(index) is Counter
        if is_lazy and 0 <= world.reals[index.register] < len(self):
            return world.ask(operator.getitem, self._register, index.register)
        return self.settle()[index]

    def __iadd__(self, items: Any) -> Lazy:
        self.settle().extend(items)
        return self

    def __imul__(self, count: int) -> Lazy:
        self.settle().__imul__(count)
        return self


class _DictView(Lazy):
    """What `__dict__` gives. It can be asked for single names."""

    __slots__ = ("names",)
    kind = dict

    def __init__(self, names: Namespace) -> None:
        self.names = names

    def settle(self) -> NoReturn:
        self.names.world.refuse("it uses the whole of an object's __dict__")

    def get(self, name: str, default: object = None) -> object:
        return self[name] if name in self else default  # noqa: SIM401

    def __contains__(self, name: str) -> bool:
        return self.names.get(name) is not MISSING

    def __getitem__(self, name: str) -> object:
        if name not in self:
            raise KeyError(name)
        return self.names.get(name)


class Globals(dict[str, Any]):
    """What a copied function has as its globals. It stays empty, so that every read is heard."""

    def __init__(self, world: "World", names: Namespace) -> None:
        refuse = functools.partial(world.refuse, "it defines a class")
        super().__init__(__builtins__={"__import__": self._import, "__build_class__": refuse})
        self._world, self._names = world, names

    def _import(self, name: str, _: object, __: object, members: object, level: int) -> object:
        world = self._world
        name = importlib.util.resolve_name(
            "." * level + name, self["__package__"] if level else None
        )
        loaded = world.namespace(world.constant(sys.modules))
        if loaded.get(name) is MISSING:
            world.refuse(f"it imports {name}")
        return loaded.get(name if members else name.partition(".")[0])

    def __missing__(self, name: str) -> object:
        value = self._names.get(name)
        if value is MISSING:
            value = self._world.builtins.get(name)
        if value is MISSING:
            self._world.refuse(f"{name} is not defined")
        # A handler could take the error of a proxy for one of the real object.
        real = self._world.real(value)
        if value is not real and issubclass(type(real), type) and issubclass(real, BaseException):
            self._world.refuse(f"it raises or handles {real.__name__}")
        return self._world.note_read(name, value)


class World:
    objects: Director

    def __init__(
        self,
        arguments: tuple[object, ...],
        counters: frozenset[tuple[int, str]],
        has_lazy_ints: bool,
    ) -> None:
        self.script = native.Script(arguments)
        self.reals: list[Any] = [*arguments]  # By register.
        self.argument_count = len(arguments)
        self.counters = counters  # Attributes, by the id of their dict.
        self.has_lazy_ints = has_lazy_ints
        self.needs_real_ints = False  # Whether `is` may have compared two ints.
        self._names_after_is: set[str] = set()
        # Each context variable that is set and not yet reset, with its value and its token.
        self.contexts: list[tuple[Proxy, object, object]] = []
        self.has_numbered_blocks = type(arguments[0]).__qualname__ in _NUMBERED
        self.addresses: list[Address] = []
        self.is_guarding = True  # Until the effects begin.
        self._fetched: dict[tuple[object, ...], int] = {}
        self._compared: set[int] = set()
        self.refusal: str | None = None
        self.namespaces: list[Namespace] = []
        self.copies: list[tuple[int, Any, list[Any]]] = []  # With their registers and first items.
        self.origins: dict[int, int] = {}  # The register of each copy, by its id.
        self._seen: dict[int, tuple[int, Any]] = {}  # By the real object's id.
        self._globals: dict[Namespace, Globals] = {}
        self._cells: list[tuple[CellType, object]] = []
        self.modules: list[int] = []  # The registers of the objects that are being called.
        self.builtins = self.namespace(self.constant(vars(sys.modules["builtins"])))

    def refuse(self, reason: str, *_: object) -> NoReturn:
        """The first reason stays, even if the code catches this."""
        lines = [(frame.f_code, frame.f_lineno) for frame in _rehearsed_frames(sys._getframe())]
        self.refusal = self.refusal or located(reason, lines)
        raise Refusal

    def note_read(self, name: str, value: Any) -> Any:
        """Of an attribute or a variable. Returns the value."""
        if name in self._names_after_is and self.type_of(value) in (int, torch.Size):
            self.needs_real_ints = True
        return value

    def innermost_frame(self) -> FrameType:
        return next(_rehearsed_frames(sys._getframe()))

    def fetch(self, kind: int, source: int, operand: object = None, *others: int) -> int:
        key = kind, source, id(operand), others
        # Guards change nothing, so they need read nothing twice. The script keeps the operand.
        if not self.is_guarding or key not in self._fetched:
            self.reals.append(self.script.fetch(kind, source, operand, others))
            self._fetched[key] = len(self.reals) - 1
        return self._fetched[key]

    def constant(self, value: object) -> int:
        register = self.fetch(native.CONSTANT, 0, value)
        self._compared.add(register)
        return register

    def apply(self, function: Callable[..., object] | None, *sources: int) -> int:
        return self.fetch(native.APPLY, 0, function, *sources)

    def ask(self, function: Callable[..., object], *sources: int) -> Any:
        return self.enter(self.apply(function, *sources))

    def member(self, source: int, name: str) -> Any:
        """An attribute that is a field of a C type."""
        return self.ask(getattr, source, self.constant(name))

    def real(self, value: object) -> Any:
        """Of a proxy for an object from outside; anything else is itself."""
        register = state_of(value).register if type(value) is Proxy else None
        return value if register is None else self.reals[register]

    def type_of(self, value: object) -> type:
        if type(value) is Proxy:
            return self.reals[state_of(value).kind]  # type: ignore[no-any-return]
        return value.kind if issubclass(type(value), Lazy) else type(value)  # type: ignore[attr-defined]

    def register_of(self, proxy: Proxy) -> int:
        register = state_of(proxy).register
        if register is None:
            self.refuse("it reads a field of an object that it has just made")
        return register

    def items_of(self, proxy: Proxy) -> tuple[Any, ...]:
        """Of a subclass of tuple."""
        state = state_of(proxy)
        if state.body is None:
            state.body = tuple(self.items_in(self.register_of(proxy)))
        return state.body  # type: ignore[no-any-return]

    def enter(self, register: int) -> Any:
        """What the rehearsal gets for the object in a register."""
        real = self.reals[register]
        if id(real) in self._seen:
            value = self._again(register)
            if type(value) is Namespace:
                self.refuse("it uses an object's __dict__ as a dict")
            return value
        if real is MISSING or id(real) in known.PURE or known.is_constant(real):
            self.pin(register)
            return real
        kind = type(real)
        if issubclass(kind, type):
            return self._enter_class(register)
        if kind is tuple or kind is MethodType:
            return self._enter_immutable(register)
        if kind in _COPIED and len(real) <= MOST_ITEMS and _has_plain_keys(real):
            return self._enter_container(register)
        proxy = Proxy(State(self.objects, register, self.class_in(register)))
        self._note(register, proxy)
        return proxy

    def pin(self, register: int) -> None:
        """It must hold the same again. That must not refer to the model."""
        if register not in self._compared:
            self._compared.add(register)
            self.script.check(native.EQUALS, register, self.reals[register])

    def has_seen(self, register: int) -> bool:
        return id(self.reals[register]) in self._seen

    def class_in(self, register: int) -> int:
        """The register of the class of an object."""
        kind = type(self.reals[register])
        self.script.check(native.HAS_CLASS, register, kind)
        return self._class_register(kind, lambda: self.fetch(native.TYPE, register))

    def class_of(self, kind: type) -> int:
        """The register of a class that lives as long as the process."""
        return self._class_register(kind, lambda: self.constant(kind))

    def _class_register(self, kind: type, fetch: Callable[[], int]) -> int:
        if id(kind) in self.origins:
            return self.origins[id(kind)]
        return self.origins.setdefault(id(kind), fetch())

    def _enter_class(self, register: int) -> Proxy:
        real = self.reals[register]
        self.script.check(native.IS_CLASS, register, real)
        self.origins.setdefault(id(real), register)
        proxy = Proxy(State(self.objects, register, self.class_in(register)))
        self._seen[id(real)] = register, proxy
        return proxy

    def _note(self, register: int, value: object) -> None:
        self._seen[id(self.reals[register])] = register, value
        self.script.keep_distinct(register)

    def _again(self, register: int) -> object:
        first, value = self._seen[id(self.reals[register])]
        if first != register:
            self.script.check(native.IS_REGISTER, register, first)
        return value

    def items_in(self, register: int) -> list[Any]:
        """Of a tuple or a list."""
        count = len(self.reals[register])
        if count > MOST_ITEMS:
            self.refuse(f"it reads a sequence of over {MOST_ITEMS} items")
        self.script.check(native.HAS_LENGTH, register, count)
        return [self.enter(self.fetch(native.INDEX, register, None, i)) for i in range(count)]

    def _enter_immutable(self, register: int) -> object:
        kind = type(self.reals[register])
        self.script.check(native.HAS_CLASS, register, kind)
        value: object
        if kind is tuple:
            value = tuple(self.items_in(register))
        else:
            value = MethodType(self.member(register, "__func__"), self.member(register, "__self__"))
        if self.has_seen(register):  # It is among its own items.
            return self._again(register)
        self._note(register, value)
        self.origins[id(value)] = register
        return value

    def _enter_container(self, register: int) -> object:
        real = self.reals[register]
        kind = type(real)
        self.script.check(native.HAS_CLASS, register, kind)
        if self.has_numbered_blocks and kind is list and real and all(map(_is_object, real)):
            self.script.check(native.HAS_LENGTH, register, len(real))
            row = _Row(self, register)
            self._note(register, row)
            self.origins[id(row)] = register
            return row
        copy: Any = deque(maxlen=self.member(register, "maxlen")) if kind is deque else kind()
        self._note(register, copy)
        self.fill(register, copy)
        return copy

    def fill(self, register: int, copy: Any) -> None:
        """With the items of the container in the register."""
        real, kind = self.reals[register], type(copy)
        if isinstance(copy, dict):
            keys = tuple(real)
            self.script.check(native.HAS_KEYS, register, keys)
            for key in keys:
                copy[key] = self.enter(self.fetch(native.KEY, register, key))
        else:
            copy.extend(self.items_in(register if kind is list else self.apply(tuple, register)))
        self.copies.append((register, copy, contents_of(copy)))
        self.origins[id(copy)] = register

    def namespace(self, register: int) -> Namespace:
        """Of the dict in a register. An object may have none yet."""
        real = self.reals[register]
        if id(real) in self._seen:
            names = self._again(register)
            if not isinstance(names, Namespace):
                self.refuse("it uses an object's __dict__ as a dict")
            return names
        self.namespaces.append(Namespace(self, register))
        if real is not MISSING:
            self._note(register, self.namespaces[-1])
        return self.namespaces[-1]

    def names_of(self, proxy: Proxy) -> Namespace:
        state = state_of(proxy)
        if state.names is None and state.register is not None:
            state.names = self.namespace(self.fetch(native.OWN_DICT, state.register))
            if issubclass(kind := self.type_of(proxy), nn.Module):
                state.names.module_class = kind.__qualname__
        elif state.names is None:
            state.names = Namespace(self, None)
        names: Namespace = state.names
        return names

    def copy_function(self, register: int) -> FunctionType:
        """With the same code, which can reach nothing but proxies and copies."""
        real = self.reals[register]
        self.script.check(native.EQUALS, self.fetch(native.CODE, register), real.__code__)
        if construct := known.misleads(real.__code__):
            self.refuse(f"{real.__qualname__} has {construct}")
        names = self.namespace(self.fetch(native.GLOBALS, register))
        if names not in self._globals:
            self._globals[names] = Globals(self, names)
        cells = self.fetch(native.CLOSURE, register) if real.__closure__ else 0
        closure = tuple(
            self._copy_cell(self.fetch(native.INDEX, cells, None, index))
            for index in range(len(real.__closure__ or ()))
        )
        compared = known.names_after_is(real.__code__)
        self.needs_real_ints = self.needs_real_ints or compared is None
        self._names_after_is |= compared or set()
        for name, cell in zip(real.__code__.co_freevars, closure, strict=True):
            self.note_read(name, cell.cell_contents)
        defaults = self.enter(self.fetch(native.DEFAULTS, register))
        copy = FunctionType(
            real.__code__,
            self._globals[names],
            None,
            None if defaults is MISSING else defaults,
            closure,
        )
        if real.__code__.co_kwonlyargcount:
            defaults = self.enter(self.fetch(native.KEYWORD_DEFAULTS, register))
            copy.__kwdefaults__ = None if defaults is MISSING else defaults
        return copy

    def _copy_cell(self, register: int) -> CellType:
        if self.has_seen(register):
            return self._again(register)  # type: ignore[return-value]
        cell = CellType()
        self._note(register, cell)
        contents = self.enter(self.fetch(native.CELL_CONTENTS, register))
        if contents is MISSING:
            self.refuse("it reads a variable that has no value yet")
        cell.cell_contents = contents
        self._cells.append((cell, contents))
        return cell

    def guard_addresses(self) -> None:
        """A dict that lacks one may hold the next call's, if such numbers have come in."""
        if not self.addresses:
            return
        constants = [self.reals[register] for register in self._compared]
        if _may_hold_an_address((*constants, *(tuple(items) for _, _, items in self.copies))):
            for address in self.addresses:
                address.settle()

    def require_variables_unchanged(self) -> None:
        if any(len(names) != 1 for names in self._globals.values()):
            self.refuse("it assigns to a global variable")
        if self.contexts:
            self.refuse("it leaves a context variable set")
        if any(cell.cell_contents is not first for cell, first in self._cells):
            self.refuse("it assigns to a variable of an enclosing function")


def contents_of(container: Any) -> list[Any]:
    """A dict's keys come before its values."""
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _may_hold_an_address(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return any(map(_may_hold_an_address, value))
    return type(value) is int and value >= _LOWEST_ADDRESS


def _is_object(value: object) -> bool:
    """Whether it is of a class written in Python, which no function of PyTorch takes."""
    return type(value).__dictoffset__ != 0 and not issubclass(type(value), (Tensor, tuple))


def _has_plain_keys(container: Any) -> bool:
    return isinstance(container, (list, deque)) or all(map(known.is_constant, container))


def is_rehearsed(frame: FrameType) -> bool:
    return type(frame.f_globals) is Globals


def _rehearsed_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        if is_rehearsed(frame):
            yield frame
        frame = frame.f_back
