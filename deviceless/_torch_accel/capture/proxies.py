"""What rehearsed code holds in place of the objects from outside."""

import operator
from collections.abc import Callable
from typing import Any, Protocol

import torch

from . import known


class Director(Protocol):
    """Decides what each use of a proxy does."""

    def get(self, proxy: "Proxy", name: str) -> object: ...
    def special(self, proxy: "Proxy", name: str, *args: object) -> object: ...
    def call(self, proxy: "Proxy", args: tuple[Any, ...], kwargs: dict[str, Any]) -> object: ...


class Guards(Protocol):
    def constant(self, value: object) -> int: ...
    def apply(self, function: Callable[..., object], *sources: int) -> int: ...
    def enter(self, register: int) -> object: ...


class State:
    """Of a Proxy. It holds no real object, so its cycles keep none alive."""

    __slots__ = ("body", "director", "kind", "names", "register", "slot")

    def __init__(self, director: Director, register: int | None, kind: int) -> None:
        self.director = director
        self.register = register  # None for an object that the rehearsal has made.
        self.kind = kind  # The register of its class.
        self.names: Any = None  # Its Namespace.
        self.slot: int | None = None  # Of a tensor, on the tape.
        self.body: Any = None  # The copy of a function, or the items of a named tuple.


class Proxy:
    """A tensor, a module, a function, a class or any other object."""

    __slots__ = ("state",)

    def __init__(self, state: State) -> None:
        _STATE.__set__(self, state)

    def __getattribute__(self, name: str) -> object:
        return state_of(self).director.get(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        state_of(self).director.special(self, "__setattr__", name, value)

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return state_of(self).director.call(self, args, kwargs)


_STATE = vars(Proxy)["state"]
state_of: Callable[[Proxy], State] = _STATE.__get__


def _special(name: str) -> Callable[..., object]:
    return lambda self, *args: state_of(self).director.special(self, name, *args)


class Lazy:
    """A value that a capture depends on only as far as the code looks at it."""

    __slots__ = ()
    kind: type

    def __init_subclass__(cls) -> None:
        """It gets the special methods of its kind."""
        for word in (*known.OPERATORS, *known.PROTOCOLS):
            is_reflected = word[0] == "r" and word[1:] in known.BINARY
            name = f"__{word}__"
            if getattr(cls.kind, f"__{word[is_reflected:]}__", None) and name not in vars(cls):
                setattr(cls, name, _settling(name))

    def settle(self) -> Any:
        """The value. The capture then holds for no other."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> object:
        return getattr(self.settle(), name)


def settled(value: object) -> Any:
    return value.settle() if issubclass(type(value), Lazy) else value  # type: ignore[attr-defined]


def operate(name: str, a: object, b: object) -> object:
    """As `a.__name__(b)`, but `b` gets its turn too."""
    name = name.strip("_")
    if name in known.ARITHMETIC and name not in known.BINARY:
        return operate(name[1:], *((b, a) if name[0] == "r" else (a, b)))
    return getattr(operator, f"__{name}__")(a, b)


def _settling(name: str) -> Callable[..., object]:
    if name.strip("_") in (*known.ARITHMETIC, *known.COMPARISONS):
        return lambda self, other: operate(name, self.settle(), settled(other))
    return lambda self, *args: getattr(self.settle(), name)(*map(settled, args))


for _name in (*known.OPERATORS, *known.PROTOCOLS):
    setattr(Proxy, f"__{_name}__", _special(f"__{_name}__"))


class Shape(Lazy):
    """Of a tensor. Code that reads only the channels is captured once for all image sizes."""

    __slots__ = ("ask",)
    kind = torch.Size

    def __init__(self, ask: Callable[..., Any]) -> None:
        self.ask = ask

    def settle(self) -> torch.Size:
        return torch.Size(self.ask(torch._C.TensorBase.size))

    def __len__(self) -> int:
        return int(self.ask(torch._C.TensorBase.dim))

    def __bool__(self) -> bool:
        return len(self) > 0

    def __getitem__(self, index: Any) -> object:
        axes = range(len(self))[index]
        if isinstance(axes, range):
            return torch.Size(self.ask(torch._C.TensorBase.size, axis) for axis in axes)
        return self.ask(torch._C.TensorBase.size, axes)


class Counter(Lazy):
    """An int that the call changes. The guards do its arithmetic again."""

    __slots__ = ("register", "world")
    kind = int

    def __init__(self, world: Guards, register: int) -> None:
        self.world, self.register = world, register

    def settle(self) -> object:
        return self.world.enter(self.register)

    def __bool__(self) -> bool:
        return bool(self.world.enter(self.world.apply(bool, self.register)))

    def combine(self, name: str, other: object, is_reflected: bool) -> object:
        world = self.world
        if type(other) not in (int, Counter):
            return _settling(f"__{'r' * is_reflected}{name}__")(self, other)
        sides = [self.register, other.register if type(other) is Counter else world.constant(other)]
        register = world.apply(getattr(operator, name), *sides[:: -1 if is_reflected else 1])
        return world.enter(register) if name in known.COMPARISONS else Counter(world, register)


def _combining(name: str, is_reflected: bool) -> Callable[..., object]:
    return lambda self, other: self.combine(name, other, is_reflected)


for _name in ("add", "sub", "mul", "floordiv", "mod", *known.COMPARISONS):
    setattr(Counter, f"__{_name}__", _combining(_name, False))
    if _name not in known.COMPARISONS:
        setattr(Counter, f"__r{_name}__", _combining(_name, True))
