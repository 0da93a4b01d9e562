"""Attention on pim: as one op, written out, and over a cache that grows."""

import math

import pytest
import torch
from captures import Around, follows_stock
from helpers import assert_same, counted, seeded, stock
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import torch_accel

attend = F.scaled_dot_product_attention


@pytest.fixture(autouse=True)
def _on_pim(no_grad):
    with torch_accel.options(enable="1", placement="always"):
        yield


def heads(batch, count, rows, depth, transposed=False):
    if transposed:
        return torch.randn(batch, rows, count, depth).transpose(1, 2)
    return torch.randn(batch, count, rows, depth)


def check_alone(*operands, **options):
    got, counts = counted(lambda: attend(*operands, **options))
    want = stock(lambda: attend(*operands, **options))
    assert_same(got, want)
    assert counts["pim_ops"] == 1
    return got, want


@seeded(120)
@given(
    sizes=st.tuples(st.integers(1, 2), st.integers(1, 3), st.integers(1, 3)),
    queries=st.sampled_from([1, 2, 4, 5, 17, 33, 200]),
    keys=st.sampled_from([1, 7, 64, 97, 300]),
    depths=st.sampled_from([(2, 2), (16, 16), (24, 24), (80, 80), (16, 5)]),
    mask=st.sampled_from(["none", "causal", "padding", "bool", "bias", "by query", "heads"]),
    transposed=st.booleans(),
)
def test_any_eager_call(sizes, queries, keys, depths, mask, transposed):
    torch.manual_seed(0)
    batch, key_heads, sharers = sizes
    options = {
        "none": {"scale": 0.3},
        "causal": {"is_causal": True},
        "padding": {"attn_mask": torch.rand(batch, 1, 1, keys) > 0.4},
        "bool": {"attn_mask": (torch.rand(keys, queries) > 0.5).t()},
        "bias": {"attn_mask": torch.randn(1, key_heads * sharers, queries, keys)},
        "by query": {"attn_mask": torch.rand(queries, 1) > 0.5},
        "heads": {"attn_mask": torch.randn(key_heads * sharers, queries, keys)},
    }[mask]
    query = heads(batch, key_heads * sharers, queries, depths[0], transposed)
    key, value = (heads(batch, key_heads, keys, depth, transposed) for depth in depths)
    got, want = check_alone(query, key, value, enable_gqa=True, **options)
    assert got.is_contiguous() == want.is_contiguous()


@pytest.mark.parametrize("queries", [1, 3, 40])
@pytest.mark.parametrize("poison", [math.nan, math.inf, 1e30])
@pytest.mark.parametrize("operand", range(3))
def test_extreme_values_reach_no_further_than_on_stock(queries, poison, operand):
    operands = [heads(2, 2, rows, 16) for rows in (queries, 40, 40)]
    operands[operand][0, 1, -1, 3] = poison
    got, counts = counted(lambda: attend(*operands, is_causal=queries > 1))
    want = stock(lambda: attend(*operands, is_causal=queries > 1))
    assert counts["pim_ops"] == 1
    # Stock also multiplies the values that a causal query does not see, by zero.
    assert_same(got[want.isfinite()], want[want.isfinite()])
    if queries != 3:
        assert_same(got[:, :, -1], want[:, :, -1])


@pytest.mark.parametrize("queries", [1, 9])
@pytest.mark.parametrize("term", [-math.inf, torch.finfo(torch.float32).min])
def test_a_query_whose_keys_are_all_masked(queries, term):
    mask = torch.zeros(2, 1, queries, 300)
    mask[0], mask[1, ..., :290] = term, term
    check_alone(heads(2, 2, queries, 16), heads(2, 2, 300, 16), heads(2, 2, 300, 16), mask)


def test_gradients_dropout_and_errors_are_left_to_stock():
    q = heads(1, 2, 8, 16)
    with torch.enable_grad():
        assert attend(q, q, q, torch.zeros(8, 8, requires_grad=True)).requires_grad
    assert not attend(q, q, q, dropout_p=0.5).equal(attend(q, q, q, dropout_p=0.5))
    with pytest.raises(RuntimeError):
        attend(heads(1, 4, 8, 16), q, q)
    assert torch_accel.stats()["pim_ops"] == 0


def test_auto_takes_a_long_call_and_leaves_a_short_one():
    query, long, short = heads(1, 8, 1, 64), heads(1, 8, 2000, 64), heads(1, 8, 20, 64)
    with torch_accel.options(placement="auto"):
        check_alone(query, long, long)
        assert counted(attend, query, short, short)[1]["pim_ops"] == 0


