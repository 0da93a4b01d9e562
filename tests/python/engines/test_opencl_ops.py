"""The opencl engine's ops and their gradients, against the CPU."""

import itertools
import math
import zlib

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same, counted
from torch.utils._pytree import tree_leaves

import torch_accel

pytestmark = [pytest.mark.texture, pytest.mark.usefixtures("on_opencl")]

NAN, INF = math.nan, math.inf
TOLERANCES = {
    torch.float32: {},
    torch.float16: {"rtol": 1e-2, "atol": 1e-2},
    torch.bfloat16: {"rtol": 6e-2, "atol": 8e-2},
}


class Inputs:
    """Makes the same operands on any device, and remembers those that get gradients."""

    def __init__(self, device, dtype, rounding, seed):
        self.device, self.dtype, self.rounding, self.leaves = device, dtype, rounding, []
        self.generator = torch.Generator().manual_seed(seed)

    def values(self, *shape):
        values = torch.randn(shape, generator=self.generator).to(self.rounding)
        return values.to(self.dtype).to(self.device)

    def __call__(self, *shape):
        self.leaves.append(self.values(*shape).requires_grad_())
        return self.leaves[-1]

    def ints(self, high, *shape, dtype=torch.long):
        return torch.randint(high, shape, generator=self.generator, dtype=dtype).to(self.device)

    def given(self, values):
        return torch.tensor(values).to(self.device)


def outputs_and_gradients(statement, device, dtype, rounding):
    r = Inputs(device, dtype, rounding, zlib.crc32(statement.encode()))
    outputs = tree_leaves(eval(statement, {"torch": torch, "F": F, "r": r}))
    smooth = [output for output in outputs if output.requires_grad]
    if smooth:
        seeds = [r.values(*output.shape).to(output.dtype) for output in smooth]
        outputs += torch.autograd.grad(smooth, r.leaves, seeds)
    return outputs


def check_statement(statement, dtype=torch.float32):
    got, counts = counted(outputs_and_gradients, statement, "accel", dtype, dtype)
    want = outputs_and_gradients(statement, "cpu", torch.float32, dtype)
    if dtype == torch.float32:
        assert [x.dtype for x in got] == [x.dtype for x in want]
    else:
        assert all(x.dtype == dtype for x in got if x.is_floating_point())
        got = [x.cpu().to(y.dtype) for x, y in zip(got, want, strict=True)]
    assert_same(got, want, **TOLERANCES[dtype])
    assert (counts["opencl_ops"] > 0, counts["aten_ops"]) == (True, 0)


