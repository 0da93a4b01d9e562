"""Scripts that call eval() and forget no_grad."""

import pytest
import torch
from helpers import assert_same, clone_to, counted, stock
from torch import nn
from torch.utils.checkpoint import checkpoint

KINDS = [nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell]


def loss_of(layer, x):
    """Of three calls that hand their state on."""
    state, loss = None, 0
    for _ in range(3):
        result = layer(x, state)
        state = result if isinstance(layer, nn.RNNCellBase) else result[1]
        loss = loss + result[0].square().sum()
    return loss


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("trained", ["weights", "input"])
def test_the_forward_pass_is_on_pim_and_two_derivatives_are_right(device, kind, trained):
    def derivatives(layer, x):
        layer.requires_grad_(trained == "weights")
        sources = [*layer.parameters()] if trained == "weights" else [x.requires_grad_()]
        loss, counts = counted(loss_of, layer, x)
        first = torch.autograd.grad(loss, sources, create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), sources)
        return (loss, first, second), counts

    layer, x = kind(4, 6).eval(), torch.randn(3, 4)
    got, counts = derivatives(clone_to(device, layer), x.clone().to(device))
    assert counts["pim_ops"] == 3
    assert_same(got, stock(derivatives, layer, x)[0])


def test_a_layer_in_training_mode_is_left_to_aten(device):
    _, counts = counted(nn.LSTM(4, 4).to(device), torch.randn(2, 1, 4, device=device))
    assert counts["pim_ops"] == 0


def test_a_cell_that_is_really_trained_goes_back_to_aten(device):
    cell, x = nn.GRUCell(4, 4).to(device), torch.randn(1, 4, device=device)
    for _ in range(5):
        loss, counts = counted(loss_of, cell, x)
        loss.backward()
    assert counts["pim_ops"] == 0


def test_a_weight_changed_before_the_backward_pass_is_an_error(device):
    lstm = nn.LSTM(4, 4).eval().to(device)
    y, _ = lstm(torch.randn(2, 1, 4, device=device))
    with torch.no_grad():
        lstm.weight_hh_l0.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradients(device, reentrant):
    def gradient(cell, x):
        checkpoint(loss_of, cell, x.requires_grad_(), use_reentrant=reentrant).backward()
        return x.grad, cell.weight_hh.grad

    cell, x = nn.LSTMCell(4, 4), torch.randn(2, 4)
    assert_same(gradient(clone_to(device, cell), x.clone().to(device)), stock(gradient, cell, x))


def in_inference_mode(loss, x, h, cell):
    with torch.inference_mode():
        loss.backward()


def after(change):
    def backward(loss, x, h, cell):
        with torch.no_grad():
            change(x, h, cell)
        loss.backward()

    return backward


@pytest.mark.parametrize(
    "backward",
    [
        in_inference_mode,
        after(lambda x, h, cell: x.zero_()),
        after(lambda x, h, cell: h.detach_()),
        after(lambda x, h, cell: cell.bias_ih.add_(1)),
    ],
)
def test_what_stock_allows_before_a_backward_pass_changes_no_gradient(device, backward):
    def gradient(cell, x):
        source = torch.ones(2, 4, device=x.device, requires_grad=True)
        h = source * 2
        loss, counts = counted(lambda: cell.requires_grad_(False)(x, h).square().sum())
        backward(loss, x, h, cell)
        return source.grad, counts

    cell, x = nn.GRUCell(4, 4), torch.randn(2, 4)
    got, counts = gradient(clone_to(device, cell), x.to(device, copy=True))
    assert counts["pim_ops"] == 1
    assert_same(got, stock(gradient, cell, x)[0])
