"""Pretrained ResNet-18, frozen, on accel tensors, with its convs on textures."""

import copy

import torch

from .. import _device_module
from .._native import problem_of
from . import assets
from .comparison import Outcome, compare
from .resnet import ResNet18


def run() -> Outcome:
    try:
        device_name = _device_module.get_device_name()
    except (RuntimeError, ValueError) as error:
        raise assets.UnavailableError(problem_of(error)) from error
    photo, labels = assets.photo(), assets.imagenet_labels()
    stock = ResNet18().eval()
    stock.load_state_dict(assets.resnet_weights(18))

    print(f"  on {device_name}; a first run compiles the kernels, which takes seconds", flush=True)
    frozen = torch.jit.freeze(torch.jit.script(copy.deepcopy(stock).to("accel")))

    def describe(logits: torch.Tensor) -> str:
        shares, classes = logits[0].softmax(0).topk(3)
        return ", ".join(
            f"{labels[index]} {share:.0%}"
            for share, index in zip(shares.tolist(), classes.tolist(), strict=True)
        )

    return compare(
        lambda: stock(photo),
        lambda: frozen(photo.to("accel")).cpu(),
        {"enable": "1", "placement": "always", "storage": "image"},
        describe,
        "a photo",
    )
