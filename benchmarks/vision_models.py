"""Vision architectures from their papers, written the way that model zoos write them."""

import importlib.util
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

# The demo's models, without the package around them: importing that would end "stock".
sys.path.append(str(Path(importlib.util.find_spec("torch_accel").origin).with_name("demo")))
import assets as assets
from resnet import ResNet18, ResNet50


def unit(inputs, outputs, size=1, stride=1, groups=1, activation=None):
    layers = [
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
    ]
    return nn.Sequential(*layers, *([activation(inplace=True)] if activation else []))


class Excitation(nn.Module):
    def __init__(self, channels, narrow, activation=nn.ReLU, gate=nn.Hardsigmoid):
        super().__init__()
        squeeze, excite = nn.Conv2d(channels, narrow, 1), nn.Conv2d(narrow, channels, 1)
        self.layers = nn.Sequential(nn.AdaptiveAvgPool2d(1), squeeze, activation(), excite, gate())

    def forward(self, x):
        return self.layers(x) * x


class InvertedResidual(nn.Module):
    def __init__(self, inputs, wide, outputs, stride, size=3, activation=nn.ReLU6, gate=None):
        super().__init__()
        self.adds = stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            *([unit(inputs, wide, activation=activation)] if wide != inputs else []),
            unit(wide, wide, size, stride, wide, activation),
            *([gate] if gate else []),
            unit(wide, outputs),
        )

    def forward(self, x):
        return x + self.layers(x) if self.adds else self.layers(x)


class MobileNetV2(nn.Sequential):
    """Sandler et al., 2018."""

    def __init__(self):
        layers, inputs = [unit(3, 32, 3, 2, activation=nn.ReLU6)], 32
        for factor, outputs, depth, stride in [
            (1, 16, 1, 1),
            (6, 24, 2, 2),
            (6, 32, 3, 2),
            (6, 64, 4, 2),
            (6, 96, 3, 1),
            (6, 160, 3, 2),
            (6, 320, 1, 1),
        ]:
            for i in range(depth):
                layers.append(
                    InvertedResidual(inputs, factor * inputs, outputs, 1 if i else stride)
                )
                inputs = outputs
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(1280, 1000)]
        super().__init__(*layers, unit(inputs, 1280, activation=nn.ReLU6), *head)