UNARY = "relu sigmoid tanh exp expm1 sin cos erf neg abs".split()  # noqa: SIM905
ACTIVATIONS = "elu gelu silu leaky_relu hardtanh relu6 hardswish hardsigmoid softplus".split()  # noqa: SIM905
FLOATING = [
    *(f"torch.{name}(r(3, 37))" for name in UNARY),
    *(f"(r(5, 9) * 1).{name}_()" for name in UNARY),
    *(f"F.{name}(r(4, 19) * 4)" for name in ACTIVATIONS),
    *(f"(r(41).abs() + 0.5).{name}()" for name in ("log", "log1p", "sqrt", "rsqrt", "reciprocal")),
    "F.gelu(r(4, 19), approximate='tanh')",
    "F.mish(r(4, 19) * 30)",
    "F.elu(r(4, 19) * 1, 0.3, inplace=True)",
    "r(3, 1, 9) + r(4, 1), r(9) - r(2, 9), r(5, 4).t() * r(5), r(7) / (r(3, 7).abs() + 1)",
    "r(20) + 2, 2 - r(20), r(20) * 0.3, r(20) / 3, r(20) ** 2, r(20) ** 3, r(20).abs() ** 1.7",
    "(r(20) * 1).add_(r(20), alpha=0.5).sub_(1).mul_(r(1)).div_(2).pow_(2)",
    "torch.lerp(r(9), r(9), 0.7), torch.addcmul(r(9), r(9), r(2, 9), value=0.1)",
    "torch.maximum(r(9), r(2, 9)), r(9).clamp(-0.5, 0.25), r(9).clamp(max=0.25)",
    "torch.where(r.values(4, 9) > 0, r(9), r(4, 1)), r(4, 9).masked_fill(r.ints(2, 9) == 1, -2)",
    "r(2, 5, 7).tril(), r(7, 5).triu(1), r(3, 4).tril(-9)",
    "r(2, 3, 4, 5).permute(3, 1, 0, 2).contiguous(), r(9, 20)[::2, 1::3].clone()",
    "torch.cat([r(2, 3), r.values(0), r(9, 2).t()], 1)",
    "torch.stack([r(3, 4), r(3, 4)], 2)",
    "r(3, 4, 50).sum(-1), r(30, 4, 11).sum((0, 1), True), r(6, 5, 4).mean(1), r(7, 3).t().mean()",
    "r(5, 33).amax(1), r(5, 33).amin(0), r.values(5, 33).argmax(1), r.values(5, 33).argmin()",
    "r(5, 33).var(1), r(5, 33).std(0, correction=0), torch.var_mean(r(4, 9), 1)",
    "r(5, 33).norm(), r(5, 33).norm(dim=0), torch.dot(r(19), r(19))",
    "r(3, 4, 21).softmax(-1), r(3, 21, 4).softmax(1), r(21, 5).t().log_softmax(0)",
    "F.layer_norm(r(3, 5, 24), (24,), r(24), r(24)), F.layer_norm(r(4, 3, 5), (3, 5), r(3, 5))",
    "F.layer_norm(r(9, 4).t(), (9,)), F.layer_norm(r(2, 6), (2, 6), None, r(2, 6))",
    "F.batch_norm(r(6, 5, 3, 3), None, None, r(5), r(5), True)",
    "F.batch_norm(r(6, 5), r.values(5), r.values(5).abs() + 1, r(5), r(5))",
    "F.batch_norm(r(9, 4, 3), m := r.values(4), v := r.values(4).abs(), training=True), m, v",
    "F.group_norm(r(2, 6, 5, 3).to(memory_format=torch.channels_last), 2)",
    "F.embedding_bag(r.ints(7, 4, 5), r(7, 3), mode='sum'), r.values(5, 4).t().argmax()",
    "r(4, 9, 2).index_select(1, r.ints(9, 11))",
    "r(5, 3).index_add(0, r.ints(5, 7), r(7, 3), alpha=2)",
    "F.group_norm(r(2, 6, 5, 3), 3, r(6), r(6))",
    "F.mse_loss(r(4, 9), r(4, 9)), F.mse_loss(r(4, 9), r(4, 9), reduction='none')",
    "F.cross_entropy(r(9, 5), r.ints(5, 9)), F.nll_loss(r(5), r.given(3))",
    "F.nll_loss(r(9, 5), r.ints(5, 9), r.values(5).abs(), ignore_index=2)",
    "F.nll_loss(r(3, 5), r.given([1, -100, 4]), reduction='none')",
    "F.cross_entropy(r(2, 5, 3, 4), r.ints(5, 2, 3, 4), reduction='sum', ignore_index=0)",
    "F.embedding(r.ints(7, 4, 9), r(7, 19), padding_idx=2)",
    "F.embedding(r.ints(7, 30, dtype=torch.int32), r(9, 3), scale_grad_by_freq=True)",
    "F.embedding_bag(r.ints(7, 20), r(7, 19), r.given([0, 3, 3, 11]), mode='mean', padding_idx=2)",
    "F.embedding_bag(r.ints(7, 9), r(7, 5), r.given([0, 4, 9]), mode='sum', "
    "per_sample_weights=r(9), include_last_offset=True, padding_idx=1)",
    "r.values(4, 9).gather(1, r.ints(9, 3, 5))",
    "F.max_pool2d(r(2, 3, 9, 8), 3, 2, 1), F.max_pool2d(r(3, 9, 8), 2, 1, 0, 2, ceil_mode=True)",
    "F.avg_pool2d(r(2, 3, 9, 8), 3, 2, 1, True, False)",
    "F.avg_pool2d(r(3, 8, 8), (2, 3), 2, 1, True)",
    "F.adaptive_avg_pool2d(r(2, 3, 9, 5), (4, 7)), F.adaptive_avg_pool2d(r(2, 3, 4, 5), 1)",
]
PRODUCTS = [
    "r(13, 9) @ r(9, 35), r(9, 13).t() @ r(35, 9).t(), r(7, 18)[:, ::2] @ r(9, 1)",
    "F.linear(r(2, 5, 9), r(17, 9), r(17))",
    "torch.addmm(r(5, 1), r(5, 3), r(3, 4), beta=0.5, alpha=2)",
    "r(3, 7, 5) @ r(3, 5, 18), torch.baddbmm(r(4), r(2, 3, 5), r(5, 4).expand(2, 5, 4))",
    "r(13, 9) @ r(9), torch.addmv(r(5), r(5, 3), r(3))",
    "F.scaled_dot_product_attention(r(2, 3, 7, 8), r(2, 3, 7, 8), r(2, 3, 7, 4), is_causal=True)",
    "F.conv2d(r(2, 3, 9, 8), r(4, 3, 3, 2) / 4, r(4), (2, 1), (1, 2), (1, 2))",
    "F.conv2d(r(2, 4, 6, 5).to(memory_format=torch.channels_last), r(6, 2, 3, 3) / 4, groups=2)",
    "F.conv1d(r(2, 3, 11), r(3, 1, 3), r(3), 2, 1, groups=3)",
    "F.conv_transpose2d(r(2, 4, 3, 4), r(4, 3, 3, 3) / 4, r(6), 2, 1, 1, groups=2)",
]
EXACT = [
    "r.ints(9, 3, 11) * 3 - r.ints(9, 11), r.ints(9, 11) + 2**60",
    "r.ints(9, 11) / 2, -r.ints(9, 11), r.values(21).relu().bool()",
    "r.ints(9, 11) * 0.5, r.ints(200, 11, dtype=torch.uint8) * 2, r.ints(9, 11).exp()",
    "[f(r.ints(3, 4, 11), r.ints(3, 11)) for f in (torch.eq, torch.ne, torch.lt, torch.ge)]",
    "r.values(19) > 0.1, r.values(19).half() <= 0.1, (r.ints(9, 19) + 2**40) == 2**40 + 1",
    "~(m := r.values(19) > 0), m & (r.values(3, 19) > 0), m | True",
    "(m := r.values(19) > 0).logical_not(), m * r.values(19)",
    "(m := r.values(3, 19) > 1).any(1), m.all(), m.sum(0), r.ints(9, 3, 19).max(1)",
    "[(r.values(21) * 9).to(t) for t in (torch.long, torch.int32, torch.int16, torch.int8)]",
    "[r.ints(99, 21).to(t) for t in (torch.float, torch.half, torch.bfloat16, torch.uint8)]",
    "r.values(21).half(), r.values(21).bfloat16().float(), r.values(4, 9).t().fill_(3)",
    "r.values(3, 9)[1].zero_()._base, torch.ones(5, dtype=torch.long, device=r.device)",
    "r.values(300, 701).sum(0), r.values(300, 701).mean(), r.values(3, 70001).max(1)",
    "r.values(400, 300) @ r.values(300, 50) / 10",
    "r.values(2, 1, 3, 1, 2, 2, 2, 3).permute(7, 6, 5, 4, 3, 2, 1, 0) + 1",
]


