"""Random Python around random layers: state, side effects, aliases, and changes between calls.

Two copies of one program run call by call, one of them on stock. After each call, all that the
program can see must agree, down to which objects are the same and which tensors share memory.
"""

import collections
import contextlib
import dataclasses
import io
import random
import types
import warnings

import torch

PRELUDE = """
import collections, dataclasses, enum, functools, math, types
import torch, torch.nn.functional as F
from torch import nn

GAIN, LOG, TABLE = 1.0, [], {"shift": 0.25}
Pair = collections.namedtuple("Pair", "first second")

class Mode(str, enum.Enum):
    SOFT, HARD = "soft", "hard"

@dataclasses.dataclass
class Box:
    value: object
    note: str = "box"

def helper(x, slope=0.1, *, bias=0.0):
    return F.leaky_relu(x, slope) + bias

def make_scaler(factor):
    def scale(x): return x * factor
    def set_factor(value):
        nonlocal factor
        factor = value
    return scale, set_factor

class Base(nn.Module):
    offset = 0.5
    def bend(self, x): return x.tanh() + self.offset
    @property
    def doubled(self): return 2 * self.gain
    @staticmethod
    def square(x): return x * x / 4

class Model(Base):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([LAYER, LAYER])
        self.cell, self.norm, self.drop = nn.GRUCell(8, 8), nn.BatchNorm1d(8), nn.Dropout()
        self.register_buffer("window", torch.zeros(2, 8))
        self.register_buffer("level", torch.tensor(2))
        self.gain, self.flag, self.count, self.mode = 1.0, True, 0, Mode.SOFT
        self.state, self.plain = None, torch.ones(2, 8)
        self.items, self.store = [torch.zeros(2, 8), 0.5], {"last": torch.zeros(2, 8), "k": 1}
        self.config = types.SimpleNamespace(eps=0.1)
        self.other = types.SimpleNamespace(eps=0.3)
        self.recent = collections.deque([torch.zeros(2, 8)] * 2, maxlen=2)
        self.scale, self.set_factor = make_scaler(0.5)
        self.act = functools.partial(F.elu, alpha=0.5)
    def bend(self, x): return super().bend(x) / 2
    def forward(self, x, extra=None, *, repeat=1):
        global GAIN
        y = z = self.layers[0](x)
"""
LAYERS = [
    "nn.Linear(8, 8)",
    "nn.Sequential(nn.Linear(8, 8), nn.ReLU(inplace=True))",
    "nn.Sequential(nn.Unflatten(1, (2, 4)), nn.Conv1d(2, 2, 3, padding=1), nn.Flatten())",
    "nn.Sequential(nn.Unflatten(1, (2, 2, 2)), nn.Conv2d(2, 2, 3, padding=1), nn.Flatten())",
    "nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))",
]


def _lines(text):
    return [line.strip().replace(" | ", "\n") for line in text.strip().splitlines()]


