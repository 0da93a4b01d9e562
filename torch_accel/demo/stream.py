"""A plain `nn.LSTM` that is called once per frame, as in a live stream."""

import copy

import torch
from torch import nn

from .comparison import Job, Outcome, compare

_SIZE = 256
_FRAMES = 100


def _streamer(lstm: nn.LSTM, frames: torch.Tensor) -> Job:
    def stream() -> torch.Tensor:
        state, outputs = None, []
        for frame in frames:
            output, state = lstm(frame, state)
            outputs.append(output)
        return torch.cat(outputs)

    return stream


def _describe(outputs: torch.Tensor) -> str:
    first = ", ".join(f"{value:.4f}" for value in outputs[-1, 0, :3].tolist())
    return f"after {len(outputs)} frames the {_SIZE} outputs start {first} (random weights)"


def run() -> Outcome:
    torch.manual_seed(0)
    lstm = nn.LSTM(_SIZE, _SIZE).eval()
    frames = torch.randn(_FRAMES, 1, 1, _SIZE)
    stock = _streamer(copy.deepcopy(lstm), frames)
    return compare(stock, _streamer(lstm, frames), {"enable": "1"}, _describe, "a frame", _FRAMES)
