"""Recurrent layers that record gradients, in training or because a script forgets no_grad."""

import pytest
import torch
from helpers import assert_same, clone_to, counted, stock
from torch import nn
from torch.autograd import graph
from torch.utils.checkpoint import checkpoint

import torch_accel

KINDS = [nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell]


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
@pytest.mark.parametrize("pin", ["auto", "pim"])
def test_two_derivatives_are_right_and_only_a_pin_brings_pim_in(device, kind, trained, pin):
    def derivatives(layer, x):
        layer.requires_grad_(trained == "weights")
        sources = [*layer.parameters()] if trained == "weights" else [x.requires_grad_()]
        loss, counts = counted(loss_of, layer, x)
        first = torch.autograd.grad(loss, sources, create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), sources)
        return (loss, first, second), counts

    layer, x = kind(4, 6).eval(), torch.randn(3, 4)
    ours = clone_to(device, layer)
    torch_accel.place(ours, pin)
    got, counts = derivatives(ours, x.clone().to(device))
    assert counts["pim_ops"] == (3 if pin == "pim" else 0)
    assert_same(got, stock(derivatives, layer, x)[0])


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    "form",
    [
        {"num_layers": 2, "bidirectional": True, "batch_first": True},
        {"num_layers": 3, "bias": False},
        {"proj_size": 3},
    ],
    ids=str,
)
def test_each_form_of_lstm(device, form):
    def gradients(lstm, x):
        y, (h, c) = lstm(x.requires_grad_(), lstm(x)[1])
        loss = y.sin().sum() + h.square().sum() + c.cos().sum()
        return y, y.stride(), h, c, torch.autograd.grad(loss, [x, *lstm.parameters()])

    lstm, x = nn.LSTM(4, 6, **form), torch.randn(3, 2, 4)
    got = gradients(clone_to(device, lstm), x.to(device, copy=True))
    assert_same(got, stock(gradients, lstm, x))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRUCell])
def test_a_simulator_gives_its_values_without_no_grad_too(device, kind):
    layer, x = kind(64, 64).eval().to(device), torch.randn(2, 64, device=device)
    with torch_accel.options(pim="hbm-sim", fallback="error"):
        with torch.no_grad():
            simulated = layer(x)[0]
        got, counts = counted(layer, x)
        partitions = torch_accel.explain(layer, x).partitions
    assert (counts["pim_ops"], got[0].requires_grad) == (1, True)
    assert [part.engine for part in partitions if part.engine != "aten"] == ["pim"]
    assert got[0].equal(simulated)
    assert not simulated.equal(stock(layer, x)[0])


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.LSTMCell])
def test_checkpointing_gives_the_same_gradients(device, reentrant, kind):
    def gradients(layer, x):
        checkpoint(loss_of, layer, x.requires_grad_(), use_reentrant=reentrant).backward()
        return x.grad, [weight.grad for weight in layer.parameters()]

    layer, x = kind(4, 4), torch.randn(2, 4)
    got = gradients(clone_to(device, layer), x.clone().to(device))
    assert_same(got, stock(gradients, layer, x))


def weights_of(layer, part):
    return [weight for name, weight in layer.named_parameters() if part in name]


def fused_step(layer, x, y):
    for weight in layer.parameters():
        weight.grad = torch.ones_like(weight)
    torch.optim.SGD(layer.parameters(), lr=0.1, fused=True).step()


def scale(part):
    return lambda layer, x, y: [weight.mul_(0.9) for weight in weights_of(layer, part)]


BEFORE_BACKWARD = {
    "weight noise undone": lambda layer, x, y: [w.data.sub_(0.3) for w in layer.parameters()],
    "data replaced": lambda layer, x, y: [setattr(w, "data", w - 0.3) for w in layer.parameters()],
    "fused step": fused_step,
    "new memory": lambda layer, x, y: [
        (weight.share_memory_(), torch.full_like(weight, 7)) for weight in layer.parameters()
    ],
    "input weights": scale("weight_ih"),
    "hidden weights": scale("weight_hh"),
    "biases": scale("bias"),
    "result": lambda layer, x, y: y.zero_(),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("change", BEFORE_BACKWARD)
def test_a_change_before_the_backward_pass_has_stocks_gradients_or_its_error(device, kind, change):
    def outcome(layer, x):
        first = layer(x)
        y = layer(x, first if isinstance(layer, nn.RNNCellBase) else first[1])
        y = y[0] if isinstance(y, tuple) else y
        loss = y.sum()
        with torch.no_grad():
            BEFORE_BACKWARD[change](layer, x, y)
        try:
            return torch.autograd.grad(loss, [*layer.parameters()])
        except RuntimeError as error:
            return torch.tensor("modified" in str(error))

    layer, x = kind(4, 6).eval(), torch.randn(3, 4)
    assert_same(outcome(clone_to(device, layer), x.to(device)), stock(outcome, layer, x))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("hooks", ["offload", "allow mutation"])
def test_hooks_on_saved_tensors(device, kind, hooks):
    def gradients(layer, x):
        if hooks == "offload":
            context = graph.saved_tensors_hooks(
                lambda t: t.detach().cpu(), lambda t: t.to(x.device)
            )
        else:
            context = graph.allow_mutation_on_saved_tensors()
        with context:
            loss = loss_of(layer, x)
            if hooks != "offload":
                x.mul_(2)
            return torch.autograd.grad(loss, [*layer.parameters()])

    layer, x = kind(4, 6), torch.randn(3, 4)
    got = gradients(clone_to(device, layer), x.to(device, copy=True))
    assert_same(got, stock(gradients, layer, x))


@pytest.mark.parametrize("kind", KINDS)
def test_weights_can_be_swapped_after_a_call(device, kind):
    layer, x = kind(4, 4).eval().to(device), torch.randn(2, 4, device=device)
    layer(x)
    layer._flat_weight_refs = []  # Stock's own, which a layer drops before it swaps.
    weight = next(layer.parameters())
    torch.utils.swap_tensors(weight, nn.Parameter(torch.zeros_like(weight)))
    assert not weight.any()


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTMCell])
def test_compiled_autograd(device, kind):
    layer, x = kind(4, 4).eval(), torch.randn(2, 4)
    ours = clone_to(device, layer)
    loss = loss_of(ours, x.to(device))
    torch.compiler.reset()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        loss.backward()
    stock(loss_of, layer, x).backward()
    assert_same(*([weight.grad for weight in each.parameters()] for each in (ours, layer)))
