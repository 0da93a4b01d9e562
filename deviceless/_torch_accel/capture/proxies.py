"""What rehearsed code holds in place of the objects from outside."""

import operator
from collections.abc import Callable
from typing import Any, Protocol

from . import known


class Director(Protocol):
    """Decides what each use of a proxy does."""

    def get(self, proxy: "Proxy", name: str) -> object: ...
    def special(self, proxy: "Proxy", name: str, *args: object) -> object: ...
    def call(self, proxy: "Proxy", args: tuple[Any, ...], kwargs: dict[str, Any]) -> object: ...
    def is_tensor(self, value: object) -> bool: ...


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
    __array_ufunc__ = None  # NumPy's numbers then leave an operator to it.

    def __init_subclass__(cls) -> None:
        """It gets the special methods of its kind."""
        if "kind" not in vars(cls):
            return
        for word in (*known.OPERATORS, *known.PROTOCOLS):
            is_reflected = word[0] == "r" and word[1:] in known.BINARY
            name = f"__{word}__"
            if getattr(cls.kind, f"__{word[is_reflected:]}__", None) and name not in vars(cls):
                setattr(cls, name, _settling(name))

    def settle(self) -> Any:
        """The value. The capture then holds for no other."""
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.kind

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
