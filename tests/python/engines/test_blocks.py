"""The rest of a transformer's block on pim: its light ops, its weights and its types."""

import copy
import math

import pytest
import torch
from captures import Around, follows_stock
from helpers import assert_same, counted, stock
from torch import nn
from torch.nn import functional as F

import torch_accel


@pytest.fixture(autouse=True)
def _switch(no_grad):
    with torch_accel.options(enable="1"):
        yield


def runs_whole(model, *args):
    counts = follows_stock(model, *args, calls=4)
    assert (counts["captured_calls"], counts["aten_ops"], counts["texture_ops"]) == (1, 0, 0)
    return counts


ROOT = math.sqrt(2 / math.pi)
LIGHT = {
    "gelu by erf": lambda y: y * 0.5 * (1.0 + torch.erf(y / math.sqrt(2.0))),
    "gelu by pow": lambda y: 0.5 * y * (1.0 + torch.tanh(ROOT * (y + 0.044715 * y.pow(3.0)))),
    "fast gelu": lambda y: 0.5 * y * (1.0 + torch.tanh(y * ROOT * (1.0 + 0.044715 * y * y))),
    "quick gelu": lambda y: y * torch.sigmoid(1.702 * y),
    "sums also returned": lambda y: (y, y.relu() + y),
    "middle also returned": lambda y: (z := y.relu(), z.exp() * y),
    "gate": lambda y: F.silu(y.chunk(2, -1)[0]) * y.chunk(2, -1)[1],
    "rms norm": lambda y: y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6),
    "layer norm": lambda y: F.layer_norm(y + 100, y.shape[-1:], y[0, 0], y[-1, -1]),
    "group norm": lambda y: F.group_norm(y.mT.contiguous(), 2, y[0, 0], y[-1, -1]),
    "rotary": lambda y: y * (9 * y).cos() + torch.cat([-y[..., 35:], y[..., :35]], -1) * y.sin(),
    "empty pieces": lambda y: torch.cat([torch.tensor([]), y, y[..., 70:], -y], -1),
    "large angles": lambda y: (y[0, 0] * 0 + 1e5).sin(),
    "softmax": lambda y: (y.softmax(-1), y.log_softmax(1), y.softmax(0)),
    "mask": lambda y: y.masked_fill(y[:1] * 0 > 1, 3.0).where(y[..., :1] * 0 == 0, -y),
    "broadcasts": lambda y: y.mT * y[:, None, :, 0] + y[0, 0, :, None] - y[0, 0, 0],
    "casts": lambda y: (y * 0 + 1.003).bfloat16().float() + (y * 0 + 1e5).half(),
}


@pytest.mark.parametrize("rows", [1, 301])
@pytest.mark.parametrize("name", LIGHT)
def test_light_ops_of_any_size_join_the_program(name, rows):
    model = Around(lambda self, x: LIGHT[name](self.wide(x)), wide=nn.Linear(24, 70))
    runs_whole(model, torch.randn(2, rows, 24))


@pytest.mark.parametrize("shape", [(), (70,), (2, 1, 1), (2, 150, 1), (150, 70), (2, 150, 70)])
def test_an_epilogue_broadcasts_its_operand(shape):
    model = Around(lambda self, x, y: (y - self.wide(x)).tanh() / y, wide=nn.Linear(24, 70))
    runs_whole(model, torch.randn(2, 150, 24), torch.rand(shape) + 1)


class InOut(nn.Module):
    """Its weight is [in, out], and is also its embedding."""

    def __init__(self):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.randn(530, 300) / 20), torch.randn(300)

    def forward(self, tokens, x):
        y = torch.addmm(self.bias, x, self.weight) + F.embedding(tokens, self.weight)
        return F.linear(y, self.weight)


@pytest.mark.parametrize("rows", [1, 7, 400])
def test_weights_in_either_layout(rows):
    with torch_accel.options(weights="trusted"):
        runs_whole(InOut(), torch.randint(530, (rows, 2))[:, 0], torch.randn(rows, 530))


