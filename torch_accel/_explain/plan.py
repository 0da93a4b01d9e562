"""What `explain` returns. Plain data: it holds no tensor and no module."""

import json
import os
from collections import Counter
from dataclasses import asdict, dataclass, field
from itertools import takewhile
from pathlib import Path

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Value:
    """A tensor of the call, and where it is kept."""

    shape: Shape
    bytes: int
    scope: str = "global"  # Or texture, texture-weight or texture-nchw.
    image: tuple[int, int] | None = None  # Width and height in texels.
    is_weight: bool = False


@dataclass(frozen=True)
class Node:
    """An op, and those that are fused onto it. It names its operands in `Plan.values`."""

    ops: list[str]
    module: str  # As in `named_modules`, so empty for the model itself.
    inputs: list[str]
    outputs: list[str]


@dataclass(frozen=True)
class Partition:
    """Ops that run on one engine in one go."""

    engine: str
    reason: str
    nodes: list[Node]
    input_shapes: list[Shape]  # Without the weights.
    output_shapes: list[Shape]
    estimated_seconds: float
    measured_seconds: float | None
    bytes_moved: int  # Between the host and the device, as `stats()` counts them.
    is_fused: bool  # Whether it counts in `fusion_groups`.
    steps: int  # Its length on the memory plan's time axis: its launches, or else its nodes.
    details: list[str] = field(default_factory=list)  # The engine's own choices, a line each.

    @property
    def ops(self) -> list[str]:
        return [op for node in self.nodes for op in node.ops]

    @property
    def modules(self) -> list[str]:
        return [*dict.fromkeys(node.module for node in self.nodes)]

    @property
    def module(self) -> str:
        """The innermost module that holds all of its ops."""
        return common_module(self.modules)


@dataclass(frozen=True)
class Block:
    """Memory that an activation holds from one step of the call to another, both included."""

    value: str
    engine: str  # That of the partition which makes it.
    scope: str
    first_step: int
    last_step: int
    bytes: int
    # In the memory that its texture partition has planned. None for a tensor from the allocator.
    offset: int | None


@dataclass(frozen=True, repr=False)
class Plan:
    """Where each op of one call ran, and why. Partitions are in the order in which they start."""

    model: str
    device: str
    partitions: list[Partition]
    values: dict[str, Value]
    memory: list[Block]
    stats: dict[str, int]  # What such a call adds to `stats()`.
    notes: list[str] = field(default_factory=list)

    @property
    def scopes(self) -> dict[str, str]:
        return {name: value.scope for name, value in self.values.items()}

    def to_json(self) -> str:
        data = asdict(self)
        data["scopes"] = self.scopes
        for entry, partition in zip(data["partitions"], self.partitions, strict=True):
            entry |= {"ops": partition.ops, "module": partition.module}
        return json.dumps(data, indent=1)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a page that needs no other file; or JSON or text, if the name ends so."""
        from .page import render

        writer = {".json": Plan.to_json, ".txt": Plan.__str__}.get(Path(path).suffix, render)
        Path(path).write_text(writer(self), encoding="utf-8", errors="backslashreplace")

    def _repr_html_(self) -> str:
        from .page import render_for_notebook

        return render_for_notebook(self)

    def __str__(self) -> str:
        lines = [f"Plan for {self.model} on {self.device}"]
        for index, partition in enumerate(self.partitions, 1):
            lines += _describe(index, partition)
        images = {name: value for name, value in self.values.items() if value.image}
        if images:
            width = max(map(len, images))
            lines.append("Values in images; all others are in scope global:")
            lines += [
                f"  {name:{width}}  {shape_text(value.shape):16} {value.scope:15} "
                f"{shape_text(value.image or ())} texels"
                for name, value in images.items()
            ]
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    __repr__ = __str__


def common_module(paths: list[str]) -> str:
    levels = zip(*(path.split(".") for path in paths), strict=False)
    return ".".join(names[0] for names in takewhile(lambda names: len({*names}) == 1, levels))


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def time_text(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 1 else (1, "s")
    amount = seconds * scale
    return f"{amount:.{0 if amount >= 10 else 1}f} {unit}"


def bytes_text(count: int) -> str:
    for unit, size in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def _listed(items: list[str], most: int = 6) -> str:
    rest = [f"and {len(items) - most} more"] if len(items) > most else []
    return ", ".join(items[:most] + rest) or "none"


def _describe(index: int, partition: Partition) -> list[str]:
    labels = Counter("+".join(node.ops) for node in partition.nodes)
    ops = [label + (f" x{count}" if count > 1 else "") for label, count in labels.items()]
    shapes = [
        _listed([*map(shape_text, side)], 3)
        for side in (partition.input_shapes, partition.output_shapes)
    ]
    costs = [f"{time_text(partition.estimated_seconds)} estimated"]
    if partition.measured_seconds is not None:
        costs.append(f"{time_text(partition.measured_seconds)} measured")
    return [
        f"{index:2}. {partition.engine}: {partition.reason}",
        f"    ops     {_listed(ops, 12)}",
        f"    module  {_listed([name or '(the model)' for name in partition.modules])}",
        f"    shapes  {' -> '.join(shapes)}",
        f"    cost    {', '.join(costs)}, {bytes_text(partition.bytes_moved)} moved",
    ]
