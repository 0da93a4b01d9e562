"""Models as people write them, with no thought of TorchScript."""

import importlib.machinery
import sys
import types

import torch
from torch import nn


class Policy(nn.Module):
    """Of a robot that is controlled step by step."""

    def __init__(self):
        super().__init__()
        self.hidden = nn.ModuleList([nn.Linear(48, 256), nn.Linear(256, 256)])
        self.head = nn.Linear(256, 12)

    def forward(self, observation):
        for layer in self.hidden:
            observation = torch.tanh(layer(observation))
        return self.head(observation)


class Denoiser(nn.Module):
    """Masks one frame of a spectrum, from that and the two before it."""

    def __init__(self, bins=257, width=128):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(bins, width, 3), nn.LayerNorm(width)
        self.first, self.second = nn.GRUCell(width, width), nn.GRUCell(width, width)
        self.mask = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, bins), nn.Sigmoid()
        )

    def forward(self, frame, past, first, second):
        frames = torch.cat([past, frame.unsqueeze(-1)], -1)
        first = self.first(self.norm(self.conv(frames).squeeze(-1)).relu(), first)
        second = self.second(first, second)
        return frame * self.mask(second), frames[..., 1:], first, second


class Unhelped(nn.Module):
    """No engine has its layers."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Sequential(nn.Conv3d(2, 2, 1), nn.GELU()) for _ in "abc"))

    def forward(self, x):
        return self.layers(x).cumsum(-1)


class Impure(nn.Module):
    """Small modules, none of which can be captured."""

    class Gate(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    def __init__(self):
        super().__init__()
        self.gates = nn.Sequential(*(self.Gate() for _ in range(8)))

    def forward(self, x):
        return self.gates(x)


class Logits(nn.Module):
    """Only for the peers' export."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x).logits


def hub_resnet():
    from transformers import AutoModelForImageClassification

    return AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")


def pesto():
    """It imports torchaudio for reading files, which does not load beside PyTorch's CPU wheel."""
    absent = types.ModuleType("torchaudio")
    absent.__spec__ = importlib.machinery.ModuleSpec("torchaudio", None)
    sys.modules["torchaudio"] = absent
    try:
        from pesto import load_model
    finally:
        del sys.modules["torchaudio"]
    return load_model("mir-1k_g7", step_size=10.0, sampling_rate=16000, streaming=True)


# How to make each, and the shapes of its inputs.
MODELS = {
    "policy": (Policy, [(1, 48)]),
    "denoiser": (Denoiser, [(1, 257), (1, 257, 2), (1, 128), (1, 128)]),
    "microsoft/resnet-50": (hub_resnet, [(1, 3, 224, 224)]),
    "pesto": (pesto, [(1, 160)]),
    "conv3d stack": (Unhelped, [(1, 2, 4, 4, 4)]),
    "gates": (Impure, [(1, 8)]),
}
