from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from helpers import (
    WARM_UP_CALLS,
    assert_same,
    check,
    clone_to,
    compiled,
    counted,
    run_python,
    seeded,
    stock,
    to,
)
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

import torch_accel

pytestmark = pytest.mark.usefixtures("no_grad")


LAYERS = {
    "lstm": nn.LSTM,
    "projected": lambda i, h, *rest, **flags: nn.LSTM(i, h + 9, *rest, proj_size=h, **flags),
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": partial(nn.RNN, nonlinearity="relu"),
}
CELLS = [nn.LSTMCell, nn.GRUCell, nn.RNNCell, partial(nn.RNNCell, nonlinearity="relu")]
# Half a unit in the last place at 1, twice over. Stock's own 16-bit results are further off.
TOLERANCES = {torch.float: 1e-4, torch.half: 1e-3, torch.bfloat16: 8e-3}

dtypes = st.sampled_from([torch.float, *TOLERANCES])
oddities = st.sampled_from([None, None, "saturated", "nan"])


def random_input(shape, oddity):
    x = torch.randn(shape) * (100 if oddity == "saturated" else 1)
    if oddity == "nan":
        x.view(-1)[x.numel() // 2] = torch.nan
    return x


def assert_on_pim(layer, device, dtype, x, with_state, through_forward):
    """A 16-bit model is held to the float32 result of the same numbers."""

    def cast(values, target):
        return tree_map_only(
            torch.Tensor, lambda t: t.to(target) if t.is_floating_point() else t, values
        )

    ours = clone_to(device, layer).to(dtype)
    layer.to(dtype).float()
    state = stock(layer, x) if isinstance(layer, nn.RNNCellBase) else stock(layer, x)[1]
    inputs = cast((x, state if with_state else None), dtype)
    moved = [each.to(device) if hasattr(each, "to") else to(device, each) for each in inputs]
    got, counts = counted(ours.forward if through_forward else ours, *moved)
    want = stock(layer, *cast(inputs, torch.float))
    assert {
        each.dtype for each in tree_leaves(got) if each is not None and each.is_floating_point()
    } == {dtype}
    assert_same(
        cast(got, torch.float), want, rtol=max(TOLERANCES[dtype], 1e-3), atol=TOLERANCES[dtype]
    )
    assert counts["pim_ops"] == 1


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("kind", LAYERS)
@seeded(60)
@given(
    sizes=st.tuples(st.integers(1, 40), st.integers(1, 90), st.integers(1, 3)),
    flags=st.fixed_dictionaries(
        dict.fromkeys(["bias", "batch_first", "bidirectional"], st.booleans())
    ),
    lengths=st.lists(st.integers(1, 8), min_size=1, max_size=8),
    form=st.sampled_from(["dense", "strided", "unbatched", "packed"]),
    dtype=dtypes,
    oddity=oddities,
    routes=st.tuples(st.booleans(), st.booleans()),
)
def test_any_layer_runs_on_pim(device, kind, sizes, flags, lengths, form, dtype, oddity, routes):
    torch.manual_seed(0)
    layer = LAYERS[kind](*sizes, **flags).eval()
    x = random_input((max(lengths), len(lengths), sizes[0]), oddity)
    x = {
        "dense": x,
        "strided": x.transpose(0, 1),
        "unbatched": x[:, 0],
        "packed": nn.utils.rnn.pack_padded_sequence(x, lengths, enforce_sorted=False),
    }[form]
    assert_on_pim(layer, device, dtype, x, *routes)


@pytest.mark.parametrize("kind", CELLS)
@seeded(30)
@given(
    sizes=st.tuples(st.integers(1, 40), st.integers(1, 90)),
    bias=st.booleans(),
    batch=st.lists(st.integers(1, 8), max_size=1),
    dtype=dtypes,
    oddity=oddities,
    routes=st.tuples(st.booleans(), st.booleans()),
)
def test_any_cell_runs_on_pim(device, kind, sizes, bias, batch, dtype, oddity, routes):
    torch.manual_seed(0)
    assert_on_pim(
        kind(*sizes, bias=bias), device, dtype, random_input((*batch, sizes[0]), oddity), *routes
    )


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell])
@pytest.mark.parametrize("form", ["scripted", "traced", "frozen", "loaded"])
@pytest.mark.parametrize("shape", [(3, 10), (10,)])
def test_every_compiled_form_runs_on_pim(device, kind, form, shape):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = kind(10, 20)

        def forward(self, x):
            return self.layer(x)

    model, x = (
        Model().eval(),
        torch.randn(shape if issubclass(kind, nn.RNNCellBase) else (5, *shape)),
    )
    ours = compiled(form, clone_to(device, model), x.to(device))
    assert check(model, ours, device, x, warm_up=WARM_UP_CALLS)["pim_ops"] > 0


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_fp16_weights_cost_a_little_accuracy(device, kind):
    layer, x = kind(128, 128), torch.randn(100, 1, 128)
    ours, want = clone_to(device, layer), stock(layer, x)[0]
    with torch_accel.options(precision="fp16"):
        assert 1e-5 < (ours(x.to(device))[0].cpu() - want).abs().max() < 1e-3
    assert_same(ours(x.to(device))[0], want, atol=2e-6)


