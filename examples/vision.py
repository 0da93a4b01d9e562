"""A convnet on an OpenCL device: the best GPU, or else a CPU runtime such as PoCL.

    python examples/vision.py

The first run on a machine builds the kernels, which takes some seconds.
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


@torch.no_grad()
def main() -> None:
    print("Device:", torch.get_device_module("accel").get_device_name(), flush=True)
    torch.manual_seed(0)
    model, image = classifier().eval(), torch.rand(1, 3, 224, 224)
    expected = model(image)
    cpu_time = median_milliseconds(lambda: model(image))

    # TorchScript lets the whole model become one partition, whose values stay on the device.
    fused = torch.jit.script(model.to("accel"))
    # A GPU gets the convs without this. A CPU runtime would first have to prove faster.
    with torch_accel.options(placement="always"):
        print(torch_accel.explain(fused, image.to("accel")))
        logits = fused(image.to("accel")).cpu()
        device_time = median_milliseconds(lambda: fused(image.to("accel")).cpu())

    print(f"Largest difference from the CPU: {(logits - expected).abs().max():.0e}")
    print(f"Measured: {device_time:.2f} ms an image with its copies; eager CPU {cpu_time:.2f} ms")


if __name__ == "__main__":
    main()
