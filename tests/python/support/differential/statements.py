"""Draws expressions on a tensor `{x}`. `{y}` is an earlier value, and `{m}` the step's layer.

A draw need not be valid: the generator keeps those that stock PyTorch accepts.
"""

WIDTHS = [1, 2, 3, 4, 5, 7, 8, 15, 16, 17, 24, 33, 64, 70]


def _each(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


POINTWISE = _each("""
    {x}.relu(); {x}.sigmoid(); {x}.tanh(); -{x}; {x}.abs(); {x}.square(); {x}.sin(); {x}.erf()
    F.gelu({x}); F.gelu({x}, approximate='tanh'); F.silu({x}); F.elu({x}, 0.7); F.relu6({x} * 3)
    F.hardswish({x}); F.hardsigmoid({x}); F.softplus({x}, 2.0, 3.0); F.leaky_relu({x}, -0.5)
    F.hardtanh({x}, -0.3, 0.8); F.mish({x}); {x}.clamp(min=-0.2); {x}.clamp(0.4, -0.4)
    {x}.clamp(max=2.0).exp(); ({x}.abs() + 0.5).log(); ({x} * {x} + 1).rsqrt(); {x}.pow(3)
    ({x}.abs() + 0.5).sqrt(); ({x}.abs() + 1).reciprocal(); ({x}.abs() + 0.5).pow(-1.5)
    {x} * 0.5 + 1; 2 - {x}; {x} / 3; {x} * 0; {x}.double().tanh().to({x}.dtype); {x}.cumsum(-1)
    F.dropout({x}, 0.5, False); {x}.clone(); {x}.contiguous(); {x}.detach(); {x}.flip(-1)
    {x} + torch.ones_like({x}); {x}.tril(); {x} * {x}.size(-1) / 16
""")
IN_PLACE = _each("""
    {x}.relu_(); {x}.sigmoid_(); {x}.tanh_(); {x}.mul_(0.5); {x}.add_(1); {x}.clamp_(-0.5, 0.5)
    F.silu({x}, True); F.hardswish({x}, True); {x}.neg_(); {x}.add_({y}.tanh(), alpha=2)
    {x}.mul_({y}.sigmoid()); {x}.copy_({y} * 2); {x}[0].zero_(); {x}[..., :1].fill_(0.5)
    {x}[..., ::2].mul_(-1); {x}.sub_({x}.mean()); {x}.add_({x})
""")
BINARY = _each("""
    {x} + {y}; {x} - {y}; {x} * {y}; {x} / ({y}.abs() + 1); torch.add({x}, {y}, alpha=-0.5)
    torch.maximum({x}, {y}); torch.minimum({x}, {y} + 0.1); {x} * {y}.mean(); {y} - {x}[:1]
    torch.lerp({x}, {y}, 0.3); torch.addcmul({x}, {x}, {y}); {x} + {y}[..., :1]
    torch.where({x} > {y}, {x}, {y}); {x} @ {y}.transpose(-1, -2) / {x}.size(-1)
    {x} * {y}.mean([-1, -2], True).sigmoid(); F.scaled_dot_product_attention({x}, {y}, {y})
    {x} + 1 if bool({x}.size(0) > 1) else {x} * {y}
""")
ALONG_AXES = _each("""
    {x}.softmax(A); {x}.log_softmax(A); {x}.mean(A, True); {x}.sum(A) / 4; {x}.amax(A, True)
    {x}.max(A)[0]; {x} - {x}.mean([A, B], True); {x}.var(A, False, True); {x}.transpose(A, B)
    torch.linalg.vector_norm({x}, 2, [A], True); {x}.transpose(A, B).contiguous()
    {x}.movedim(A, B); {x}.unsqueeze(A); {x}.squeeze(A); {x}.select(A, -1); {x}.flatten(A)
    {x}.narrow(A, 1, {x}.size(A) - 1); {x}.chunk(2, A)[-1]; {x}.chunk(3, A)[0]; {x}.unbind(A)[0]
    {x}.split(4, A)[-1]; {x}.unfold(A, 2, 1); {x}.unflatten(A, [-1, 2]); {x}[:, 1::2]
    torch.cat([{x}, {y}], A); torch.cat([{y}, {x}, {x}], A); torch.stack([{x}, {y}], A)
    {x}.reshape({x}.size(0), -1); {x}.reshape({x}.size(0), {x}.size(1), -1, 2)
    {x}.mean(A, True).expand_as({x}); F.pad({x}, [1, 2], value=0.5); F.pad({x}, [2, 0, -1, 1])
    F.pad({x}, [2, 1], 'reflect'); F.pad({x}, [1, 2, 2, 1], 'reflect')
    F.pad({x}, [0, 2, 1, 1], 'replicate'); F.pixel_shuffle({x}, 2); F.pixel_unshuffle({x}, 2)
    F.channel_shuffle({x}, 2); {x}.contiguous(memory_format=torch.channels_last)
""")


def table_op(random, x):
    expression = random.choice(random.choice([POINTWISE, IN_PLACE, BINARY, ALONG_AXES]))
    for name in "AB":
        expression = expression.replace(name, str(random.randrange(-1, max(x.dim(), 1))))
    return expression, None


def linear(random, x):
    layer = f"nn.Linear({x.size(-1)}, {random.choice(WIDTHS)}, bias={random.random() < 0.7})"
    uses = ["{m}({x})"] * 3 + ["{x} @ {m}.weight.t()", "F.linear({x}, {m}.weight[1:] * 2)"]
    return random.choice(uses), layer


def conv(random, x):
    pick, axes, inputs = random.choice, x.dim() - 2, x.size(1)

    def per_axis(*choices):
        return pick([(pick(choices),) * axes, tuple(pick(choices) for _ in range(axes))])

    if axes == 2 and random.random() < 0.2:  # What Winograd's kernel takes, if it is wide.
        return "{m}({x})", f"nn.Conv2d({inputs}, {pick(WIDTHS[-6:])}, 3, padding={pick([0, 1, 2])})"
    groups = pick([1, 1, 1, inputs, pick([g for g in range(1, inputs + 1) if inputs % g == 0])])
    outputs = groups * (pick(WIDTHS) if groups == 1 else pick([1, 1, 2, 5]))
    kind = pick(["Conv"] * 5 + ["ConvTranspose"])
    padding = pick([per_axis(0, 1, 1, 2)] * 5 + ["same"])
    extra = "output_padding=1" if kind != "Conv" else "padding_mode='reflect'"
    return "{m}({x})", (
        f"nn.{kind}{axes}d({inputs}, {outputs}, {per_axis(1, 1, 2, 3, 3, 3, 5)}, "
        f"stride={per_axis(1, 1, 1, 2, 3)}, padding={padding!r}, dilation={per_axis(1, 1, 1, 2)}, "
        f"groups={groups}, bias={random.random() < 0.7}, {pick([extra, '', '', ''])})"
    )


def recurrent(random, x):
    pick, hidden = random.choice, random.choice(WIDTHS)
    kind, sizes = pick(["LSTM", "GRU", "RNN"]), f"{x.size(-1)}, {hidden}"
    bias = f"bias={random.random() < 0.8}"
    if x.dim() < 3 and random.random() < 0.7:
        uses = ["{m}({x})", "{m}({x}, {m}({x}))"]
        return pick(uses) + pick(["[0]", "[1]"]), f"nn.{kind}Cell({sizes}, {bias})"
    own = {"LSTM": f"proj_size={hidden // 2}", "GRU": "", "RNN": "nonlinearity='relu'"}[kind]
    layer = (
        f"nn.{kind}({sizes}, {pick([1, 1, 2])}, {bias}, batch_first={random.random() < 0.5}, "
        f"bidirectional={random.random() < 0.3}, {pick([own, '', ''])})"
    )
    return pick(["{m}({x})[0]", "{m}({x})[1][-1]", "{m}({x}, {m}({x})[1])[0]"]), layer


def norm(random, x):
    channels, affine = x.size(1), random.random() < 0.7
    layers = [
        *[f"nn.BatchNorm{max(x.dim() - 2, 1)}d({channels}, affine={affine})"] * 3,
        f"nn.GroupNorm({random.choice([1, 2, channels])}, {channels}, 0.1, {affine})",
        f"nn.LayerNorm({x.size(-1)}, 0.1, {affine})",
        f"nn.RMSNorm({x.size(-1)}, 0.1, {affine})",
        f"nn.PReLU({random.choice([1, channels])})",
    ]
    return "{m}({x})", random.choice(layers)


def remember(random, x):
    """A buffer is the state between calls."""
    uses = [
        "{x} + {m}.running_mean.mul_(0.5).add_({x}.detach().mean())",
        "{x} * {m}.running_mean.copy_({m}.running_mean.tanh() + {x}.detach().amax())",
        "{m}.weight.expand_as({x}) * 1",
    ]
    return random.choice(uses), f"nn.BatchNorm1d({x.size(-1)})"


def resample(random, x):
    pick, axes = random.choice, x.dim() - 2
    size = pick([2, 3])
    window = f"{size}, {pick([1, 2, 3])}, {pick([0, 1])}, ceil_mode={random.random() < 0.4}"
    target = tuple(pick([1, 2, 3, 7, 12]) for _ in range(axes))
    scale = pick([f"size={target}", f"scale_factor={pick([0.5, 1.5, 2.0])}"])
    smooth = "linear" if axes == 1 else "bilinear"
    layers = [
        f"nn.MaxPool{axes}d({window}, dilation={pick([1, 1, 2])})",
        f"nn.AvgPool{axes}d({window}, count_include_pad={random.random() < 0.5})",
        f"nn.Adaptive{pick(['Avg', 'Avg', 'Max'])}Pool{axes}d({target})",
        f"nn.Upsample({scale})",
        f"nn.Upsample({scale}, mode='{smooth}', align_corners={random.random() < 0.5})",
    ]
    return "{m}({x})", random.choice(layers)


def draw(random, x, *, heavy):
    """An expression and the source of its layer, if it has one."""
    engines = [linear, recurrent] if x.dim() else [table_op]
    light = [table_op] * 12 + [norm, norm, remember] * (x.dim() > 1)
    if x.dim() in (3, 4):
        engines += [conv] * (2 if x.dim() == 3 else 10)
        light += [resample] * 3
    return random.choice(engines if heavy else light)(random, x)