PURE = _lines("""
    y = self.layers[1](y)
    for layer in self.layers: y = layer(y).tanh()
    for _ in range(repeat): y = self.layers[-1](y).sin()
    y = sum(layer(y) for layer in reversed(self.layers)) / 3
    y = y * self.gain * GAIN + TABLE["shift"]
    y = helper(y, bias=self.config.eps)
    y = helper(y) * self.doubled
    y = self.bend(y) + self.square(z.tanh())
    y = self.act(self.scale(y))
    y = y.relu() if self.flag else torch.sigmoid(y)
    y = y.softmax(-1) if self.mode == "soft" else y.clamp(0, 1)
    y = y + 1 if getattr(self, "optional", None) else y - 1
    y = y if extra is None else y + extra
    y = y * 2 if extra is x else y
    y = y / math.sqrt(y.shape[-1]) + y.size(0)
    y = y.view(y.shape[0], 2, -1).flip(1).flatten(1)
    y = self.drop(self.norm(y))
    y = y.roll(int(self.level), -1)
    y = torch.where(y > 0, y, z).cumsum(1) / 4
    y = torch.view_as_real(torch.fft.rfft(y, 6)).flatten(1) / 4
    y = y[:, [1, 0, 3, 2, 5, 4, 7, 6]] * torch.tensor(0.5)
    y = y * (2 if isinstance(self.layers[1], nn.Linear) else 1)
    y = y + (self.config is self.other)
    self.config.eps = self.gain / 8; y = y + self.other.eps
    z = y
    z = y[:, :]
    z = x
    z = self.plain
    y = y.clone(); y[:, :2] = 0; y[:, 2] = z[:, 3]
    y.mul_(0.5)
    z.add_(0.125)
    x.mul_(0.5)
    y = y + self.plain[:1]; self.plain.mul_(0.5).add_(0.25)
    y = y + self.window[:1]; self.window[:1].copy_(y[-1:].tanh())
    y = y + self.window[1]; self.window = y[:1].tanh().expand(2, -1)
    self.state = y = self.cell(y, self.state)
    self.count += 1
    self.count += 1; y = y * (self.count % 5 == 0)
    y = y + self.items[0][0] * self.items[1]; self.items[0] = y.tanh()
    y = y + self.store["last"][0] * self.store["k"]; self.store["last"] = y.tanh()
    y = y + self.recent[0][0]; self.recent.append(y.tanh())
    self.kept = Pair(y, [z])
    with torch.no_grad(): y = y.cos()
    try: y = y * self.optional | except AttributeError: pass
""")
IMPURE = _lines("""
    LOG.append(y.shape[0])
    GAIN = -GAIN
    self.set_factor(self.gain / 3)
    print("called", len(LOG))
    y = y + torch.rand(8)
    y = y if y.sum() > 0 else -y
    y = y / (1 + y.abs().max().item())
    y = y + y[y > 0.3].sum().tanh()
    assert self.gain != 3, "three"
    y = y[:, self.level * 3][:, None].expand(-1, 8) + y.gather(1, self.level.expand(1, 1) * 3)
""")
RESULTS = _lines("""
    y
    y, z
    [y, y, x]
    {"y": y, "rest": (z, self.gain, None)}
    Pair(y, y.shape)
    Box(y), self.items
    y.aminmax(dim=1), y[0], y.t()
    y, self.window, self.state
""")
CHANGES = _lines("""
    model.gain = pick(0.5, 3, 1, 1.0)
    GAIN = pick(1.0, -0.5)
    TABLE["shift"] = pick(0.0, 1.0)
    TABLE = {"shift": 0.75}
    model.flag = pick(False, 0, "yes")
    model.mode = pick(*Mode)
    model.optional = pick(2, None)
    vars(model).pop("optional", None)
    model.state = None
    model.count = pick(0, 3)
    model.config.eps = pick(0.1, 0.2)
    model.other = pick(model.config, types.SimpleNamespace(eps=0.1))
    model.set_factor(pick(1, 0.25))
    model.act = pick(F.gelu, torch.tanh, lambda x: x * model.gain)
    model.items[1] = pick(0.1, 0.2)
    model.store["k"] = pick(0, 1)
    model.plain = pick(model.window, x, torch.ones(2, 8), torch.ones(1, 8).expand(2, 8))
    model.level.fill_(pick(0, 1, 2, 3))
    model.layers[1] = pick(nn.Tanh(), model.layers[0], nn.Linear(8, 8))
    model.layers.append(nn.Softsign())
    next(model.parameters()).data.mul_(0.9)
    model.train(pick(True, False, False))
    model.drop.train(pick(True, False))
    Base.offset = pick(0.0, 1.0)
    Base.bend = lambda self, x: x.cos()
    model.bend = torch.atan
    Model.doubled = property(lambda self: 0.5)
    helper.__defaults__ = (pick(0.2, 0.3),)
    helper.__kwdefaults__["bias"] = pick(0.0, 1.0)
    helper.__code__ = (lambda x, slope=0, *, bias=0: x * slope).__code__
    helper = lambda x, **_: x / 2
    math = types.SimpleNamespace(sqrt=float)
    hooks.append(model.layers[0].register_forward_hook(lambda _, args, y: y / 2))
    hooks.append(model.layers[1].register_forward_hook(lambda *_: LOG.append(0)))
    hooks.append(model.register_forward_pre_hook(lambda _, args: (args[0] / 2, *args[1:])))
    hooks.append(model.layers[0].register_forward_hook(lambda *a: a[2] + 1, prepend=True))
    hooks and hooks.pop().remove()
    model.layers[0].forward = torch.tanh
    x = torch.randn(pick(1, 2, 2, 3), 8)
    x = torch.randn(8, 2).t()
    x = torch.randn(2, 7)
    keywords = pick({}, {"repeat": 2}, {"extra": x}, {"extra": torch.ones(8)})
""")


