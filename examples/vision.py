"""A convnet on the CPU's vector units, and then in OpenCL textures.

    python examples/vision.py

The first run on a machine builds the OpenCL kernels, which takes some seconds.
"""

import statistics
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

import torch_accel


def block(inputs: int, outputs: int) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU())


def classifier() -> nn.Module:
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)]
    return nn.Sequential(block(3, 16), block(16, 32), block(32, 64), *head)


def median_milliseconds(call: Callable[[], Tensor]) -> float:
    seconds = []
    for _ in range(20):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) * 1e3


def show(model: nn.Module, image: Tensor, expected: Tensor) -> None:
    print(torch_accel.explain(model, image))
    print(f"Largest difference from stock: {(model(image).cpu() - expected).abs().max():.0e}")
    print(f"Measured: {median_milliseconds(lambda: model(image).cpu()):.2f} ms an image")


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    model, image = classifier().eval(), torch.rand(1, 3, 224, 224)
    expected = model(image)
    print(f"Measured on stock PyTorch: {median_milliseconds(lambda: model(image)):.2f} ms an image")

    # TorchScript lets the whole model become one partition.
    with torch_accel.options(enable="1"):
        fused = torch.jit.script(model)
        show(fused, image, expected)

    # A GPU gets the convs of accel tensors without these options.
    print("Device:", torch.get_device_module("accel").get_device_name(), flush=True)
    with torch_accel.options(storage="image", placement="always"):
        show(fused.to("accel"), image.to("accel"), expected)


if __name__ == "__main__":
    main()
