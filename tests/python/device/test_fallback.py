"""Faults that a comparison of outputs alone would miss."""

import pytest
import torch
from helpers import assert_same, clone_to, counted, to
from torch import nn


def on_both(function):
    results = []
    for device in ("accel", "cpu"):
        torch.manual_seed(3)
        results.append(function(device))
    assert_same(*results)


@pytest.mark.parametrize("kind", [nn.BatchNorm2d, nn.InstanceNorm2d])
def test_norms_update_their_running_statistics(kind):
    def statistics(device):
        norm = kind(3, track_running_stats=True).to(device)
        norm((torch.randn(4, 3, 5, 5) + 2).to(device))
        return norm.running_mean, norm.running_var

    on_both(statistics)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.diagonal(),
        lambda x: x.unfold(1, 2, 2),
        lambda x: x.split(2)[1],
        lambda x: x.view(torch.int32)[0],
        lambda x: torch.view_as_complex(x.view(8, 2)),
        lambda x: x.new_empty(0).set_(x)[1],
    ],
)
def test_a_write_through_a_view_reaches_its_base(view):
    def write(device):
        x = torch.ones(4, 4, device=device)
        view(x).zero_()
        return x

    on_both(write)


def test_out_is_resized_and_returned():
    x, out = torch.arange(6.0, device="accel"), torch.empty(0, device="accel")
    assert torch.cumsum(x, 0, out=out) is out
    assert out.tolist() == [0, 1, 3, 6, 10, 15]


def test_out_may_be_part_of_another_tensor():
    def write(device):
        table = torch.zeros(3, 3, device=device)
        torch.add(torch.arange(3.0, device=device), 1, out=table[:, 1])
        return table

    on_both(write)


def test_out_that_overlaps_an_input_is_refused():
    x = torch.arange(6.0, device="accel")
    with pytest.raises(RuntimeError, match="single memory location"):
        torch.add(x[:-1], 1, out=x[1:])


def test_results_take_over_memory_without_a_transfer():
    x = torch.randn(64, 64, device="accel")
    _, counts = counted(lambda: x.softmax(0).sort().values + x)
    assert (counts["aten_ops"], counts["bytes_to_host"], counts["bytes_to_device"]) == (3, 0, 0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda device: torch.randn(20, device=device),
        lambda device: torch.randperm(20, device=device),
        lambda device: torch.ones(20, device=device).multinomial(5),
        lambda device: torch.empty(20, device=device).exponential_(),
        lambda device: nn.functional.dropout(torch.ones(20, device=device)),
        lambda device: torch.rand(
            5, device=device, generator=torch.Generator(device).manual_seed(7)
        ),
    ],
)
def test_a_seed_gives_the_cpus_numbers_and_leaves_its_stream_alone(draw):
    on_both(draw)
    state = torch.get_rng_state()
    draw("accel")
    assert torch.equal(torch.get_rng_state(), state)


def test_generator_state_can_be_restored():
    with torch.random.fork_rng(device_type="accel"):
        first = torch.rand(4, device="accel")
    assert torch.equal(torch.rand(4, device="accel"), first)
    assert not torch.equal(torch.rand(4, device="accel"), first)


@pytest.mark.parametrize(
    "mix",
    [
        lambda ours, cpu: ours + cpu,
        lambda ours, cpu: cpu.add_(ours),
        lambda ours, cpu: torch.cat([cpu, ours]),
        lambda ours, cpu: torch.exp(ours, out=cpu),
        lambda ours, cpu: torch.conv2d(ours[None, None], cpu[None, None]),
        lambda ours, cpu: nn.LSTMCell(2, 2)(ours),
    ],
)
@pytest.mark.usefixtures("no_grad")
def test_mixed_devices_are_refused(mix):
    with pytest.raises(RuntimeError, match=r"same device|should be the same"):
        mix(torch.ones(2, 2, device="accel"), torch.ones(2, 2))


def test_cpu_scalars_and_indices_are_accepted():
    x = torch.arange(4.0, device="accel")
    assert (x[torch.tensor([3, 1])] * torch.tensor(2.0)).tolist() == [6, 2]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell, nn.RNNCell])
@pytest.mark.parametrize("bias", [True, False])
def test_recurrent_layers_train(kind, bias):
    layer, x = kind(3, 4, bias=bias), torch.randn(5, 3)

    def gradients(device):
        moved, inputs = clone_to(device, layer), x.to(device).clone().requires_grad_()
        moved(inputs)[0].square().sum().backward()
        return [inputs.grad, *(parameter.grad for parameter in moved.parameters())]

    on_both(gradients)


@pytest.mark.usefixtures("no_grad")
def test_transformer_encoder_with_padding():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 4, 8)
    padding = torch.tensor([[False] * 4, [False, False, True, True]])
    on_both(lambda d: clone_to(d, model)(x.to(d), src_key_padding_mask=padding.to(d)))


def test_errors_are_stocks():
    x = torch.ones(2, 3, device="accel")
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        x @ x
    with pytest.raises(IndexError, match="out of bounds"):
        x[to("accel", torch.tensor([5]))]


def test_sparse_results_say_what_to_do():
    with pytest.raises(NotImplementedError, match=r"\.cpu\(\)"):
        torch.ones(2, device="accel").to_sparse()


def test_custom_cpu_ops_run_on_accel():
    @torch.library.custom_op("accel_tests::double_", mutates_args=["x"], device_types="cpu")
    def double_(x: torch.Tensor) -> None:
        x.mul_(2)

    x = torch.ones(2, device="accel")
    double_(x)
    assert x.tolist() == [2, 2]
