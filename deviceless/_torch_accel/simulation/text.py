"""A report in words."""

import math

from .figures import Figures, Layer, Memory, Totals

MOST_LISTED_LAYERS = 60
MOST_NAMED_LAYERS = 5
NOTHING = (
    "PIM report: nothing has run on a simulator. One takes recurrent layers under torch.no_grad(), "
    "and linear and conv1d layers of up to 256 rows. CPU tensors need TORCH_ACCEL_PIM or "
    "options(enable='pim'); TORCH_ACCEL_LOG=info says why a layer went elsewhere."
)
_HEADINGS = (
    "layer,shape,vectors,cycles,time,host time,speed-up,energy,host energy,bank use,bus,error"
)


def quantity(value: float, unit: str) -> str:
    """Such as "10.7 us". Bytes go by 1024."""
    if unit == "B":
        base, prefixes, first = 1024, ["", "Ki", "Mi", "Gi", "Ti"], 0
    else:
        base, prefixes, first = 1000, ["p", "n", "u", "m", ""], -4
    power = math.floor(math.log(value, base) + 1e-9) if value > 0 else 0
    power = min(max(power, first), first + len(prefixes) - 1)
    return f"{value / base**power:.4g} {prefixes[power - first]}{unit}"


def printable(name: str) -> str:
    return name if name.isprintable() else ascii(name)


def slowest(layers: list[Layer], count: int) -> list[tuple[int, Layer]]:
    """With their numbers, and in their order."""
    ranked = sorted(enumerate(layers, 1), key=lambda each: -each[1].seconds)
    return sorted(ranked[:count], key=lambda each: each[0])


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in rows
    ]


def _cells(figures: Figures) -> list[str]:
    return [
        f"{figures.vectors:,}",
        f"{figures.cycles:,}",
        quantity(figures.seconds, "s"),
        quantity(figures.host_seconds, "s"),
        f"{figures.speedup:.2f}x",
        quantity(figures.joules, "J"),
        quantity(figures.host_joules, "J"),
        f"{figures.bank_use:.1%}",
        quantity(figures.bus_bytes, "B"),
        f"{figures.error:.1e}",
    ]


def _which(report: Totals, figure: str) -> str:
    numbers = [str(n) for n, layer in enumerate(report.layers, 1) if getattr(layer, figure)]
    rest = len(numbers) - MOST_NAMED_LAYERS
    more = f" and {rest} more" if rest > 0 else ""
    return f"layer{'s' * (len(numbers) > 1)} {', '.join(numbers[:MOST_NAMED_LAYERS])}{more}"


def notes(report: Totals) -> list[str]:
    found = []
    if report.refusals:
        found.append(
            f"Refused as larger than the memory: {_which(report, 'refusals')}. The host "
            "multiplied in fp32 instead, which counts at the host's time and energy."
        )
    if report.evictions or report.reloads:
        found.append(
            f"The weights do not fit together. Matrices evicted: {report.evictions:,}; loaded "
            f"again: {report.reloads:,}, which counts in the cycles. More stacks would hold more."
        )
    if report.overflows:
        found.append(
            f"Results that overflowed the device's format, and are not in the error: "
            f"{report.overflows:,}, in {_which(report, 'overflows')}."
        )
    if report.setup_cycles:
        speedup = report.host_seconds / (report.seconds + report.setup_seconds)
        found.append(
            "Setting up (first loads, and programs for the units) is left out. It would add "
            f"{quantity(report.setup_seconds, 's')}, for a speed-up of {speedup:.2f}x."
        )
    if report.batching_host_seconds < report.host_seconds:
        found.append(
            "The host goes through a sequence step by step. Against one that multiplies all its "
            f"inputs at once, the speed-up is {report.batching_host_seconds / report.seconds:.2f}x."
        )
    if report.aten_ops:
        found.append(f"Ops that ran on aten, and are not in the figures: {report.aten_ops:,}.")
    if len(report.memories) > 1:
        found.append("The total adds up several memories; reset_stats() between them parts them.")
    return found


def describe_memory(memory: Memory) -> list[str]:
    values = memory.parameters
    return [
        f"{memory.preset}: {values['stacks']} x {values['channels']} channels, {values['format']}, "
        f"{quantity(memory.resident_bytes, 'B')} of {quantity(memory.capacity_bytes, 'B')} in use, "
        f"ceiling {memory.ceiling:.3g}x",
        f"  Unconfirmed: {printable('; '.join(memory.unconfirmed)) or 'nothing is marked'}.",
    ]


def describe(report: Totals) -> str:
    if not report.layers:
        return NOTHING
    rows = [_HEADINGS.split(",")]
    for number, layer in slowest(report.layers, MOST_LISTED_LAYERS):
        place = f" on {layer.preset}" if len(report.memories) > 1 else ""
        name = f"{number} {printable(layer.name)}{place}{' (refused)' * layer.refusals}"
        rows.append([name, f"{layer.outputs}x{layer.inputs}", *_cells(layer)])
    *table, total = aligned([*rows, ["total", "", *_cells(report)]])
    if (rest := len(report.layers) - MOST_LISTED_LAYERS) > 0:
        table.append(f"... and {rest:,} quicker layers, which the JSON has")
    return "\n".join(
        [
            "PIM report. Times and energies are modelled, and cover the matrix products only.",
            "The host saturates the same memory. The error is relative, against fp32.",
            *table,
            total,
            *(line for memory in report.memories for line in describe_memory(memory)),
            *(f"Note: {note}" for note in notes(report)),
        ]
    )
