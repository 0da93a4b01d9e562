"""Functions of one 2x4x6x10 tensor that, with their gradients, launch every kernel of `opencl`."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

SHAPE = (2, 4, 6, 10)


def _indices(x: Tensor, *values: int) -> Tensor:
    return torch.tensor(values).to(x.device)


def _functions(x: Tensor) -> Tensor:
    functions: list[Callable[[Tensor], Tensor]] = [
        *(F.relu, F.elu, F.gelu, F.silu, F.softplus),
        *(torch.sigmoid, torch.tanh, torch.exp, torch.sin, torch.cos),
    ]
    size = x.abs() + 1
    return torch.cat([*(function(x) for function in functions), size.log(), size**1.5, 1 / size])


def _whole_numbers(x: Tensor) -> Tensor:
    counts = ((x > 0).long() * 3 - 1).sum(3, keepdim=True)
    return torch.where(counts > counts.amin(), x, x.mT.argmax(2, keepdim=True).mT.to(x.dtype))


def _embeddings(x: Tensor) -> Tensor:
    table, indices = x.view(-1, 10), _indices(x, 3, 47, 3, 0, 9)
    bags = F.embedding_bag(indices, table, _indices(x, 0, 2, 2), mode="mean")
    return torch.cat([F.embedding(indices, table, padding_idx=0), bags])


def _optimised(x: Tensor) -> Tensor:
    """`torch.optim` would import Triton where it is installed, which crashes beside Oclgrind."""
    by_sgd, by_adam, mean, square = (x.detach().abs() for _ in range(4))
    gradients, steps = [x.detach() + 9], [x.new_ones((), dtype=torch.float32)]
    both = {"lr": 0.1, "weight_decay": 0.0, "maximize": False}
    sgd = {"momentum": 0.0, "dampening": 0.0, "nesterov": False, "is_first_step": False}
    adam = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
    torch.ops.aten._fused_sgd_([by_sgd], gradients, [], **both, **sgd)
    torch.ops.aten._fused_adam_([by_adam], gradients, [mean], [square], [], steps, **both, **adam)
    return x * by_sgd + by_adam


def _dropped(x: Tensor) -> Tensor:
    """Its random numbers are its own, so only their range is compared."""
    kept = F.dropout(torch.ones_like(x), 0.5)
    return x * kept.amax() + kept.amin()


CASES: dict[str, Callable[[Tensor], Tensor]] = {
    "functions": _functions,
    "broadcasts, strides": lambda x: x.transpose(0, 3) * x[0, :, :, :1] - x[1, 2, 3, 4],
    "whole numbers": _whole_numbers,
    "reductions": lambda x: (
        x.mean((0, 2), True) + x.var(3, keepdim=True) + x.expand(9, *SHAPE).mean()
    ),
    "softmax, loss": lambda x: (
        x.softmax(1) + F.cross_entropy(x[0, 0], _indices(x, 0, 9, 1, 1, 5, 2))
    ),
    "norms": lambda x: F.batch_norm(F.layer_norm(x, (10,), x[0, 0, 0]), None, None, training=True),
    "products": lambda x: (x @ x.mT) / 4 + F.linear(x, x[0, 0], x[0, 0, :, 0]) / 4,
    "conv": lambda x: F.conv2d(x, x[:, :2, :3, :2] / 4, x[:, 0, 0, 0], 2, 1, groups=2),
    "pools": lambda x: F.adaptive_avg_pool2d(F.avg_pool2d(F.max_pool2d(x, 3, 1, 1), 2), (2, 3)),
    "embeddings": _embeddings,
    "optimisers": _optimised,
    "dropout": _dropped,
}