@pytest.mark.parametrize("index", [-1, 530])
def test_an_index_outside_the_table_is_stocks_error(index):
    model, x = InOut(), torch.randn(1, 530)
    compiled = torch.compile(model, backend="accel")
    for form in (model, compiled):
        for _ in range(4):
            form(torch.tensor([3]), x)
        with pytest.raises(IndexError, match="index out of range in self"):
            form(torch.tensor([index]), x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
def test_a_lossless_pack_serves_few_rows_and_many_until_a_weight_needs_more_bits(dtype):
    model = nn.Sequential(nn.Linear(512, 300, bias=False), nn.ReLU()).to(dtype).float()
    x, weight = torch.eye(512), model[0].weight
    with torch_accel.options(weights="trusted", placement="always"):
        for rows in (1, 1, 1, 1, 512, 512):
            assert model(x[:rows]).equal(weight.T.relu()[:rows])
        assert torch_accel.stats()["pim_weight_loads"] == 1
        weight[299, 511] = 1 + 2**-20
        assert model(x)[511, 299] == 1 + 2**-20


class Block(nn.Module):
    def __init__(self, width=64):
        super().__init__()
        self.norm, self.scale = nn.LayerNorm(width), nn.Parameter(torch.rand(width) + 0.5)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.gate, self.up = nn.Linear(width, 96), nn.Linear(width, 96)
        self.down = nn.Linear(96, width)

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 4, -1)).transpose(1, 3).unbind(2)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        wide = x.float()
        y = self.scale * (wide * wide.pow(2).mean(-1, keepdim=True).rsqrt()).to(x.dtype)
        return x + self.down(F.silu(self.gate(y)) * self.up(y))


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
def test_a_16_bit_block_is_no_further_from_float32_than_on_stock(dtype, rows):
    model, x = Block().to(dtype), torch.randn(8, rows, 64, dtype=dtype)
    exact = stock(copy.deepcopy(model).float(), x.float())
    with torch_accel.options(placement="always"):
        for _ in range(4):
            got, counts = counted(model, x)
    assert (counts["captured_calls"], counts["aten_ops"], got.dtype) == (1, 0, dtype)
    assert (got - exact).norm() <= (stock(model, x) - exact).norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
def test_a_16_bit_tensor_has_one_value_for_all_its_readers(dtype):
    def body(self, x):
        y, z = self.layer(x), self.layer(-x)
        return (y.float() >= y.topk(2).values[:, 1:]).sum(-1), z - z.clone(), y, y * 1

    model, x = Around(body).to(dtype), torch.randn(8, 8, dtype=dtype)
    for _ in range(4):
        (chosen, difference, y, same), counts = counted(model, x)
    assert counts["captured_calls"] == 1
    assert chosen.ge(2).all()
    assert not difference.any()
    assert y.equal(same)


def test_a_block_is_one_program_in_every_front_end():
    model, x = Block().eval(), torch.randn(2, 300, 64)
    runs_whole(model, x)
    for form in (torch.jit.script(model), torch.compile(model, backend="accel")):
        for _ in range(4):
            got, counts = counted(form, x)
        assert_same(got, stock(model, x))
        assert counts["pim_ops"] >= 10


def test_recycled_results_are_ordinary_tensors():
    model = nn.Sequential(nn.Linear(8, 300), nn.Tanh())
    inputs = [torch.randn(100 + index % 2, 8) for index in range(24)]
    kept = [(x, y) for index, x in enumerate(inputs) if (y := model(x)).numel() and index % 3 == 0]
    assert torch_accel.stats()["captured_calls"] > 16
    for x, y in kept:
        assert y.untyped_storage().nbytes() == y.nbytes
        assert_same(y._lazy_clone().add_(0), stock(model, x))
        assert_same(y.resize_(500, 300)[: len(x)], stock(model, x))


def test_results_do_not_depend_on_the_threads():
    model, x, threads = Block().eval(), torch.randn(1, 300, 64), torch.get_num_threads()
    results = []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append([model(x) for _ in range(6)][-1])
    finally:
        torch.set_num_threads(threads)
    assert results[0].equal(results[1])