@pytest.mark.parametrize("statement", FLOATING + PRODUCTS + EXACT)
def test_float32(statement, family):
    check_statement(statement)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("statement", FLOATING + PRODUCTS)
def test_half_storage(statement, dtype):
    check_statement(statement, dtype)


def test_clblast_multiplies_when_it_is_asked_for():
    with torch_accel.options(gemm="clblast"), torch.profiler.profile() as profile:
        for statement in PRODUCTS:
            check_statement(statement)
    kernels = {event.name for event in profile.events()}
    assert "clblast_gemm" in kernels
    assert "multiply" not in kernels


SPECIAL = [NAN, INF, -INF, 0.0, -0.0, 1.0, -3.0, 3.0, 1e-30, 1e30, -1e30, 100.0, -100.0]


def slope(function, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(function(x).sum(), x)


@pytest.mark.parametrize(
    "statement",
    [
        *(f"torch.{name}(x)" for name in [*UNARY, "log", "sqrt", "rsqrt", "sign", "isnan"]),
        *(f"F.{name}(x)" for name in ACTIVATIONS if name != "gelu"),
        "x ** 0.5, x ** 2, x ** -1, x.clamp(0, 1), x.clamp(NAN), x.half(), x.bfloat16(), x.bool()",
        "[f(x, x[:, None]) for f in (torch.add, torch.div, torch.maximum, torch.pow, torch.le)]",
        "x.max(0), x[1:].min(0), x.argmax(), x.sum(), x[3:].norm(INF), x[2:8].softmax(0)",
        "x[2].expand(2, 3).softmax(1), torch._safe_softmax(x[2].expand(2, 3), 1)",
        "F.max_pool2d(x[:12].view(1, 3, 4), 2, 1), x[:4].view(2, 2) @ x[3:7].view(2, 2)",
        "F.gelu(x[5:], approximate='tanh')",
        "slope(lambda x: F.gelu(x * 9, approximate='tanh'), x[11:])",
        "[slope(f, x[:1].repeat(64)) for f in (F.elu, F.hardswish, F.hardtanh, F.relu)]",
        "torch.addmm(x[:2], x[3:7].view(2, 2), x[3:7].view(2, 2), beta=0)",
    ],
)
def test_nan_and_inf_come_out_as_on_the_cpu(statement):
    def run(device):
        return eval(statement, globals() | {"x": torch.tensor(SPECIAL).to(device)})

    got, counts = counted(run, "accel")
    assert_same(got, run("cpu"))
    assert (counts["opencl_ops"] > 0, counts["aten_ops"]) == (True, 0)


@pytest.mark.parametrize(
    "statement",
    [
        "F.embedding(r.given([1, 7]), r(7, 3))",
        "F.embedding(r.given([-1]) + 0, r(7, 3))",
        "F.embedding_bag(r.given([1, 7]), r(7, 3), r.given([0]))",
        "F.embedding_bag(r.given([1, 2]), r(7, 3), r.given([0, 3]))",
        "F.nll_loss(r(2, 3), r.given([0, 3]))",
        "r(2, 3).gather(1, r.given([[3]]))",
        "r(2, 3) + r(4)",
        "r(2, 3) @ r(4, 2)",
        "r(2, 3) @ r(3, 2).half()",
        "r.values(3).add_(r.values(2, 3))",
        "r.values(1).expand(3).add_(1)",
        "(x := r.values(5))[1:].add_(x[:-1])",
        "r.ints(5, 3).add_(0.5)",
        "r.ints(5, 3).add(1, alpha=0.5)",
        "1 - (r.values(3) > 0)",
        "r.values(3).half().masked_fill(r.values(3) > 0, 1e9)",
        "r(2, 3).sum((1, -1))",
        "r(2, 3).softmax(2)",
        "torch.cat([r(2, 3), r(2, 4)])",
        "F.conv2d(r(1, 3, 2, 2), r(4, 3, 3, 3))",
        "F.max_pool2d(r(1, 3, 4, 4), 2, padding=2)",
        "F.layer_norm(r(2, 3), (3,), r(4))",
        "F.elu(r(3) * 1, -1.0, inplace=True)",
    ],
)
def test_bad_input_gets_the_cpu_s_error(statement):
    errors = []
    for device in ("accel", "cpu"):
        with pytest.raises((RuntimeError, IndexError)) as caught:
            outputs_and_gradients(statement, device, torch.float32, torch.float32)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


def test_functions_are_accurate_over_all_magnitudes_side_by_side(family):
    x = torch.randn(4096) * 10 ** torch.empty(4096).uniform_(-12, 12)
    for name in [*UNARY, "log", "log1p", "sqrt", "rsqrt", "reciprocal", "floor"]:
        function = getattr(torch, name)
        assert_same(function(x.to("accel")), function(x), rtol=1e-5, atol=1e-30)


def test_results_have_the_cpu_s_strides():
    def run(x):
        pooled = F.max_pool2d(x, 2), F.batch_norm(x, None, None, training=True)
        return x + 1, x.mT.abs(), x > 0, torch.cat([x, x], 1), F.conv2d(x, x[:, :, :2, :2]), *pooled

    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    assert [y.stride() for y in run(x.to("accel"))] == [y.stride() for y in run(x)]


def test_attention_s_result_is_laid_out_like_the_query():
    q = torch.randn(2, 5, 3, 4).transpose(1, 2)
    got, want = (F.scaled_dot_product_attention(x, x, x) for x in (q.to("accel"), q))
    assert got.stride() == want.stride() == q.stride()


def test_a_mean_is_not_spoilt_by_one_outlier():
    x = torch.randn(100_000).index_fill_(0, torch.tensor(0), 1e4)
    assert_same(torch.var_mean(x.to("accel")), torch.var_mean(x))


def test_small_whole_numbers_of_mixed_signs_compare_as_on_the_cpu():
    pair = torch.tensor([255, 3], dtype=torch.uint8), torch.tensor(-1, dtype=torch.int8)
    assert_same(torch.eq(*(x.to("accel") for x in pair)), torch.eq(*pair))


def test_layer_norm_keeps_its_digits_beside_a_large_mean(family):
    x = 3000 + torch.randn(4, 5000)
    want = F.layer_norm(x.double(), (5000,)).float()
    assert_same(F.layer_norm(x.to("accel"), (5000,)), want, atol=2e-4)


def test_a_long_sum_keeps_its_digits(family):
    total = torch.full((1 << 24,), 0.1).to("accel").sum()
    assert total.item() == pytest.approx(0.1 * 2**24, rel=2e-5)


def test_a_table_s_gradient_has_the_same_bits_on_every_run_and_in_both_families():
    tokens, seed = torch.randint(5, (4000,)).to("accel"), torch.randn(4000, 24).to("accel")
    table = torch.randn(5, 24).to("accel").requires_grad_()
    gradients = []
    for kernels in ("cpu", "cpu", "gpu"):
        with torch_accel.options(kernels=kernels):
            gradients += torch.autograd.grad(F.embedding(tokens, table), table, seed)
    assert all(torch.equal(a.cpu(), b.cpu()) for a, b in itertools.pairwise(gradients))


def test_a_conv_over_a_batch_that_needs_several_pieces():
    check_statement("F.conv2d(r(3, 2, 400, 300) / 30, r(1, 2, 5, 5), padding=2)[..., ::40, ::30]")


@pytest.mark.parametrize("p", [0.1, 0.75])
def test_dropout_has_the_right_statistics_and_gradient(p, family):
    x = torch.ones(300, 1001).to("accel").requires_grad_()
    y, counts = counted(F.dropout, x, p)
    y.backward(torch.ones_like(y))
    kept = (y.cpu() != 0).float()
    assert counts == counts | {"opencl_ops": 1, "aten_ops": 0}
    assert_same((y, x.grad), (kept / (1 - p),) * 2)
    # Five standard deviations: of all elements, and of neighbours both being kept.
    assert kept.mean() == pytest.approx(1 - p, abs=5 * 0.5 / 547)
    assert (kept[:, 1:] * kept[:, :-1]).mean() == pytest.approx((1 - p) ** 2, abs=5 * 0.8 / 547)


def test_dropout_follows_the_generator_s_state():
    x = torch.ones(1000).to("accel")
    state = torch.accel.get_rng_state()
    first, second = F.dropout(x).cpu(), F.dropout(x).cpu()
    torch.accel.set_rng_state(state)
    assert torch.equal(F.dropout(x).cpu(), first)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("form", ["single", "foreach", "fused"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9, "dampening": 0.1, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.5, "nesterov": True, "maximize": True}),
        ("Adam", {"weight_decay": 0.1}),
        ("AdamW", {"amsgrad": True, "maximize": True, "betas": (0.0, 0.5)}),
    ],
)
def test_optimiser_steps(name, settings, form, family):
    def run(device):
        r = Inputs(device, torch.float32, torch.float32, 0)
        weights = [r(3, 11), r()]
        forms = {"foreach": form == "foreach", "fused": form == "fused"}
        optimiser = getattr(torch.optim, name)(weights, lr=0.1, **forms, **settings)
        for _ in range(4):
            for weight in weights:
                weight.grad = r.values(*weight.shape)
            optimiser.step()
        return weights

    got, counts = counted(run, "accel")
    assert_same(got, run("cpu"), atol=1e-5)
    assert (counts["aten_ops"], counts["bytes_to_host"]) == (0, 0)
