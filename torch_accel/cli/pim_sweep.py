"""A model's modelled speed-up, by batch size and count of stacks."""

import json
import math
from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path

from _torch_accel.simulation import plot, text
from _torch_accel.simulation.report import Report, checked_suffix, report_at

MOST_BATCH = 1024
_POINT_FIGURES = ("cycles", "seconds", "host_seconds", "speedup", "joules", "host_joules")


@dataclass(frozen=True)
class Sweep:
    title: str
    report: Report  # Of one call, on the first count of stacks.
    output_error: float
    points: dict[int, dict[int, Report]]  # By stacks, then by batch.
    first_losses: dict[int, int | None]  # By stacks: the batch from which the host wins.

    def __str__(self) -> str:
        batches = next(iter(self.points.values()))
        rows = [["stacks", *(f"batch {batch}" for batch in batches), "the host wins"]]
        for stacks, by_batch in self.points.items():
            loss = self.first_losses[stacks]
            verdict = f"from batch {loss}" if loss else f"at no batch up to {MOST_BATCH}"
            first = next(iter(by_batch.values()))
            remarks = ", evicts" * bool(first.reloads) + ", refuses" * bool(first.refusals)
            speedups = [f"{point.speedup:.2f}x" for point in by_batch.values()]
            rows.append([f"{stacks}{remarks}", *speedups, verdict])
        return "\n".join(
            [
                f"{self.title}, one call",
                str(self.report),
                f"The outputs differ from stock PyTorch's by {self.output_error:.1e} (relative).",
                "",
                "Modelled speed-up, where a batch is that many of these inputs at once:",
                *text.aligned(rows),
            ]
        )

    def to_json(self) -> str:
        points = [
            {"stacks": stacks, "batch": batch, "host_wins": point.speedup < 1}
            | {name: getattr(point, name) for name in (*_POINT_FIGURES, "reloads", "refusals")}
            for stacks, by_batch in self.points.items()
            for batch, point in by_batch.items()
        ]
        facts = {
            "model": self.title,
            "modelled": True,
            "output_error": self.output_error if math.isfinite(self.output_error) else None,
            "sweep": points,
            "host_wins_from_batch": self.first_losses,
            "report": json.loads(self.report.to_json()),
        }
        return json.dumps(facts, indent=1)

    def save(self, path: Path) -> None:
        """Write the sweep, or for .csv the command trace, as the name's ending says."""
        suffix = checked_suffix(path)
        if suffix in plot.SUFFIXES:
            speedups = {
                stacks: {batch: point.speedup for batch, point in by_batch.items()}
                for stacks, by_batch in self.points.items()
            }
            plot.draw_sweep(f"{self.title}, {self.report.memories[0].preset}", speedups, path)
        elif suffix == ".csv":
            self.report.save(path)
        else:
            path.write_text(f"{self.to_json() if suffix == '.json' else self}\n", encoding="utf-8")


def first_loss() -> int | None:
    """The least batch at which the host wins. By bisection, since the speed-up only falls."""
    batches = range(MOST_BATCH + 1)
    first = bisect_left(batches, True, lo=1, key=lambda batch: report_at(batch).speedup < 1)
    return first if first <= MOST_BATCH else None
