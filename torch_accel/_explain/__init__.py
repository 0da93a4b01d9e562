"""`explain`: runs a model, writes down what happens, and puts the model back as it was."""

import inspect
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import nn
from torch.jit._recursive import wrap_cpp_module

from .._native import WARM_UP_CALLS, native
from .assembly import Record, assemble, captures_in
from .names import Names, module_paths
from .plan import Capture, Partition, Plan
from .state import Snapshot

__all__ = ["Capture", "Partition", "Plan", "explain", "finish_autotuning"]

SCRIPT_TYPES = (torch.jit.ScriptModule, torch.jit.ScriptFunction, torch.ScriptMethod)
MEASURED_CALLS = 7
# The autotuner takes up to 44 calls, and those of a group and of its ops follow each other.
MOST_AUTOTUNING_CALLS = 400
MOST_AUTOTUNING_SECONDS = 120


def finish_autotuning(call: Callable[[], object]) -> bool:
    """Repeat a warmed-up call until `auto` has chosen its engines, and return whether it has."""
    deadline = time.monotonic() + MOST_AUTOTUNING_SECONDS
    for _ in range(MOST_AUTOTUNING_CALLS):
        if native.dry_run(call, hurries=True):
            return True
        if time.monotonic() > deadline:
            break
    return False


def _root_of(model: object) -> nn.Module | None:
    if isinstance(model, torch.ScriptMethod):
        model = wrap_cpp_module(model.owner)
    owner = getattr(getattr(model, "__wrapped__", model), "__self__", model)
    owner = getattr(owner, "_orig_mod", owner)
    return owner if isinstance(owner, nn.Module) else None


def _locator(root: nn.Module | None) -> Callable[[], tuple[str, str]]:
    """It reads Python's stack, because a hook would change the route that some modules take."""
    paths = module_paths(root)

    def locate() -> tuple[str, str]:
        fusion = sys.modules.get("_torch_accel.dynamo.fusion")
        in_graph = getattr(fusion.running, "module", "") if fusion else ""
        if id(native.running_module()) in paths:
            return paths[id(native.running_module())], in_graph
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code is not explain.__code__:
            has_self = "self" in frame.f_code.co_varnames + frame.f_code.co_cellvars
            if has_self and id(frame.f_locals.get("self")) in paths:
                return paths[id(frame.f_locals["self"])], in_graph
            frame = frame.f_back
        return "", in_graph

    return locate


def _without_history(value: object) -> object:
    """An in-place op on the caller's own tensor would change its history for good."""
    if isinstance(value, torch.Tensor) and value.grad_fn is not None:
        return value.detach().requires_grad_().clone()
    return value


def explain(
    model: Callable[..., Any], /, *inputs: object, measure: bool = False, **keywords: object
) -> Plan:
    """Say where each op of `model(*inputs, **keywords)` runs, and why.

    It calls the model several times, in the caller's gradient mode, and then restores its state,
    its inputs and the random generators. With `measure`, it times each partition too.
    """
    if not callable(model):
        raise TypeError(
            f"torch_accel: explain() takes a module or a function, not {type(model).__name__}; "
            "for an exported program, pass torch.compile(program.module(), backend='accel')"
        )
    root = _root_of(model)
    snapshot = Snapshot(root if root is not None else inspect.unwrap(model), (inputs, keywords))

    def call() -> object:
        return model(*map(_without_history, inputs), **keywords)

    def call_and_restore() -> None:
        with snapshot.restoring(with_parameters=False):
            call()

    def record() -> Record:
        with snapshot.restoring(with_parameters=False):
            journal.clear()
            return native.record(lambda: native.with_journal(journal, call), locate)

    journal: list[tuple[nn.Module, str]] = []
    notes, locate = [], _locator(root)
    with snapshot.restoring(with_parameters=True):
        # TorchScript's passes never see the layers of a module that is warmed up with gradients.
        is_script = isinstance(model, SCRIPT_TYPES)
        with torch.set_grad_enabled(torch.is_grad_enabled() and not is_script):
            for _ in range(WARM_UP_CALLS):
                native.dry_run(call_and_restore)
        if not finish_autotuning(call_and_restore):
            notes.append("`auto` is still measuring, so later calls may get another plan.")
        first = record()
        captures = captures_in(journal, root)
        timed = [record() for _ in range(MEASURED_CALLS if measure else 0)]
    if is_script and not first["groups_met"]:
        notes.append(
            "TorchScript has fused nothing: the module has no conv, product or recurrent layer "
            "that an engine knows, or its first two calls were not under torch.no_grad()."
        )
    return assemble(first, timed, Names(model, root, inputs, keywords), notes, captures)
