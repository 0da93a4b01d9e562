"""`python -m torch_accel demo`: four models, each beside stock PyTorch."""

import warnings

import torch

from . import speech, stream, text, vision
from .assets import UnavailableError


def run() -> int:
    """Return 1 if a result differs from stock's. A part whose inputs are missing is skipped."""
    warnings.filterwarnings("ignore", r"`torch\.jit\.")  # Its deprecation.
    status = 0
    for title, part in (
        ("Silero VAD finds the speech in a recording", speech.run),
        ("ResNet-18 names the subject of a photo", vision.run),
        ("An nn.LSTM runs one frame at a time", stream.run),
        ("SmolLM2 continues a text", text.run),
    ):
        print(f"\n{title}", flush=True)
        try:
            with torch.no_grad():
                outcome = part()
        except UnavailableError as error:
            print(f"  skipped: {error}")
            continue
        print(outcome, flush=True)
        status |= not outcome.agrees
    return status
