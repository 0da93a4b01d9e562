"""`place`, `placement` and the `fallback` option."""

import io
import threading
import warnings

import pytest
import torch
from helpers import WARM_UP_CALLS, assert_same, check, clone_to, compiled, counted, stock
from models import Reader
from torch import nn

import torch_accel
from torch_accel import explain, place, placement

FORMS = ["eager", "scripted", "traced", "frozen", "dynamo"]


def engines(model, x):
    plan = explain(model, x)
    return {
        node.module: partition.engine for partition in plan.partitions for node in partition.nodes
    }


def warm(model, *inputs):
    for _ in range(WARM_UP_CALLS):
        model(*inputs)
    return model


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.usefixtures("no_grad")
def test_pins_hold_through_a_move_and_every_front_end(device, form):
    reference, x = Reader(), Reader.example()
    model = clone_to("cpu", reference)
    place(model.features, "texture")
    place(model.features[4], "aten")
    place(model.lstm, "aten")
    model = compiled(form, model.to(device), x.to(device))
    counts = check(reference, model, device, x, warm_up=WARM_UP_CALLS)
    assert (counts["texture_ops"], counts["pim_ops"]) == ({"frozen": 3}.get(form, 4), 1)
    found = engines(model, x.to(device))
    assert [found[name] for name in ("features.0", "features.4", "lstm", "head")] == [
        "texture",
        "aten",
        "aten",
        "pim",
    ]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.usefixtures("no_grad")
def test_two_instances_of_a_class_keep_their_own_pins(device, form):
    class Stream(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.GRUCell(4, 4)

        def forward(self, x):
            return self.cell(x).tanh()

    x = torch.randn(1, 4).to(device)
    pair = [place(Stream().eval().to(device), engine) for engine in ("pim", "aten")]
    pair = [warm(compiled(form, model, x), x) for model in pair]
    for _ in range(20):
        assert [counted(model, x)[1]["pim_ops"] > 0 for model in pair] == [True, False]


@pytest.mark.parametrize("form", ["scripted", "traced", "frozen", "loaded"])
@pytest.mark.usefixtures("no_grad")
def test_a_warm_script_module_can_be_pinned_and_freed(form):
    x = torch.randn(2, 1, 4, device="accel")
    model = warm(compiled(form, nn.Sequential(nn.Linear(4, 4)).eval().to("accel"), x), x)
    for engine, ops in [("aten", 0), ("pim", 1), ("aten", 0), ("auto", 1)]:
        assert counted(place(model, engine), x)[1]["pim_ops"] == ops


@pytest.mark.parametrize("form", ["scripted", "dynamo"])
@pytest.mark.usefixtures("no_grad")
def test_a_pinned_block_takes_its_light_ops_along(form):
    def block():
        return nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 4, 1), nn.ReLU(), nn.AvgPool2d(1))

    model = nn.Sequential(block(), block(), block()).to("accel")
    place(model[1], "aten")
    with torch_accel.options(placement="always"):
        found = engines(compiled(form, model), torch.randn(1, 4, 8, 8, device="accel"))
    assert {name for name, engine in found.items() if engine == "aten"} == {"1.0", "1.1", "1.3"}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.usefixtures("no_grad")
def test_a_placement_block_holds_on_its_own_thread_until_it_ends(form):
    x = torch.randn(1, 4, device="accel")
    model = warm(compiled(form, nn.Sequential(nn.Linear(4, 4)).eval().to("accel"), x), x)
    with placement("aten"):
        assert counted(model, x)[1]["pim_ops"] == 0
        with placement(" PIM "):
            assert counted(model, x)[1]["pim_ops"] == 1
        other = threading.Thread(target=torch.no_grad()(model), args=(x,))
        torch_accel.reset_stats()
        other.start()
        other.join()
        model(x)
        assert torch_accel.stats()["pim_ops"] == 1
    assert counted(model, x)[1]["pim_ops"] == 1


