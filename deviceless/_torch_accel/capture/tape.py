"""The PyTorch calls of a rehearsal, which can be repeated for other shapes without its Python."""

import operator
import pickle
import weakref
from collections.abc import Callable
from typing import Any

from torch import Tensor

from .. import _C as native
from . import known

Function = Callable[..., Any]
# As `Tape::Step` in csrc/python/capture/tape.h.
Step = tuple[Function | None, tuple[int, ...], tuple[str, ...] | None, int, bool]

# By all that they hold. Blocks that differ only in their guards thus share their plans.
_SHARED: weakref.WeakValueDictionary[object, native.Tape] = weakref.WeakValueDictionary()


def is_sequence(kind: type) -> bool:
    return kind is tuple or kind is list or kind.__module__ == "torch.return_types"


def map_leaves(change: Callable[[Any], object], value: Any) -> Any:
    kind = type(value)
    if is_sequence(kind):
        return kind([map_leaves(change, item) for item in value])
    if kind is slice:
        return slice(*map_leaves(change, (value.start, value.stop, value.step)))
    return change(value)


def _exactly(constant: Any) -> object:
    """Python takes 1, 1.0 and True for equal, and 0.0 and -0.0."""
    kind = type(constant)
    if kind is int or kind is str:
        return constant
    if kind is tuple:
        return kind, *map(_exactly, constant)
    if kind is slice:
        return kind, _exactly((constant.start, constant.stop, constant.step))
    if kind in (float, complex, range, frozenset) or known.is_of_numpy(kind, "number"):
        return kind, pickle.dumps(constant)
    return kind, constant


class Tape:
    """Numbered slots, each of which holds an input, a constant or the result of a step."""

    def __init__(self) -> None:
        self.values: list[Any] = []  # By slot, with placeholders for tensors.
        self.inputs: list[int] = []
        self._steps: list[Step] = []
        self._constants: dict[object, int] = {}
        self._tensors: dict[int, int] = {}  # By the placeholder's id.
        self._computed: dict[tuple[Function | None, tuple[int, ...]], int] = {}
        self._answered: set[tuple[Function, tuple[int, ...]]] = set()

    def _add(self, value: object) -> int:
        self.values.append(value)
        if type(value) is Tensor:
            self._tensors[id(value)] = len(self.values) - 1
        return len(self.values) - 1

    def add_input(self, placeholder: Tensor) -> int:
        self.inputs.append(self._add(placeholder))
        return self.inputs[-1]

    def constant(self, value: object) -> int:
        key = _exactly(value)
        if key not in self._constants:
            self._constants[key] = self._add(value)
        return self._constants[key]

    def compute(self, function: Function | None, *sources: int) -> int:
        """A number or a container, which may differ in a replay. None makes a tuple."""
        if (function, sources) not in self._computed:
            values = [self.values[source] for source in sources]
            slot = self._add(tuple(values) if function is None else function(*values))
            self._steps.append((function, sources, None, slot, False))
            self._computed[function, sources] = slot
        return self._computed[function, sources]

    def ask(self, function: Function, *sources: int) -> Any:
        """An answer, which a replay must get too."""
        answer = function(*[self.values[source] for source in sources])
        if (function, sources) not in self._answered:
            self._answered.add((function, sources))
            self._steps.append((function, sources, None, self.constant(answer), True))
        return answer

    def note_module(self, path: str) -> None:
        sources = (self.constant(path),)
        self._steps.append((native.set_traced_module, sources, None, self.constant(None), True))

    def record(
        self,
        function: Function,
        sources: tuple[int, ...],
        keywords: tuple[str, ...],
        result: Any,
        wrap: Callable[[int], object],
    ) -> Any:
        """A call that has been made. Returns its result, with `wrap(slot)` for each tensor."""
        kind = type(result)
        if kind is Tensor:  # An op that returns its operand gives the same slot.
            is_check = id(result) in self._tensors
            slot = self._tensors[id(result)] if is_check else self._add(result)
        else:
            is_check = not is_sequence(kind)
            slot = self.constant(result) if is_check else self._add(result)
        self._steps.append((function, sources, keywords or None, slot, is_check))
        if not is_sequence(kind):
            return wrap(slot) if kind is Tensor else result
        places = [(slot, self.constant(index)) for index in range(self.ask(len, slot))]
        items = zip(places, result, strict=True)
        return kind([self.record(operator.getitem, place, (), x, wrap) for place, x in items])

    def finish(
        self, name: str, anchors: list[int], repeats_blocks: bool, results: list[int]
    ) -> native.Tape:
        parts = self._constants.items(), self.inputs, self._steps, results
        key = name, *map(tuple, parts)
        if (tape := _SHARED.get(key)) is None:
            start: list[object] = [None] * len(self.values)
            for slot in self._constants.values():
                start[slot] = self.values[slot]
            tape = _SHARED[key] = native.Tape(
                name, anchors, repeats_blocks, tuple(start), self.inputs, self._steps, results
            )
        return tape
