"""What would an LSTM gain from processing in memory, and how much do the DRAM's timings matter?

    python examples/pim_study.py

No chip is driven: the times and energies are modelled. The errors are those of the simulated
arithmetic, measured against float32.
"""

import torch
from torch import Tensor, nn

import torch_accel
from torch_accel import pim

SIZE = 512
STEPS = 20
MEMORIES = {
    "hbm-sim": pim.preset("hbm-sim"),
    "hbm-sim, 4 stacks": pim.preset("hbm-sim", stacks=4),
    "hbm-sim, slow rows": pim.preset("hbm-sim", timing={"tRP": 60, "tRCD_RD": 60}),
    "aim-sim": pim.preset("aim-sim"),
}


def simulate(model: nn.Module, frames: Tensor, memory: pim.Preset) -> pim.Report:
    with torch_accel.options(enable="pim", pim=memory):
        torch_accel.reset_stats()
        model(frames)
    return pim.report(model)


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    model, frames = nn.LSTM(SIZE, SIZE).eval(), torch.randn(STEPS, 1, SIZE)
    reports = {name: simulate(model, frames, memory) for name, memory in MEMORIES.items()}

    print(reports["hbm-sim"])
    print("\nModelled, each against a host that saturates that memory's own bus:")
    print(f"{'memory':20}{'us a step':>10}{'speed-up':>10}{'less energy':>13}{'error':>9}")
    for name, report in reports.items():
        print(
            f"{name:20}{report.seconds / STEPS * 1e6:10.2f}{report.speedup:9.2f}x"
            f"{report.host_joules / report.joules:12.1f}x{report.error:9.1e}"
        )


if __name__ == "__main__":
    main()
