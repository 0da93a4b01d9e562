"""Ints and shapes that tie a capture only as far as its code looks at them."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch

from . import known
from .proxies import Lazy, Proxy, operate, settled, state_of
from .tape import Function, Tape

_ARITHMETIC = ("add", "sub", "mul", "floordiv", "mod")


class Guards(Protocol):
    reals: list[Any]

    def constant(self, value: object) -> int: ...
    def apply(self, function: Callable[..., object], *sources: int) -> int: ...
    def enter(self, register: int) -> object: ...


class Number(Lazy):
    __slots__ = ()
    kind = int

    def __bool__(self) -> bool:
        return bool(_combine("ne", self, 0))

    def __neg__(self) -> object:
        return _combine("sub", 0, self)


class Counter(Number):
    """An int attribute that changes or numbers a block. The guards do its arithmetic again."""

    __slots__ = ("register", "world")

    def __init__(self, world: Guards, register: int) -> None:
        self.world, self.register = world, register

    def settle(self) -> object:
        return self.world.enter(self.register)


class Size(Number):
    """Of a tensor, or computed from such. The tape does its arithmetic again."""

    __slots__ = ("function", "sources", "tape")

    def __init__(self, tape: Tape, function: Function, *sources: int) -> None:
        self.tape, self.function, self.sources = tape, function, sources

    def slot(self) -> int:
        """Only a size that is used gets a step."""
        return self.tape.compute(self.function, *self.sources)

    def settle(self) -> object:
        return self.tape.ask(int, self.slot())


class Total(Number):
    """Of counters and sizes together, as a cache's length. It is worked out after the plan."""

    __slots__ = ("function", "sides")

    def __init__(self, function: Function, *sides: object) -> None:
        self.function, self.sides = function, sides

    def settle(self) -> object:
        return self.function(*map(settled, self.sides))


class Address(Lazy):
    """What `id` gives. As a key among others of its kind, it ties a capture to no object."""

    __slots__ = ("register", "world")
    kind = int

    def __init__(self, world: Guards, register: int) -> None:
        self.world, self.register = world, register

    def settle(self) -> object:
        return self.world.enter(self.register)

    def __hash__(self) -> int:
        return hash(self.world.reals[self.register])

    def __eq__(self, other: Any) -> Any:
        if type(other) is not Address:
            return self.settle() == settled(other)
        # The guards already see to which objects are the same one.
        return self.world.reals[self.register] == self.world.reals[other.register]


def _combine(name: str, a: Any, b: Any) -> object:
    function, kinds = getattr(operator, name), {type(a), type(b)} - {int}
    compares, divides = name in known.COMPARISONS, name in ("floordiv", "mod")
    if type(b) is Proxy and state_of(b).director.is_tensor(b):
        return NotImplemented  # The tensor's turn comes next, and takes the number as it is.
    if divides and (type(b) is int or issubclass(type(b), Number)) and not b:
        return function(settled(a), 0)
    if kinds == {Size}:
        tape = (a if type(a) is Size else b).tape
        slots = [x.slot() if type(x) is Size else tape.constant(x) for x in (a, b)]
        return tape.ask(function, *slots) if compares else Size(tape, function, *slots)
    if kinds == {Counter}:
        world = (a if type(a) is Counter else b).world
        sides = [x.register if type(x) is Counter else world.constant(x) for x in (a, b)]
        register = world.apply(function, *sides)
        return world.enter(register) if compares else Counter(world, register)
    if kinds <= {Size, Counter, Total} and not compares:
        return Total(function, a, b)
    return operate(name, settled(a), settled(b))


def _combining(name: str, is_reflected: bool) -> Callable[..., object]:
    if is_reflected:
        return lambda self, other: _combine(name, other, self)
    return lambda self, other: _combine(name, self, other)


for _name in (*_ARITHMETIC, *known.COMPARISONS):
    setattr(Number, f"__{_name}__", _combining(_name, False))
for _name in _ARITHMETIC:
    setattr(Number, f"__r{_name}__", _combining(_name, True))


def _sizes_in(value: Any) -> tuple[Any, ...] | None:
    if type(value) is Shape:
        return value.sizes
    is_tuple = type(value) in (tuple, torch.Size)
    return tuple(value) if is_tuple and all(type(x) in (int, Size) for x in value) else None


class Shape(Lazy):
    """Of a tensor, or made of parts of such."""

    __slots__ = ("sizes",)
    kind = torch.Size

    def __init__(self, sizes: tuple[Any, ...]) -> None:
        self.sizes = sizes

    def settle(self) -> torch.Size:
        return torch.Size(map(settled, self.sizes))

    def __repr__(self) -> str:
        # With `%`, a real shape stands for its items, and this one for itself.
        raise TypeError("a shape is turned into text")

    __str__ = __repr__

    def numel(self) -> object:
        return math.prod(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[object]:
        return iter(self.sizes)

    def __getitem__(self, index: Any) -> object:
        return Shape(self.sizes[index]) if type(index) is slice else self.sizes[index]

    def __hash__(self) -> int:
        return hash(self.settle())

    def __eq__(self, other: object) -> Any:
        sizes = _sizes_in(other)
        if sizes is None:
            return self.settle() == settled(other)
        return len(sizes) == len(self.sizes) and sizes == self.sizes

    def __ne__(self, other: object) -> Any:
        return self.settle() != settled(other) if _sizes_in(other) is None else not self == other

    def __add__(self, other: Any) -> object:
        sizes = _sizes_in(other)
        return self.settle() + settled(other) if sizes is None else Shape(self.sizes + sizes)

    def __radd__(self, other: Any) -> object:
        sizes = _sizes_in(other)
        return other + self.settle() if sizes is None else Shape(sizes + self.sizes)
