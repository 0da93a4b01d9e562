from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import (
    WARM_UP_CALLS,
    assert_same,
    check,
    clone_to,
    compiled,
    counted,
    seeded,
    stock,
    to,
)
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import torch_accel

pytestmark = pytest.mark.usefixtures("no_grad")


@seeded(60)
@given(
    sizes=st.tuples(st.integers(1, 40), st.integers(1, 70), st.integers(1, 3)),
    flags=st.fixed_dictionaries(
        dict.fromkeys(["bias", "batch_first", "bidirectional"], st.booleans())
    ),
    lengths=st.tuples(st.integers(1, 8), st.integers(1, 8)),
    strided=st.booleans(),
)
def test_any_lstm_runs_on_pim(device, sizes, flags, lengths, strided):
    torch.manual_seed(0)
    lstm, x = nn.LSTM(*sizes, **flags).eval(), torch.randn(*lengths, sizes[0])
    x = x.transpose(0, 1) if strided else x
    state = stock(lstm, x)[1]
    counts = check(lstm, clone_to(device, lstm), device, x, state)
    assert (counts["pim_ops"], counts["aten_ops"]) == (1, 0)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.LSTMCell])
@pytest.mark.parametrize("form", ["eager", "scripted", "frozen", "loaded"])
@pytest.mark.parametrize("shape", [(3, 10), (10,)])
def test_every_form_runs_on_pim(device, kind, form, shape):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = kind(10, 20)

        def forward(self, x):
            return self.layer(x)

    model, x = Model().eval(), torch.randn((5, *shape) if kind is nn.LSTM else shape)
    ours = compiled(form, clone_to(device, model), x.to(device))
    assert check(model, ours, device, x, warm_up=WARM_UP_CALLS)["pim_ops"] == 1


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
    assert check(lstm, clone_to(device, lstm), device, x)["pim_ops"] == 1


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
        assert check(lstm, ours, device, x)["pim_ops"] == 1


def test_doubles_and_empty_batches_go_to_aten(device):
    for dtype, batch in ((torch.double, 1), (torch.float, 0)):
        lstm, x = nn.LSTM(4, 4, dtype=dtype), torch.randn(2, batch, 4, dtype=dtype)
        assert check(lstm, clone_to(device, lstm), device, x)["pim_ops"] == 0


def test_dropout_between_layers_is_applied_in_training(device):
    lstm, x = nn.LSTM(4, 16, 2, dropout=0.5).to(device), torch.randn(3, 1, 4, device=device)
    assert not torch.equal(lstm(x)[0], lstm(x)[0])
    assert counted(lstm.eval(), x)[1]["pim_ops"] == 1


def test_wrong_shapes_get_stocks_errors(device):
    cell = nn.LSTMCell(4, 4).to(device)
    x, state = to(device, (torch.ones(2, 4), torch.ones(3, 4)))
    with pytest.raises(RuntimeError, match="inconsistent input_size"):
        cell(x[:, :3])
    with pytest.raises(RuntimeError, match="batch size 2 doesn't match"):
        cell(x, (state, state))


@pytest.mark.parametrize("trained", ["weights", "input"])
def test_gradients_are_right_after_inference(device, trained):
    def gradients(lstm, x):
        lstm(x)
        with torch.enable_grad():
            lstm.requires_grad_(trained == "weights")
            sources = [*lstm.parameters()] if trained == "weights" else [x.requires_grad_()]
            return torch.autograd.grad(lstm(x)[0].square().sum(), sources)

    lstm, x = nn.LSTM(4, 6).eval(), torch.randn(3, 1, 4)
    assert_same(gradients(clone_to(device, lstm), x.clone().to(device)), stock(gradients, lstm, x))


def test_autocast_and_function_transforms_stay_stock():
    cell, x = nn.LSTMCell(4, 4), torch.randn(1, 4)

    def transformed():
        with torch.autocast("cpu"):
            low = cell(x)
        return low, torch.func.jvp(cell, (x,), (x,))

    with torch_accel.options(enable="1"):
        got, counts = counted(transformed)
    assert counts["pim_ops"] == 0
    assert_same(got, stock(transformed))


def test_export_and_compile_still_work(device):
    lstm, x = nn.LSTM(4, 4), torch.randn(3, 1, 4)
    exported = torch.export.export(clone_to(device, lstm), (x.to(device),))
    assert check(lstm, exported.module(), device, x)["pim_ops"] == 1
    cell = nn.LSTMCell(4, 4)
    ours = torch.compile(clone_to(device, cell), backend="eager", fullgraph=True)
    assert check(cell, ours, device, x[0], warm_up=1)["pim_ops"] == 1


def test_the_thread_count_does_not_change_a_bit(device):
    lstm, x = nn.LSTM(300, 300).to(device), torch.randn(9, 2, 300, device=device)
    threads = torch.get_num_threads()
    try:
        results = []
        for count in (1, 3):
            torch.set_num_threads(count)
            results.append(lstm(x))
    finally:
        torch.set_num_threads(threads)
    assert_same(*results, rtol=0, atol=0)


def test_python_threads_share_one_model(device):
    lstm, inputs = nn.LSTM(64, 256), [torch.randn(1 + i % 5, 1, 64) for i in range(64)]
    with ThreadPoolExecutor(8) as pool:
        got = list(pool.map(torch.no_grad()(clone_to(device, lstm)), to(device, inputs)))
    assert torch_accel.stats()["pim_ops"] == len(inputs)
    assert_same(got, [stock(lstm, x) for x in inputs])
