"""Mixed precision on accel: autocast with CUDA's policies, and the gradient scaler."""

import copy

import pytest
import torch
import torch.nn.functional as F
from helpers import WARM_UP_CALLS, assert_same, clone_to, compiled, counted
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.nn.utils.rnn import pack_padded_sequence
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

import torch_accel

ROUGHLY = {"rtol": 0.05, "atol": 0.05}


@pytest.fixture(params=[torch.float16, torch.bfloat16], ids=["float16", "bfloat16"])
def low(request):
    return request.param


@pytest.fixture(params=["auto", "always"])
def _placements(request):
    with torch_accel.options(placement=request.param):
        yield


# x is float32, h has autocast's type and d is float64; each is 4 x 4. v is a float32 vector, and i
# holds indices.
STATEMENTS = [
    "x @ x",
    "x @ h",
    "d @ d",
    "F.linear(h, x, v)",
    "F.conv2d(x.view(1, 1, 4, 4), x.view(4, 1, 2, 2), v)",
    "torch.einsum('ij,jk->ik', x, h)",
    "torch.linalg.multi_dot([x, h, x])",
    "F.scaled_dot_product_attention(x, h, x)",
    "torch.mm(x, x, out=torch.empty_like(x))",
    "h.exp()",
    "h**2",
    "h.clone().exp_()",
    "F.layer_norm(h, [4], v, v)",
    "F.group_norm(h, 2, v, v)",
    "F.batch_norm(h, None, None, v, v, True)",
    "F.mse_loss(h, x)",
    "F.cross_entropy(h, i)",
    "F.interpolate(h.view(1, 4, 4), scale_factor=2)",
    "h.softmax(1)",
    "h.softmax(1, dtype=h.dtype)",
    "h.sum(0)",
    "i.sum()",
    "d.sum()",
    "h.norm()",
    "torch.ops.aten.norm.Scalar(h, 2)",
    "torch.ops.aten.norm.ScalarOpt_dim(h, 1, [0], False)",
    "torch.addcmul(h, h, x)",
    "torch.addcmul(h, h, h)",
    "h.index_put((i,), x)",
    "torch.dot(h.diagonal(), v)",
    "h.relu() + h",
    "torch.cat([h, x])",
]


def result_of(statement, device, low):
    x = torch.linspace(0.1, 1, 16, device=device).view(4, 4)
    tensors = {"x": x, "h": x.to(low), "d": x.double(), "i": torch.arange(4, device=device)}
    return eval(statement, {"torch": torch, "F": F, "v": x.diagonal()} | tensors)


def type_on_cuda(statement, low):
    """Fake tensors reach CUDA's autocast kernels, with no GPU."""
    torch.set_autocast_enabled("cuda", True)
    torch.set_autocast_dtype("cuda", low)
    try:
        with FakeTensorMode():
            return result_of(statement, "cuda:0", low).dtype
    finally:
        torch.set_autocast_enabled("cuda", False)


@pytest.mark.parametrize("statement", STATEMENTS)
def test_an_op_gets_the_type_that_it_has_on_cuda(statement, low):
    with torch.autocast("accel", low):
        got = result_of(statement, "accel", low)
    assert got.dtype == type_on_cuda(statement, low)
    assert_same(got.double(), result_of(statement, "cpu", torch.float32).double(), **ROUGHLY)


def test_blocks_nest_and_leave_the_cpu_alone():
    x = torch.ones(2, 2, device="accel")
    with torch.autocast("accel"):
        types = [(x @ x).dtype, (x.cpu() @ x.cpu()).dtype]
        with torch.autocast("accel", enabled=False):
            types.append((x @ x).dtype)
        with torch.autocast("accel", torch.bfloat16):
            types.append((x @ x).dtype)
        types.append((x @ x).dtype)
    with torch.autocast("cpu"):
        types.append((x @ x).dtype)
    half, single = torch.float16, torch.float32
    assert types == [half, single, single, torch.bfloat16, half, single]