MASKINGS = {
    "none": lambda scores, keep: scores,
    "sum": lambda scores, keep: torch.where(keep, 0.0, scores[:1, :1] * 0 - 1e9) + scores,
    "bias": lambda scores, keep: scores + keep.cumsum(-1).float(),
    "masked_fill": lambda scores, keep: scores.masked_fill(~keep, -math.inf),
    "where": lambda scores, keep: torch.where(keep, scores, -1e4),
}


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize("queries", [1, 21])
@pytest.mark.parametrize("returns_weights", [False, True])
def test_written_out(masking, queries, returns_weights):
    def body(self, x, key, value, keep):
        query = self.layer(x).unflatten(-1, (2, 4)).transpose(1, 2)
        weights = MASKINGS[masking](query @ key.mT / 2, keep).softmax(-1)
        return weights @ value, weights if returns_weights else None

    keep = torch.rand(3, 1, queries, 30) > 0.3
    keep[0, 0, 0] = False
    value = heads(3, 1, 30, 19)
    operands = torch.randn(3, queries, 8), heads(3, 2, 30, 4), value, keep
    counts = follows_stock(Around(body), *operands, calls=4)
    assert counts["captured_calls"] == 1
    assert counts["pim_ops"] >= 5


@seeded(40)
@given(sizes=st.tuples(*[st.sampled_from([1, 7, 16, 35])] * 3), transposed=st.booleans())
def test_batched_products(sizes, transposed):
    rows, inputs, units = sizes
    a = torch.randn(2, 1, rows, inputs)
    b = torch.randn(3, units, inputs).mT if transposed else torch.randn(3, inputs, units)
    model = Around(lambda self, x, a, b: (self.layer(x), a @ b))
    assert follows_stock(model, torch.randn(1, 8), a, b, calls=4)["pim_ops"] == 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_joined_cache_is_a_tensor_of_its_own(dtype):
    def body(self, x, keys, values):
        new = self.layer(x).view(2, 1, 1, 8)
        keys, values = torch.cat([keys, new], -2), torch.cat([values, -new], -2)
        return attend(new.expand(2, 3, 1, 8), keys, values, enable_gqa=True), keys, values

    model, x = Around(body).to(dtype), torch.randn(2, 8, dtype=dtype)
    longer = heads(2, 1, 310, 8).to(dtype)
    past, before = longer[:, :, :300], longer.clone()
    for _ in range(4):
        (y, keys, values), counts = counted(model, x, past, past.flip(0))
    assert (counts["captured_calls"], counts["aten_ops"]) == (1, 0)
    assert keys.is_contiguous()
    assert keys[:, :, :300].equal(past)
    assert values[:, :, :300].equal(past.flip(0))
    assert_same(y, stock(model, x, past, past.flip(0))[0], atol=1e-4 if y.itemsize == 4 else 2e-2)
    keys.zero_()
    assert longer.equal(before)


@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.MATH])
@pytest.mark.parametrize("learns_bias", [False, True])
def test_the_layout_follows_stocks_choice_of_kernel(backend, learns_bias):
    model = Around(lambda self, q, bias: attend(q, q, q, bias[:, :, :9]))
    query, bias = heads(2, 3, 9, 16, transposed=True), torch.randn(1, 3, 12, 9)
    follows_stock(model, query, bias, calls=4)
    with sdpa_kernel([backend, SDPBackend.MATH]):
        bias.requires_grad_(learns_bias)
        assert follows_stock(model, query, bias)["pim_ops"] == 1
        assert model(query, bias).stride() == stock(model, query, bias).stride()


# Which of these have a fused kernel differs between versions of torch.
@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("mask_shape", [None, (9, 9), (3, 9, 9), (1, 1, 9)])
def test_the_layout_is_stocks_at_any_rank(batch, mask_shape):
    query = torch.randn(*batch, 9, 3, 16).transpose(-2, -3)
    mask = mask_shape and torch.randn(mask_shape)
    got, want = check_alone(query, query, query, mask)
    assert got.stride() == want.stride()


@pytest.mark.filterwarnings("ignore")
def test_a_form_without_a_kernel_is_stocks_error():
    query, value = heads(2, 2, 9, 16), heads(2, 2, 9, 8)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION), pytest.raises(RuntimeError, match="kernel"):
        attend(query, query, value)


def test_the_most_negative_half_hides_all_scores():
    def body(self, x, mask):
        y = self.layer(x)
        return (y @ y.mT + mask).softmax(-1) @ x

    model, x = Around(body).half(), torch.randn(2, 20, 8).half()
    mask = torch.full((20, 20), torch.finfo(torch.half).min, dtype=torch.half)
    for _ in range(4):
        got, counts = counted(model, x, mask)
    assert (counts["captured_calls"], counts["aten_ops"]) == (1, 0)
    assert_same(got, x.mean(1, keepdim=True).expand_as(x), atol=2e-3)
