"""Small models that between them launch every OpenCL kernel of the texture engine."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn


@dataclass(frozen=True)
class Case:
    name: str
    model: nn.Module
    shape: tuple[int, ...] = (2, 5, 7, 6)
    # Whether to run its convs with each block size too.
    sweeps: bool = False


class _AfterConv(nn.Module):
    """A conv draws the ops after it onto the device."""

    def __init__(self, function: Callable[[Tensor], Tensor], channels: int = 10) -> None:
        super().__init__()
        self.conv = nn.Conv2d(5, channels, 1)
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(self.conv(x))


class _Residual(nn.Module):
    def __init__(self, channels: int, groups: int, activation: nn.Module) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1, groups=groups)
        self.norm = _norm(channels)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.activation(self.norm(self.conv(x)) + x)
        return y


def _norm(channels: int) -> nn.BatchNorm2d:
    norm = nn.BatchNorm2d(channels)
    for tensor in norm.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    return norm


def _activations(x: Tensor) -> Tensor:
    functions: list[Callable[[Tensor], Tensor]] = [
        *(F.relu6, F.leaky_relu, F.elu, F.softplus, torch.sigmoid, torch.tanh, F.silu, F.gelu),
        *(F.mish, F.hardswish, F.hardsigmoid, torch.exp, torch.square),
    ]
    return torch.cat([function(x) for function in functions], 2)


def _arithmetic(x: Tensor) -> Tensor:
    size = x.abs() + 1
    return torch.maximum(x / size.sqrt(), size.log()) - torch.minimum(x * size.rsqrt(), x.sum())


def cases() -> list[Case]:
    return [
        Case("conv 1x1", nn.Conv2d(5, 19, 1), sweeps=True),
        Case("conv 3x3, residual", _Residual(18, 1, nn.ReLU()), (1, 18, 6, 5), sweeps=True),
        Case("depthwise conv, residual", _Residual(5, 5, nn.ReLU6()), sweeps=True),
        Case("strided depthwise conv", nn.Conv2d(24, 24, 3, 2, 1, groups=24), (2, 24, 7, 6)),
        Case("strided, dilated conv", nn.Conv2d(5, 3, (3, 2), (2, 1), (1, 2), (1, 3))),
        Case("groups of whole slices", nn.Conv2d(8, 24, 2, groups=2), (2, 8, 4, 3)),
        Case("groups within slices", nn.Conv2d(6, 9, 2, groups=3), (2, 6, 4, 3)),
        Case("transposed conv", nn.ConvTranspose2d(5, 3, 3, (2, 4), 1, (1, 0))),
        Case("conv1d", nn.Sequential(nn.Conv1d(5, 6, 3), nn.MaxPool1d(2)), (1, 5, 270)),
        Case("conv with PReLU", _Residual(5, 1, nn.PReLU(5))),
        Case("activations", _AfterConv(_activations, 3)),
        Case("arithmetic", _AfterConv(lambda x: _arithmetic(x[:1, :1]))),
        Case("broadcasts", _AfterConv(lambda x: x * x.mean((2, 3), True) + x.amax(1, True))),
        Case("max pool, norm", _AfterConv(nn.Sequential(nn.MaxPool2d(3, 2, 1), _norm(10)))),
        Case("average pool", _AfterConv(nn.AvgPool2d(3, 2, 1, True, False))),
        Case("adaptive pool", _AfterConv(nn.AdaptiveAvgPool2d((3, 4)))),
        Case("nearest upsampling", _AfterConv(nn.Upsample(scale_factor=2))),
        Case("bilinear upsampling", _AfterConv(nn.Upsample((9, 4), mode="bilinear"))),
        Case("split and join", _AfterConv(lambda x: torch.cat([x[:, 4:8], x[:, 8:]], 1))),
        Case("the same within slices", _AfterConv(lambda x: torch.cat([x[:, 7:], x], 1))),
        Case("padding", _AfterConv(lambda x: F.pad(F.pad(x, [1] * 4, "reflect"), [0, 2], value=3))),
        Case("flatten, linear", _AfterConv(nn.Sequential(nn.Flatten(), nn.Linear(84, 7)), 2)),
    ]
