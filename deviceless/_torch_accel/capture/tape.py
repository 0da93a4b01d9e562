"""The PyTorch calls of a rehearsal, which can be repeated for other shapes without its Python."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from .. import _C as native


@dataclass(frozen=True, slots=True)
class Slot:
    """A tensor. Inputs count down from -1, and results up from 0."""

    index: int


class Step(NamedTuple):
    function: Callable[..., object]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    answer: object
    module: str


def map_leaves(change: Callable[[Any], object], value: Any) -> Any:
    kind = type(value)
    if kind is tuple or kind is list or kind.__module__ == "torch.return_types":
        return kind([map_leaves(change, item) for item in value])
    if kind is slice:
        return slice(*map_leaves(change, (value.start, value.stop, value.step)))
    if kind is dict:
        return {key: map_leaves(change, item) for key, item in value.items()}
    return change(value)


class Placeholders:
    def __init__(self) -> None:
        self.by_index: dict[int, Tensor] = {}
        self._slots: dict[int, Slot] = {}  # By the placeholder's id.
        self.input_count = 0

    def _add(self, index: int, placeholder: Tensor) -> Slot:
        self.by_index[index] = placeholder
        return self._slots.setdefault(id(placeholder), Slot(index))

    def add_input(self, placeholder: Tensor) -> Slot:
        self.input_count += 1
        return self._add(-self.input_count, placeholder)

    def fill(self, value: object) -> Any:
        return map_leaves(lambda x: self.by_index[x.index] if type(x) is Slot else x, value)

    def number(self, result: object) -> Any:
        """With slots for its tensors. An op that returns its operand gives the same slot."""

        def slot_of(value: object) -> object:
            if not isinstance(value, Tensor):
                return value
            known = self._slots.get(id(value))
            return known or self._add(len(self.by_index) - self.input_count, value)

        return map_leaves(slot_of, result)


def replay(steps: list[Step], results: list[Slot], *inputs: Tensor) -> tuple[Tensor, ...]:
    placeholders = Placeholders()
    for placeholder in inputs:
        placeholders.add_input(placeholder)
    for function, args, kwargs, answer, module in steps:
        native.set_traced_module(module)
        result = function(*placeholders.fill(args), **(kwargs and placeholders.fill(kwargs)))
        if placeholders.number(result) != answer:
            raise LookupError("its code depends on a shape that has changed")
    return tuple(placeholders.fill(results))
