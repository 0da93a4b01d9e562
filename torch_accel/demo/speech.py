"""Silero VAD's own TorchScript file, on CPU tensors, with each chunk as one `pim` program."""

import itertools

import torch

from . import assets
from .comparison import Job, Outcome, compare

CHUNK_SAMPLES = 512


def chunks_of(audio: torch.Tensor) -> torch.Tensor:
    return audio.unfold(0, CHUNK_SAMPLES, CHUNK_SAMPLES).unsqueeze(1)


def detector(chunks: torch.Tensor) -> Job:
    """A job that gives the probability of speech in each chunk."""
    model = torch.jit.load(assets.silero_vad_file())

    def detect() -> torch.Tensor:
        model.reset_states()
        return torch.cat([model(chunk, assets.SAMPLE_RATE) for chunk in chunks]).flatten()

    return detect


def _describe(probabilities: torch.Tensor) -> str:
    seconds = CHUNK_SAMPLES / assets.SAMPLE_RATE
    spans, start = [], 0
    for is_speech, run in itertools.groupby((probabilities > 0.5).tolist()):
        end = start + len(list(run))
        if is_speech:
            spans.append(f"{start * seconds:.2f} to {end * seconds:.2f} s")
        start = end
    found = f"speech from {', '.join(spans)}" if spans else "no speech"
    return f"{found} in a recording of {start * seconds:.2f} s"


def run() -> Outcome:
    chunks = chunks_of(assets.recording())
    return compare(
        detector(chunks), detector(chunks), {"enable": "1"}, _describe, "a chunk", len(chunks)
    )