def test_weights_are_loaded_once_for_all_lengths(device):
    lstm = nn.LSTM(8, 8, 2).to(device)
    for steps in (1, 1, 5, 300, 1):
        lstm(torch.randn(steps, 1, 8, device=device))
        assert torch_accel.stats()["pim_weight_loads"] == 4


def test_a_long_stream_does_not_drift(device):
    lstm, x = nn.LSTM(16, 48), torch.randn(2000, 1, 1, 16)
    ours, state = clone_to(device, lstm), None
    for frame in x.to(device):
        _, state = ours(frame, state)
    assert torch_accel.stats()["pim_ops"] == len(x)
    assert_same(state, stock(lstm, x[:, 0])[1], atol=1e-6)


def test_nan_stays_in_its_own_sequence(device):
    lstm, x = nn.LSTM(4, 20), torch.randn(3, 3, 4) * 1e3
    x[1, 1, 0] = torch.nan
    assert check(lstm, clone_to(device, lstm), device, x)["pim_ops"] > 0


def test_results_have_stocks_strides_and_share_nothing(device):
    lstm, x = nn.LSTM(4, 6, batch_first=True), torch.randn(2, 3, 4)
    y, (h, c) = clone_to(device, lstm)(x.to(device))
    assert y.stride() == stock(lstm, x)[0].stride()
    assert len({each.untyped_storage().data_ptr() for each in (y, h, c)}) == 3


def test_a_large_batch_goes_to_aten_unless_forced(device):
    lstm, x = nn.LSTM(4, 4), torch.randn(2, 999, 4)
    ours = clone_to(device, lstm)
    assert check(lstm, ours, device, x)["pim_ops"] == 0
    with torch_accel.options(placement="always"):
        assert check(lstm, ours, device, x)["pim_ops"] > 0


def test_doubles_and_empty_batches_go_to_aten(device):
    for dtype, batch in ((torch.double, 1), (torch.float, 0)):
        lstm, x = nn.LSTM(4, 4, dtype=dtype), torch.randn(2, batch, 4, dtype=dtype)
        assert check(lstm, clone_to(device, lstm), device, x)["pim_ops"] == 0


def test_dropout_between_layers_is_applied_in_training(device):
    lstm, x = nn.LSTM(4, 16, 2, dropout=0.5).to(device), torch.randn(3, 1, 4, device=device)
    assert not torch.equal(lstm(x)[0], lstm(x)[0])
    assert counted(lstm.eval(), x)[1]["pim_ops"] > 0


def test_wrong_shapes_get_stocks_errors(device):
    cell = nn.LSTMCell(4, 4).to(device)
    x, state = to(device, (torch.ones(2, 4), torch.ones(3, 4)))
    with pytest.raises(RuntimeError, match="inconsistent input_size"):
        cell(x[:, :3])
    with pytest.raises(RuntimeError, match="batch size 2 doesn't match"):
        cell(x, (state, state))
    with pytest.raises(RuntimeError, match="hx should also be 2-D"):
        nn.GRU(4, 4).to(device)(x, x[None, :1])


def test_autocast_and_function_transforms_stay_stock():
    cell, x = nn.LSTMCell(4, 4), torch.randn(1, 4)

    def transformed():
        with torch.autocast("cpu"):
            low = cell(x)
        return low, torch.func.jvp(cell, (x,), (x,))

    with torch_accel.options(enable="1"):
        got, counts = counted(transformed)
    assert_same(got, stock(transformed))
    assert counts["pim_ops"] == 0


def test_export_and_compile_still_work(device):
    lstm, x = nn.LSTM(4, 4), torch.randn(3, 1, 4)
    exported = torch.export.export(clone_to(device, lstm), (x.to(device),))
    assert check(lstm, exported.module(), device, x)["pim_ops"] > 0
    cell = nn.LSTMCell(4, 4)
    ours = torch.compile(clone_to(device, cell), backend="eager", fullgraph=True)
    assert check(cell, ours, device, x[0], warm_up=1)["pim_ops"] > 0


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("batch", [1, 5])
def test_several_threads_give_the_same_bits_on_every_call(device, kind, batch):
    layer, x = LAYERS[kind](300, 300), torch.randn(50, batch, 300)
    ours, threads = clone_to(device, layer), torch.get_num_threads()
    try:
        # More than there may be cores, so that some calls end up on one thread.
        torch.set_num_threads(3)
        results = [ours(x.to(device)) for _ in range(5)]
    finally:
        torch.set_num_threads(threads)
    assert_same(results, [results[0]] * 5, rtol=0, atol=0)
    assert_same(results[0], stock(layer, x))


