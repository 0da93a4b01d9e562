"""Turns a simulator's counts into times and energies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from .. import _C
from .presets import Preset, presets_in_use

WEIGHT_BYTES = 2
JOULES_PER_BYTE_AT_1_PJ_PER_BIT = 8e-12


@dataclass(frozen=True)
class Figures:
    """Of a layer, or of all. Times and energies are modelled; docs/simulators.md defines each."""

    cycles: int
    seconds: float
    host_seconds: float
    speedup: float
    joules: float
    host_joules: float
    bank_use: float
    bus_bytes: int
    host_bus_bytes: int
    error: float
    overflows: int
    products: int
    vectors: int
    loads: int
    reloads: int
    evictions: int
    refusals: int
    setup_cycles: int
    setup_seconds: float
    batching_host_seconds: float


class Command(NamedTuple):
    cycle: int
    name: str
    all_banks: bool
    bank: int  # For an all-bank command, which of each unit's banks.
    row: int
    column: int


@dataclass(frozen=True)
class Layer(Figures):
    """One matrix on one memory."""

    name: str
    preset: str
    outputs: int
    inputs: int
    footprint_bytes: int

    def trace(self) -> list[Command]:
        """The commands that each channel gets for one vector. A refused matrix has none."""
        if self.refusals or self.outputs == 0:
            return []
        target = next(each.target for each in presets_in_use() if each.name == self.preset)
        return [Command(*row) for row in _C.trace_product(target, self.outputs, self.inputs)]


@dataclass(frozen=True)
class Memory:
    preset: str
    capacity_bytes: int
    resident_bytes: int
    ceiling: float
    unconfirmed: list[str]
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Totals(Figures):
    layers: list[Layer]
    memories: list[Memory]
    aten_ops: int  # Those that reached torch_accel and were left to ATen.


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else 0.0


def layer_of(counts: dict[str, Any], preset: Preset, batch: int) -> Layer:
    """As if each product had had `batch` times its vectors, which the units take one by one."""

    def host_seconds(weights: int) -> float:
        return preset.seconds(weights * WEIGHT_BYTES / preset.bus_bytes_per_cycle)

    def joules(count: int, where: str) -> float:
        rate: float = preset.values[f"energy.{where}_pj_per_bit"]
        return count * rate * JOULES_PER_BYTE_AT_1_PJ_PER_BIT

    cycles, bus_bytes, bank_bytes = (
        work * batch + reloading
        for work, reloading in zip(counts["work"], counts["reloading"], strict=True)
    )
    weights, refused = counts["host_weights"], counts["refused_weights"]
    bus_bytes += refused * WEIGHT_BYTES
    seconds = preset.seconds(cycles) + host_seconds(refused)
    busy_seconds = host_seconds(counts["multiply_adds"] * batch) / preset.ceiling
    copied = ("name", "outputs", "inputs", "products", "overflows", "loads", "reloads", "evictions")
    return Layer(
        **{key: counts[key] for key in copied},
        preset=preset.name,
        footprint_bytes=counts["rows"] * preset.bytes_per_row,
        cycles=cycles,
        seconds=seconds,
        host_seconds=host_seconds(weights),
        speedup=ratio(host_seconds(weights), seconds),
        joules=joules(bus_bytes, "bus") + joules(bank_bytes, "bank"),
        host_joules=joules(weights * WEIGHT_BYTES, "bus"),
        bank_use=ratio(busy_seconds, seconds),
        bus_bytes=bus_bytes,
        host_bus_bytes=weights * WEIGHT_BYTES,
        error=math.sqrt(ratio(counts["squared_error"], counts["squared_norm"])),
        vectors=counts["vectors"] * batch,
        refusals=int(refused > 0),
        setup_cycles=counts["setup_cycles"],
        setup_seconds=preset.seconds(counts["setup_cycles"]),
        batching_host_seconds=host_seconds(weights - counts["joinable_weights"]),
    )


def totals_of(layers: Sequence[Layer]) -> dict[str, Any]:
    totals = {f.name: sum(getattr(layer, f.name) for layer in layers) for f in fields(Figures)}
    busy_seconds = sum(layer.bank_use * layer.seconds for layer in layers)
    return totals | {
        "speedup": ratio(totals["host_seconds"], totals["seconds"]),
        "bank_use": ratio(busy_seconds, totals["seconds"]),
        "error": max((layer.error for layer in layers), default=0.0),
    }