@pytest.mark.parametrize("cache_enabled", [True, False])
def test_a_weight_is_cast_once_in_a_block(cache_enabled):
    weight = torch.ones(2, 2, device="accel", requires_grad=True)

    def cast_of_weight():
        return torch.mm(weight, weight).grad_fn.next_functions[0][0]

    with torch.autocast("accel", cache_enabled=cache_enabled):
        first = cast_of_weight()
        assert (cast_of_weight() is first) == cache_enabled
    weight.detach().mul_(2)
    with torch.autocast("accel"):
        assert torch.mm(weight, weight).tolist() == [[8, 8], [8, 8]]


def test_binary_cross_entropy_is_refused():
    x = torch.full((2,), 0.5, device="accel")
    with torch.autocast("accel"), pytest.raises(RuntimeError, match="BCEWithLogitsLoss"):
        F.binary_cross_entropy(x, x)


def small_network():
    layers = [nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(16, 8)]
    return nn.Sequential(*layers, nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 3), nn.Sigmoid())


def check_step(reference, model, x, low, *, calls=1):
    """Return the output of a step under autocast, after comparing it and the gradients."""
    reference.zero_grad()
    want = tree_leaves(reference(x))[0]
    want.square().mean().backward()
    for _ in range(calls):
        model.zero_grad()
        with torch.autocast("accel", low):
            got = tree_leaves(model(x.to("accel")))[0]
        got.float().square().mean().backward()
    assert_same(got.float(), want, **ROUGHLY)
    ours, theirs = (
        torch.cat([p.grad.flatten() for p in m.parameters()]) for m in (model, reference)
    )
    assert (ours.cpu() - theirs).norm() < 0.05 * theirs.norm()
    return got


@pytest.mark.usefixtures("_placements")
@pytest.mark.parametrize("form", ["eager", "traced", "dynamo"])
def test_training_follows_float32(form, low):
    reference, x = small_network(), torch.randn(6, 2, 4, 4)
    model = compiled(form, clone_to("accel", reference), x.to("accel"))
    assert check_step(reference, model, x, low, calls=WARM_UP_CALLS + 2).dtype == low


def test_a_scripted_model_trains_unoptimised(low):
    """TorchScript's own derivatives know only the CPU's and CUDA's autocast."""
    reference, x = small_network(), torch.randn(6, 2, 4, 4)
    model = compiled("scripted", clone_to("accel", reference))
    with torch.jit.optimized_execution(False):
        assert check_step(reference, model, x, low, calls=WARM_UP_CALLS + 2).dtype == low


@pytest.mark.usefixtures("no_grad")
@pytest.mark.parametrize("form", ["scripted", "frozen", "traced", "dynamo"])
def test_a_fused_model_steps_aside(form):
    eager = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3)).eval().to("accel")
    x = torch.randn(1, 8, device="accel")
    model = compiled(form, eager, x)
    with torch_accel.options(placement="always"):
        for _ in range(WARM_UP_CALLS):
            model(x)
        with torch.autocast("accel"):
            assert_same(model(x), eager(x))
            assert model(x).dtype == torch.float16
        y, counts = counted(model, x)
    assert (y.dtype, counts["fusion_groups"]) == (torch.float32, 1)


@pytest.mark.usefixtures("_placements")
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell])
@pytest.mark.parametrize("is_training", [True, False])
def test_recurrent_layers_run_in_low_precision(kind, is_training, low):
    reference = kind(6, 8).train(is_training)
    model, x = clone_to("accel", reference), torch.randn(3, 6)
    assert check_step(reference, model, x, low).dtype == low
    with torch.no_grad(), torch.autocast("accel", low):
        assert {y.dtype for y in tree_leaves(model(x.to("accel")))} == {low}


