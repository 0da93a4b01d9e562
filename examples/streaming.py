"""A denoiser that gets one frame at a time.

It is plain PyTorch, and only the variable differs between these two runs:

    python examples/streaming.py
    TORCH_ACCEL_ENABLE=1 python examples/streaming.py
"""

import statistics
import time

import torch
from torch import Tensor, nn

BINS = 161  # Of a 20 ms window at 16 kHz.
HIDDEN = 256
FRAMES = 300

State = tuple[Tensor, Tensor]


class Denoiser(nn.Module):
    """Gives each frequency bin a gain between 0 and 1."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(BINS, HIDDEN, num_layers=2)
        self.gains = nn.Linear(HIDDEN, BINS)

    def forward(self, spectrum: Tensor, state: State | None) -> tuple[Tensor, State]:
        features, next_state = self.lstm(spectrum, state)
        return spectrum * self.gains(features).sigmoid(), next_state


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    model = Denoiser().eval()
    state, energy, seconds = None, 0.0, []
    for spectrum in torch.rand(FRAMES, 1, 1, BINS):
        start = time.perf_counter()
        cleaned, state = model(spectrum, state)
        seconds.append(time.perf_counter() - start)
        energy += cleaned.square().sum().item()

    median, tail = statistics.median(seconds), statistics.quantiles(seconds, n=100)[-1]
    print(f"Energy of {FRAMES} frames: {energy:.2f} (random weights)")
    print(f"Measured: {median * 1e6:.0f} us a frame, {tail * 1e6:.0f} us at the 99th percentile")


if __name__ == "__main__":
    main()
