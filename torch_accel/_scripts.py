"""Looks into TorchScript modules."""

from collections.abc import Iterator
from typing import Any

import torch


def script_attributes(module: torch.jit.ScriptModule) -> dict[str, Any]:
    """Of the module itself, without its submodules. Lists and dicts come as copies."""
    listing = torch._C._jit_debug_module_iterators(module._c)["named_attributes"]  # type: ignore[attr-defined]
    return {name: value for name, value in listing if not isinstance(value, torch.ScriptModule)}


def constant_tensors(model: Any) -> Iterator[tuple[Any, list[torch.Tensor]]]:  # noqa: ANN401
    """Each constant of `forward` that is a tensor or a list of them, as frozen weights are."""
    if not isinstance(model, torch.jit.ScriptModule) or not hasattr(model, "forward"):
        return
    graph: Any = model.graph
    for node in graph.findAllNodes("prim::Constant"):
        value = node.output().toIValue()
        items = value if isinstance(value, list) else [value]
        if tensors := [item for item in items if isinstance(item, torch.Tensor) and item.dim()]:
            yield node.output(), tensors