@pytest.mark.usefixtures("no_grad")
def test_a_placement_block_inside_a_compiled_forward():
    class Halves(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

        def forward(self, x):
            with placement("aten"):
                x = self.first(x)
            return self.second(x)

    model, x = Halves(), torch.randn(1, 4)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        ours = torch.compile(clone_to("accel", model), backend="accel")
        counts = check(model, ours, "accel", x, warm_up=1)
    assert (counts["aten_ops"], counts["pim_ops"]) == (1, 1)


@pytest.mark.usefixtures("no_grad")
def test_a_pin_is_the_switch_for_cpu_tensors_and_overrules_auto():
    model, x = nn.LSTM(8, 8), torch.randn(2, 300, 8)
    want = model(x)
    got, counts = counted(place(model, "pim"), x)
    assert_same(got, want)
    assert counts["pim_ops"] == 1


@pytest.mark.parametrize("form", ["eager", "scripted", "dynamo"])
@pytest.mark.parametrize(
    ("make", "shape", "engine", "words"),
    [
        (lambda: nn.Conv2d(2, 2, 1), (1, 2, 3, 3), "pim", "conv2d.* pinned to pim, but it has no"),
        (lambda: nn.Conv3d(2, 2, 1), (1, 2, 3, 3, 3), "texture", "conv.* pinned to texture.*axes"),
        (lambda: nn.GRUCell(2, 2), (1, 2), "texture", "gru_cell.* pinned to texture"),
        (lambda: nn.Conv1d(2, 2, 1), (1, 2, 300), "pim", "rows 300 is over 256"),
        (lambda: nn.Conv3d(2, 2, 1), (1, 2, 3, 3, 3), "opencl", "pinned to opencl"),
    ],
)
@pytest.mark.usefixtures("no_grad")
def test_an_unmet_pin_names_the_op_and_the_cause(device, form, make, shape, engine, words):
    layer, x = make().to(device), torch.randn(shape).to(device)
    model = warm(compiled(form, nn.Sequential(layer)), x)
    with pytest.raises(RuntimeError, match=words), placement(engine):
        model(x)
    place(layer, engine)
    with pytest.raises(RuntimeError, match=words):
        model(x)
    place(layer, "auto")
    assert_same(model(x), stock(layer, x))


def test_a_pin_that_the_settings_or_training_forbid_raises():
    layer, x = place(nn.LSTM(4, 4), "pim"), torch.randn(2, 1, 4)
    with pytest.raises(RuntimeError, match="lstm is pinned to pim, but gradients are needed"):
        layer(x)
    with torch.no_grad():
        with torch_accel.options(enable="texture"), pytest.raises(RuntimeError, match="_ENABLE"):
            layer(x)
        with torch.autocast("cpu"), pytest.raises(RuntimeError, match="autocast"):
            layer(x)


@pytest.mark.usefixtures("no_grad")
def test_a_layer_that_reaches_no_engine_raises_too():
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True).eval().to("accel")
    with pytest.raises(RuntimeError, match="encoder_layer_fwd is pinned to pim"):
        place(layer, "pim")(torch.randn(1, 2, 4, device="accel"))


@pytest.mark.usefixtures("no_grad")
def test_a_pin_allows_swapped_parameters():
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        model = place(nn.Linear(4, 4), "aten").to("accel")
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    assert counted(model, torch.randn(1, 4, device="accel"))[1]["pim_ops"] == 0


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.Conv2d, nn.ConvTranspose2d])
@pytest.mark.usefixtures("no_grad")
def test_a_fused_conv_without_a_batch_axis_meets_its_pin(kind):
    model = nn.Sequential(kind(4, 4, 3), nn.ReLU()).eval()
    x = torch.randn((4, 6) if kind is nn.Conv1d else (4, 6, 6))
    ours = compiled("frozen", place(clone_to("accel", model), "texture"))
    with torch_accel.options(placement="always"):
        assert check(model, ours, "accel", x, warm_up=WARM_UP_CALLS)["texture_ops"] == 2


@pytest.mark.usefixtures("no_grad")
def test_torchscripts_own_work_is_no_fallback():
    model = compiled("frozen", nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).eval().to("accel"))
    x = torch.randn(1, 4, device="accel")
    with torch_accel.options(fallback="error"):
        assert counted(warm(model, x), x)[1]["fusion_groups"] == 1