def test_packed_and_compiled_recurrent_layers():
    reference, x = nn.LSTM(6, 8), torch.randn(3, 2, 6)
    model = clone_to("accel", reference)
    assert check_step(reference, compiled("dynamo", model), x, torch.float16).dtype == torch.float16
    packed = pack_padded_sequence(x, [3, 2])
    with torch.autocast("accel"):
        got = model(packed.to("accel"))[0].data
    assert_same(got, reference(packed)[0].data.half(), **ROUGHLY)


def test_a_float32_layer_keeps_its_gradients_when_backward_runs_under_autocast():
    reference, x = nn.LSTM(6, 8).eval(), torch.randn(3, 1, 6)
    model = clone_to("accel", reference)
    reference(x)[0].sum().backward()
    loss = model(x.to("accel"))[0].sum()
    with torch.autocast("accel", torch.bfloat16):
        loss.backward()
    assert_same(model.weight_hh_l0.grad, reference.weight_hh_l0.grad)


@pytest.mark.usefixtures("no_grad")
def test_the_transformer_shortcuts_take_mixed_types():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    reference, x = nn.Sequential(nn.Linear(8, 8), layer).eval(), torch.randn(2, 3, 8)
    model, moved = clone_to("accel", reference), x.to("accel")
    with torch.autocast("accel"):
        assert_same(model(moved), reference(x), **ROUGHLY)
        attended = model[1].self_attn(moved, moved, moved)[0]
    assert_same(attended, layer.self_attn(x, x, x)[0].half(), **ROUGHLY)


def test_a_checkpoint_recomputes_under_autocast():
    layer, x = nn.Linear(4, 4).to("accel"), torch.randn(2, 4, device="accel")
    with torch.autocast("accel"):
        losses = [
            layer(x).tanh().sum(),
            checkpoint(lambda: layer(x).tanh().sum(), use_reentrant=False),
        ]
    assert_same(*(torch.autograd.grad(loss, layer.weight) for loss in losses))


def test_a_pin_says_that_autocast_is_in_its_way():
    model = nn.LSTM(4, 4).eval().to("accel")
    torch_accel.place(model, "pim")
    with torch.no_grad(), torch.autocast("accel"), pytest.raises(RuntimeError, match="autocast"):
        model(torch.zeros(1, 4, device="accel"))


def scaled_training(model, device, optimizer_type, fused):
    """The scale and the weights after each step, of which the second overflows."""
    optimizer = optimizer_type(model.parameters(), lr=0.01, fused=fused)
    scaler = torch.amp.GradScaler(device, init_scale=64, growth_interval=2)
    history = []
    for size in (1, torch.inf, 1, 1, 1):
        optimizer.zero_grad()
        x = torch.linspace(-1, 2, 8).view(2, 4).to(device)
        scaler.scale(model(x).square().mean() * size).backward()
        scaler.step(optimizer)
        scaler.update()
        history.append((scaler.get_scale(), copy.deepcopy(model.state_dict())))
    return history


@pytest.mark.usefixtures("_placements")
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW])
def test_the_scaler_skips_a_step_that_overflows(optimizer, fused):
    reference = nn.Linear(4, 3)
    got = scaled_training(clone_to("accel", reference), "accel", optimizer, fused)
    assert [scale for scale, _ in got] == [64, 32, 32, 64, 64]
    assert_same(got[1][1], got[0][1], rtol=0, atol=0)
    assert_same(got, scaled_training(reference, "cpu", optimizer, fused))


def test_the_scaler_saves_gradients_that_half_would_lose():
    layer, x = nn.Linear(4, 1).to("accel"), torch.ones(1, 4, device="accel")
    optimizer = torch.optim.SGD(layer.parameters())
    found = []
    for enabled in (False, True):
        optimizer.zero_grad()
        scaler = torch.amp.GradScaler("accel", enabled=enabled)
        with torch.autocast("accel"):
            loss = layer(x).sum() * 2**-30
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        found.append(layer.bias.grad.item())
    assert found == [0, 2**-30]