@dataclasses.dataclass(frozen=True)
class Program:
    seed: int
    layer: str
    statements: tuple[str, ...]
    result: str
    changes: tuple[str, ...]  # Each is followed by some calls.

    def source(self):
        body = "\n".join([*self.statements, f"return {self.result}"])
        indented = "".join(f"        {line}\n" for line in body.splitlines())
        return PRELUDE.replace("LAYER", self.layer) + indented

    def __str__(self):
        return "\n".join(
            [
                f"seed {self.seed}: {self.layer}",
                *self.statements,
                f"return {self.result}",
                "changes:",
                *self.changes,
            ]
        )


def draw_program(seed):
    rng = random.Random(seed)
    statements = rng.choices(PURE, k=rng.randint(1, 7)) + rng.choices(IMPURE, k=rng.random() < 0.25)
    rng.shuffle(statements)
    return Program(
        seed, rng.choice(LAYERS), (*statements,), rng.choice(RESULTS), (*rng.choices(CHANGES, k=5),)
    )


def _describe(value, seen, numbers):
    """Its structure as nested lists. The elements of its tensors go into `numbers`."""
    if isinstance(value, (bool, int, float, str, torch.Size)) or value is None:
        return repr(value)
    if callable(value) and not isinstance(value, torch.nn.Module):
        return "function"
    if id(value) in seen:
        return f"object {seen[id(value)][0]}"
    seen[id(value)] = len(seen), value
    if isinstance(value, torch.Tensor):
        numbers.append(value.detach().double().flatten())
        storage = seen.setdefault(
            ("storage", value.untyped_storage().data_ptr()), (len(seen), value)
        )[0]
        strides = [
            stride for stride, size in zip(value.stride(), value.shape, strict=True) if size > 1
        ]
        return [type(value).__name__, value.dtype, [*value.shape], strides, storage]
    if isinstance(value, (tuple, list, set, collections.deque)):
        parts = enumerate(sorted(value) if isinstance(value, set) else value)
    else:
        parts = (value if isinstance(value, dict) else vars(value)).items()
    named = [(key, part) for key, part in parts if "hook" not in str(key)]
    return [type(value).__name__, *([key, _describe(part, seen, numbers)] for key, part in named)]


def play(program):
    """Yields after each call what can be seen, as a structure and as numbers."""
    rng, scope = random.Random(program.seed), {"__name__": "program", "hooks": [], "keywords": {}}
    scope["pick"] = lambda *choices: rng.choice(choices)
    torch.manual_seed(program.seed)
    exec(program.source() + "model, x = Model().eval(), torch.randn(2, 8)", scope)
    results = collections.deque(maxlen=2)  # An earlier result must not be overwritten.
    for index, change in enumerate(["pass", *program.changes]):
        torch.manual_seed(index)
        with contextlib.suppress(TypeError):  # An earlier change may have taken its subject away.
            exec(change, scope)
        for call in range(rng.choice([4, 4, 7, 12])):
            torch.manual_seed(call)
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                try:
                    results.append(scope["model"](scope["x"], **scope["keywords"]))
                except Exception as error:
                    results.append(f"{type(error).__name__}: {error}")
            seen = types.SimpleNamespace(
                results=results,
                printed=printed.getvalue(),
                random=torch.rand(1),
                **{name: scope[name] for name in ("model", "x", "GAIN", "LOG", "TABLE")},
            )
            numbers = []
            yield f"call {call} after {change}", _describe(seen, {}, numbers), torch.cat(numbers)


def _first_difference(got, want):
    if isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        inner = next(_first_difference(a, b) for a, b in zip(got, want, strict=True) if a != b)
        return f"{got[0]} > {inner}"
    return f"{got}, not {want}"


@torch.no_grad()
def difference(program):
    """Empty if there is none."""
    from torch_accel import options

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with options(enable="0"):
            wanted = [*play(program)]
        with options(enable="1"):
            for (where, structure, numbers), (_, want, exact) in zip(
                play(program), wanted, strict=True
            ):
                if structure != want:
                    return f"{where}: {_first_difference(structure, want)}"
                if not exact.abs().max() < 100:
                    break  # A loop that feeds on itself scales up any rounding.
                if not torch.allclose(numbers, exact, rtol=1e-3, atol=1e-4):
                    return f"{where}: off by {(numbers - exact).abs().max():.2g}"
    return ""


def shrink(program):
    for field in ("changes", "statements"):
        for index in reversed(range(len(getattr(program, field)))):
            items = getattr(program, field)
            smaller = dataclasses.replace(program, **{field: items[:index] + items[index + 1 :]})
            if difference(smaller):
                program = smaller
    return program
