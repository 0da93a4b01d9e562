"""A case is a random module as source text, and a way to call it."""

import dataclasses
import itertools
import linecache
import random
import sys
import types

import torch
from forms import with_statistics

from . import statements

ROUTES = ["eager", "scripted", "traced", "frozen", "dynamo"]
OPTIONS = {
    "placement": ["always", "always", "auto"],
    "storage": ["auto", "auto", "auto", "image", "buffer"],
    "kernels": ["auto", "auto", "auto", "auto", "cpu", "gpu"],
    "queue": ["in-order", "out-of-order"],
    "copies": ["separate", "auto"],
    "weights": ["auto", "auto", "compare"],
}
RAW_WRITES = ["kept pointer", "kept view"]
WEIGHT_CHANGES = ["in place", "data", "one element", "new data", "state dict", "fused step"]
WEIGHT_CHANGES += RAW_WRITES * 2
NOT_FINITE = ["nan", "inf"]
INPUT_CHANGES = ["longer", "wider", "empty", "strided", "mask", "zero patch", "spike", *NOT_FINITE]
# With the change of the weights that comes between the two passes.
BACKWARD = {"backward": None, "noise, backward": "data", "step, backward": "fused step"}
CALL_CHANGES = [*BACKWARD, "inference mode", "training mode", "write a result"]
MOST_ELEMENTS = 60_000
LARGEST_VALUE = 30

_numbers = itertools.count()


@dataclasses.dataclass(frozen=True)
class Step:
    """Computes `v<number>` from the values `v<x>` and `v<y>`. The input is `v0`."""

    number: int
    x: int
    y: int
    expression: str
    layer: str | None

    def text(self, owner="self."):
        return self.expression.format(x=f"v{self.x}", y=f"v{self.y}", m=f"{owner}m{self.number}")


@dataclasses.dataclass(frozen=True)
class Case:
    seed: int
    shape: tuple[int, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]
    route: str
    device: str
    options: tuple[tuple[str, str], ...]
    changes: tuple[str, ...]  # Each is followed by a call.

    def source(self):
        layers = [f"self.m{step.number} = {step.layer}" for step in self.steps if step.layer]
        body = [f"v{step.number} = {step.text()}" for step in self.steps]
        results = "".join(f"v{number}, " for number in self.results)
        return "\n".join(
            [
                "class Model(nn.Module):",
                "    def __init__(self):",
                *(f"        {line}" for line in ["super().__init__()", *layers]),
                "    def forward(self, v0):",
                *(f"        {line}" for line in [*body, f"return ({results})"]),
                "",
            ]
        )

    def model(self):
        """Each has a class of its own, since TorchScript keeps one plan for a class."""
        module = types.ModuleType(f"random_module_{next(_numbers)}")
        module.__file__, source = f"{module.__name__}.py", self.source()
        lines = source.splitlines(keepends=True)
        linecache.cache[module.__file__] = (len(source), None, lines, module.__file__)
        sys.modules[module.__name__] = module
        vars(module).update(_scope())
        exec(compile(source, module.__file__, "exec"), vars(module))
        torch.manual_seed(self.seed)
        return with_statistics(module.Model())

    def __str__(self):
        return (
            f"seed {self.seed}: {self.route} on {self.device}, input {list(self.shape)}, "
            f"{dict(self.options)}, changes {list(self.changes)}\n{self.source()}"
        )


def _scope():
    return {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}


def _is_usable(value):
    return 0 < value.numel() <= MOST_ELEMENTS and value.abs().max() < LARGEST_VALUE


def _draw_steps(rng, shape):
    scope, steps, wanted = _scope() | {"v0": torch.randn(shape)}, [], rng.randint(2, 12)
    for _ in range(20 * wanted):
        last = len(steps)
        x = last if rng.random() < 0.75 else rng.randint(0, last)
        value = scope[f"v{x}"]
        alike = [n for n in range(last + 1) if scope[f"v{n}"].shape == value.shape]
        y = rng.choice(alike) if rng.random() < 0.7 else rng.randint(0, last)
        heavy = not steps or rng.random() < 0.35
        step = Step(last + 1, x, y, *statements.draw(rng, value, heavy=heavy))
        try:
            if step.layer:
                scope[f"m{step.number}"] = eval(step.layer, scope).eval()
            scope[f"v{step.number}"] = result = eval(step.text(owner=""), scope)
        except (RuntimeError, ValueError, IndexError, TypeError):
            continue
        if _is_usable(result):
            steps.append(step)
        if len(steps) == wanted:
            break
    return tuple(steps)


@torch.no_grad()
def draw_case(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    batch, width = rng.choice([1, 1, 2, 3, 9]), rng.choice(statements.WIDTHS)
    rows, columns = rng.randint(1, 20), rng.randint(1, 20)
    image = (min(batch, 3), width, rows, columns)
    if rng.random() < 0.15:
        image = (1, min(width, 8), 4 * rows, 4 * columns)
    shape = rng.choice([(batch, width), (rows, batch, width), (batch, width, rows), image, image])
    steps = _draw_steps(rng, shape)
    results = {len(steps), *rng.choices(range(len(steps) + 1), k=rng.randint(0, 3))}
    device = rng.choice(["cpu", "accel"])
    options = {name: rng.choice(values) for name, values in OPTIONS.items()}
    options["enable"] = rng.choice(["1", "1", "1", "pim", "texture", "opencl", "texture,opencl"])
    changes = rng.choices(WEIGHT_CHANGES, k=2) + rng.choices(INPUT_CHANGES + CALL_CHANGES, k=4)
    rng.shuffle(changes)
    route = ROUTES[seed % len(ROUTES)]
    if route == "traced" and any("LSTM" in (step.layer or "") for step in steps):
        # The trace drops the checks of the shape, and stock's kernel then reads out of bounds.
        changes = [change for change in changes if change not in ("wider", "longer")]
    return Case(
        seed, shape, steps, (*sorted(results),), route, device, (*options.items(),), (*changes,)
    )