def test_a_child_forked_after_threaded_work_can_run():
    script = """
        import os, torch
        torch.set_num_threads(2), torch.set_grad_enabled(False)
        lstm, x = torch.nn.LSTM(256, 256), torch.randn(20, 1, 256)
        want = lstm(x)[0].tolist()
        if os.fork() == 0:
            os._exit(lstm(x)[0].tolist() != want)
        assert os.wait()[1] == 0
    """
    run_python(script, TORCH_ACCEL_ENABLE="1")


def test_hooks_subclasses_and_swapped_weights_are_honoured(device):
    class Doubled(nn.GRU):
        def forward(self, x):
            return super().forward(x * 2)

    gru, x = nn.GRU(4, 4).to(device), torch.randn(2, 1, 4, device=device)
    plain, want = gru(x), gru(x * 2)
    doubled = Doubled(4, 4).to(device)
    doubled.load_state_dict(gru.state_dict())
    assert_same(doubled(x), want)
    assert_same(torch.func.functional_call(nn.GRU(4, 4).to(device), gru.state_dict(), x), plain)
    for register in (
        gru.register_forward_pre_hook,
        nn.modules.module.register_module_forward_pre_hook,
    ):
        with register(lambda _, inputs: inputs[0] * 2):
            assert_same(gru(x), want)
    assert_same(gru(x, hx=plain[1]), gru(x, plain[1]))
    gru.forward = lambda x: "replaced"
    assert gru(x) == "replaced"


def test_python_threads_share_one_model(device):
    lstm, inputs = nn.LSTM(64, 256), [torch.randn(1 + i % 5, 1, 64) for i in range(64)]
    with ThreadPoolExecutor(8) as pool:
        got = list(pool.map(torch.no_grad()(clone_to(device, lstm)), to(device, inputs)))
    assert torch_accel.stats()["pim_ops"] == len(inputs)
    assert_same(got, [stock(lstm, x) for x in inputs])


def lend_in_dict(layer, name, weight, monkeypatch):
    vars(layer)[name] = weight


def lend_as_property(layer, name, weight, monkeypatch):
    monkeypatch.setattr(type(layer), name, property(lambda _: weight), raising=False)


def lend_as_buffer(layer, name, weight, monkeypatch):
    del layer._parameters[name]
    layer._buffers[name] = weight


def lend_by_getattr(layer, name, weight, monkeypatch):
    usual = nn.Module.__getattr__
    monkeypatch.setattr(
        nn.Module, "__getattr__", lambda self, key: weight if key == name else usual(self, key)
    )


@pytest.mark.parametrize("kind", [nn.GRUCell, nn.LSTM])
@pytest.mark.parametrize("lend", [lend_in_dict, lend_as_property, lend_as_buffer, lend_by_getattr])
def test_a_weight_is_found_where_python_finds_it(device, kind, lend, monkeypatch):
    layer, x = kind(4, 4).to(device), torch.randn(2, 4, device=device)
    before, (name, weight) = layer(x)[0], next(layer.named_parameters())
    lend(layer, name, weight * -2, monkeypatch)
    got, counts = counted(layer, x)
    assert counts["pim_ops"] == 1
    assert not got[0].allclose(before)
    assert_same(got, layer.forward(x))


def test_a_cell_makes_its_missing_state_of_the_size_that_it_has_now(device):
    cell, x = nn.GRUCell(4, 4).to(device), torch.randn(2, 4, device=device)
    assert counted(cell, x)[1]["pim_ops"] == 1
    cell.hidden_size = 5
    with pytest.raises(RuntimeError, match="inconsistent hidden_size"):
        cell(x)


@pytest.mark.parametrize("owner", ["instance", "class", "code", "op"])
def test_a_replaced_step_of_forward_is_called(device, owner, monkeypatch):
    gru, x = nn.GRU(4, 4).to(device), torch.randn(2, 4, device=device)
    with monkeypatch.context() as patch:
        if owner == "op":
            patch.setitem(vars(torch._VF), "gru", lambda x, h, *_: (x, h * 0))
        elif owner == "code":
            zeroing = (lambda self, state, order: state * 0).__code__
            patch.setattr(nn.RNNBase.permute_hidden, "__code__", zeroing)
        else:
            target = gru if owner == "instance" else nn.RNNBase
            patch.setattr(target, "permute_hidden", lambda *arguments: arguments[-2] * 0)
        assert not gru(x)[1].any()
    assert gru(x)[1].any()