def test_pinned_layers_still_train():
    reference = nn.Sequential(nn.Linear(4, 300), nn.GRUCell(300, 4))
    model, x = place(clone_to("accel", reference), "pim"), torch.randn(2, 4)
    for _ in range(5):
        y, counts = counted(model, x.to("accel"))
        y.sum().backward()
        reference(x).sum().backward()
        assert counts["pim_ops"] == 2
    assert_same([p.grad for p in model.parameters()], [p.grad for p in reference.parameters()])


@pytest.mark.parametrize(
    "change",
    [
        "model.load_state_dict(nn.Linear(4, 4).to('accel').state_dict(), assign=True)",
        "model.weight = nn.Parameter(model.weight + 1); model.bias = None",
        "model.bias = None; model.weight.data = model.weight + 1",
        "model.half().cpu().float().to('accel')",
    ],
)
@pytest.mark.usefixtures("no_grad")
def test_a_pin_outlasts_its_weights(change):
    model = place(nn.Linear(4, 4).to("accel"), "aten")
    exec(change, {"model": model, "nn": nn})
    assert counted(model, torch.randn(1, 4, device="accel"))[1]["pim_ops"] == 0


@pytest.mark.usefixtures("no_grad")
def test_weights_that_share_a_storage_keep_their_own_pins():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)).to("accel")
    flat = nn.utils.parameters_to_vector(model.parameters())
    nn.utils.vector_to_parameters(flat, model.parameters())
    place(model[0], "aten")
    assert engines(model, torch.randn(1, 4, device="accel")) == {"0": "aten", "1": "pim"}


def test_files_hold_no_pin():
    def saved(model):
        file = io.BytesIO()
        torch.save(model, file)
        return file.getvalue()

    model = nn.Linear(4, 4)
    assert saved(model) == saved(place(model, "pim"))


@pytest.mark.parametrize(
    ("module", "engine", "error", "words"),
    [
        (nn.Linear(2, 2), "gpu", ValueError, "'gpu'.*pim, texture, opencl, aten, auto"),
        (nn.Linear(2, 2), 1, TypeError, "a name such as"),
        (torch.ones(1), "pim", TypeError, "takes a module"),
        (nn.ReLU(), "texture", ValueError, "ReLU.*no weights"),
        (nn.LazyLinear(2), "pim", ValueError, "call it once"),
        (nn.utils.parametrizations.weight_norm(nn.Linear(2, 2)), "pim", ValueError, "computes"),
    ],
)
def test_a_pin_that_could_not_hold_is_refused(module, engine, error, words):
    with pytest.raises(error, match=words):
        place(module, engine)


@pytest.mark.usefixtures("no_grad")
def test_a_fallback_can_warn_or_raise_before_it_writes():
    x = torch.ones(4, device="accel")
    with torch_accel.options(fallback="warn"), pytest.warns(UserWarning, match="cumsum falls back"):
        assert x.cumsum(0)[-1].item() == 4
    with torch_accel.options(fallback="error"):
        with pytest.raises(RuntimeError, match=r"add.* falls back to aten.*fallback='allow'"):
            x.add_(1)
        assert x.view(2, 2).t().cpu().sum() == 4
        with placement("aten"):
            x.add_(1)


@pytest.mark.parametrize("form", ["eager", "scripted", "dynamo"])
@pytest.mark.usefixtures("no_grad")
def test_only_an_unasked_for_fallback_is_an_error(device, form):
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 300), nn.Linear(300, 12)).to(device)
    ours, x = compiled(form, model), torch.randn(1000, 4).to(device)
    warm(ours, x)
    with torch_accel.options(fallback="error"):
        with pytest.raises(RuntimeError, match=r"falls back to aten: not on pim.*count of rows"):
            ours(x)
        assert explain(ours, x).partitions[-1].engine == "aten"
        place(model, "aten")
        assert counted(ours, x)[1]["aten_ops"] == 3
