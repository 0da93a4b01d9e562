"""What the contenders run. Each function returns a job: one call of a model, giving a tensor."""

import importlib.util
import sys
from pathlib import Path

import torch
from torch import nn

# The demo's models, without the package around them: importing that would end "stock".
sys.path.append(str(Path(importlib.util.find_spec("torch_accel").origin).with_name("demo")))
import assets
from resnet import ResNet18


def lstm(hidden, steps, batch=1, grad=False):
    model, x = nn.LSTM(hidden, hidden).eval(), torch.randn(steps, batch, hidden)
    state = (torch.randn(1, batch, hidden), torch.randn(1, batch, hidden))
    return torch.enable_grad()(lambda: model(x, state)[0]) if grad else lambda: model(x, state)[0]


def lstm_cell(hidden, batch=1, weight_norm=False):
    cell, x = nn.LSTMCell(hidden, hidden).eval(), torch.randn(batch, hidden)
    if weight_norm:
        nn.utils.parametrizations.weight_norm(cell, "weight_hh")
    state = (torch.randn(batch, hidden), torch.randn(batch, hidden))
    return lambda: cell(x, state)[0]


def silero_vad():
    """The whole recording, a chunk at a time."""
    model = torch.jit.load(assets.silero_vad_file())
    chunks = assets.recording().unfold(0, 512, 512).unsqueeze(1)

    def detect():
        model.reset_states()
        return torch.cat([model(chunk, assets.SAMPLE_RATE) for chunk in chunks])

    return detect


def _prepare(model, form):
    if form == "eager":
        return model
    scripted = torch.jit.script(model)
    if form == "scripted":
        return scripted
    frozen = torch.jit.freeze(scripted)
    return torch.jit.optimize_for_inference(frozen) if form == "optimized" else frozen


def resnet18(form, device="cpu"):
    """Random weights: the time does not depend on them. The copies to and from accel count."""
    model, x = ResNet18().eval(), torch.randn(1, 3, 224, 224)
    if device == "accel":
        import torch_accel  # noqa: F401
    model = _prepare(model.to(device), form)
    return lambda: model(x.to(device)).cpu()


def tiny_convnet(form):
    """So small that any cost per call shows."""
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3))
    model, x = _prepare(model.eval(), form), torch.randn(1, 3, 16, 16)
    return lambda: model(x)