class MobileNetV3(nn.Sequential):
    """The large one of Howard et al., 2019."""

    def __init__(self):
        layers, inputs = [unit(3, 16, 3, 2, activation=nn.Hardswish)], 16
        for i, (size, wide, outputs, stride, excites) in enumerate(
            [
                (3, 16, 16, 1, False),
                (3, 64, 24, 2, False),
                (3, 72, 24, 1, False),
                (5, 72, 40, 2, True),
                (5, 120, 40, 1, True),
                (5, 120, 40, 1, True),
                (3, 240, 80, 2, False),
                (3, 200, 80, 1, False),
                (3, 184, 80, 1, False),
                (3, 184, 80, 1, False),
                (3, 480, 112, 1, True),
                (3, 672, 112, 1, True),
                (5, 672, 160, 2, True),
                (5, 960, 160, 1, True),
                (5, 960, 160, 1, True),
            ]
        ):
            activation = nn.ReLU if i < 6 else nn.Hardswish
            gate = Excitation(wide, (wide // 4 + 7) // 8 * 8) if excites else None
            layers.append(InvertedResidual(inputs, wide, outputs, stride, size, activation, gate))
            inputs = outputs
        layers += [
            unit(inputs, 960, activation=nn.Hardswish),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        ]
        head = [nn.Linear(960, 1280), nn.Hardswish(True), nn.Dropout(0.2, True)]
        super().__init__(*layers, *head, nn.Linear(1280, 1000))


class Fire(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        narrow = outputs // 8
        self.squeeze = nn.Conv2d(inputs, narrow, 1)
        self.points = nn.Conv2d(narrow, outputs // 2, 1)
        self.windows = nn.Conv2d(narrow, outputs // 2, 3, padding=1)

    def forward(self, x):
        x = self.squeeze(x).relu_()
        return torch.cat([self.points(x).relu_(), self.windows(x).relu_()], 1)


class SqueezeNet(nn.Sequential):
    """Version 1.1 of Iandola et al., 2016."""

    def __init__(self):
        layers, inputs = [nn.Conv2d(3, 64, 3, 2), nn.ReLU(True)], 64
        for stage in [[128, 128], [256, 256], [384, 384, 512, 512]]:
            layers.append(nn.MaxPool2d(3, 2, ceil_mode=True))
            for outputs in stage:
                layers.append(Fire(inputs, outputs))
                inputs = outputs
        head = [nn.Dropout(), nn.Conv2d(512, 1000, 1), nn.ReLU(True), nn.AdaptiveAvgPool2d(1)]
        super().__init__(*layers, *head, nn.Flatten())


def double_conv(inputs, outputs):
    return nn.Sequential(
        unit(inputs, outputs, 3, activation=nn.ReLU), unit(outputs, outputs, 3, activation=nn.ReLU)
    )


class Up(nn.Module):
    def __init__(self, outputs, bilinear):
        super().__init__()
        if bilinear:
            self.up = nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True)
        else:
            self.up = nn.ConvTranspose2d(2 * outputs, outputs, 2, 2)
        self.convs = double_conv((3 if bilinear else 2) * outputs, outputs)

    def forward(self, x, skip):
        x = self.up(x)
        rows, columns = skip.size(2) - x.size(2), skip.size(3) - x.size(3)
        x = F.pad(x, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        return self.convs(torch.cat([skip, x], 1))


class UNet(nn.Module):
    """After Ronneberger et al., 2015, with padded convs and both usual ways of going up."""

    def __init__(self, width=16):
        super().__init__()
        widths = [width << level for level in range(4)]
        self.downs = nn.ModuleList(map(double_conv, [3, *widths[:-1]], widths))
        self.bottom = double_conv(widths[-1], 2 * widths[-1])
        self.ups = nn.ModuleList(map(Up, reversed(widths), [False, True, False, True]))
        self.classes = nn.Conv2d(width, 2, 1)

    def forward(self, x):
        skips: list[torch.Tensor] = []
        for down in self.downs:
            skips.append(down(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for up in self.ups:
            x = up(x, skips.pop())
        return self.classes(x)


class EfficientNet(nn.Sequential):
    """B0 of Tan and Le, 2019."""

    def __init__(self):
        layers, inputs = [unit(3, 32, 3, 2, activation=nn.SiLU)], 32
        for factor, outputs, depth, stride, size in [
            (1, 16, 1, 1, 3),
            (6, 24, 2, 2, 3),
            (6, 40, 2, 2, 5),
            (6, 80, 3, 2, 3),
            (6, 112, 3, 1, 5),
            (6, 192, 4, 2, 5),
            (6, 320, 1, 1, 3),
        ]:
            for i in range(depth):
                wide = factor * inputs
                gate = Excitation(wide, inputs // 4, nn.SiLU, nn.Sigmoid)
                layers.append(
                    InvertedResidual(inputs, wide, outputs, 1 if i else stride, size, nn.SiLU, gate)
                )
                inputs = outputs
        head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(1280, 1000)]
        super().__init__(*layers, unit(inputs, 1280, activation=nn.SiLU), *head)


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        y = x.permute(0, 2, 3, 1)
        y = F.layer_norm(y, self.normalized_shape, self.weight, self.bias, self.eps)
        return y.permute(0, 3, 1, 2)


class ConvNeXtBlock(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.scale = nn.Parameter(torch.rand(width))

    def forward(self, x):
        return x + (self.scale * self.mlp(self.conv(x).permute(0, 2, 3, 1))).permute(0, 3, 1, 2)


class ConvNeXt(nn.Sequential):
    """After Liu et al., 2022, at half the width of their smallest."""

    def __init__(self, width=48):
        layers = [nn.Conv2d(3, width, 4, 4), ChannelNorm(width)]
        for stage, depth in enumerate([3, 3, 9, 3]):
            if stage:
                layers += [ChannelNorm(width), nn.Conv2d(width, 2 * width, 2, 2)]
                width *= 2
            layers += [ConvNeXtBlock(width) for _ in range(depth)]
        head = [nn.AdaptiveAvgPool2d(1), ChannelNorm(width), nn.Flatten(), nn.Linear(width, 1000)]
        super().__init__(*layers, *head)


def silu_unit(inputs, outputs, size=1, stride=1):
    return unit(inputs, outputs, size, stride, activation=nn.SiLU)


class CrossStage(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        half = outputs // 2
        self.split, self.join = silu_unit(inputs, outputs), silu_unit(3 * half, outputs)
        self.inner = nn.Sequential(silu_unit(half, half, 3), silu_unit(half, half, 3))

    def forward(self, x):
        kept, x = self.split(x).chunk(2, 1)
        return self.join(torch.cat([kept, x, x + self.inner(x)], 1))


class Detector(nn.Module):
    """Like the YOLO family: a pyramid, and boxes decoded from a distribution for each side."""

    def __init__(self, width=16, classes=80, bins=16):
        super().__init__()
        w = [width << level for level in range(5)]
        self.stem, self.bins = silu_unit(3, width, 3, 2), bins
        self.downs = nn.ModuleList(
            nn.Sequential(silu_unit(n, 2 * n, 3, 2), CrossStage(2 * n, 2 * n)) for n in w[:4]
        )
        self.pooled = silu_unit(3 * w[4], w[4])
        self.ups = nn.ModuleList(CrossStage(3 * n, n) for n in (w[3], w[2]))
        self.heads = nn.ModuleList(
            nn.Sequential(silu_unit(n, 64, 3), nn.Conv2d(64, 4 * bins + classes, 1)) for n in w[2:]
        )
        self.register_buffer("distances", torch.arange(float(bins)).view(1, bins, 1, 1))

    def forward(self, x):
        x, skips = self.stem(x), torch.jit.annotate(list[torch.Tensor], [])
        for down in self.downs:
            x = down(x)
            skips.append(x)
        near = F.max_pool2d(skips.pop(), 5, 1, 2)
        levels = [self.pooled(torch.cat([x, near, F.max_pool2d(near, 5, 1, 2)], 1))]
        for up in self.ups:
            skip = skips.pop()
            levels.append(up(torch.cat([F.interpolate(levels[-1], skip.shape[2:]), skip], 1)))
        found = torch.cat([head(levels[2 - i]).flatten(2) for i, head in enumerate(self.heads)], 2)
        sides = found[:, : 4 * self.bins].view(x.size(0), 4, self.bins, -1).transpose(1, 2)
        before, after = F.conv2d(sides.softmax(1), self.distances).squeeze(1).chunk(2, 1)
        return torch.cat(
            [(after - before) / 2, after + before, found[:, 4 * self.bins :].sigmoid()], 1
        )


MODELS = {
    model.__name__: model
    for model in (
        *(ResNet18, ResNet50, MobileNetV2, MobileNetV3, SqueezeNet),
        *(UNet, EfficientNet, ConvNeXt, Detector),
    )
}


@torch.no_grad()
def with_random_weights(name):
    """A model whose values keep their scale from layer to layer, so that its output tests all."""
    model = MODELS[name]()
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
        elif isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.uniform_(0.3, 0.6)
            module.bias.uniform_(0, 0.5)
    model(torch.randn(4, 3, 96, 96))
    return model.eval()
