import copy
import functools
import json
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from helpers import WARM_UP_CALLS, assert_same, clone_to, compiled, counted, stock
from models import Reader
from torch import nn

import torch_accel
from torch_accel import explain

FUSING_FORMS = ["scripted", "traced", "frozen", "loaded", "dynamo"]


def outline(plan):
    return [(partition.engine, partition.ops) for partition in plan.partitions]


@pytest.mark.parametrize("form", ["eager", *FUSING_FORMS])
@pytest.mark.usefixtures("no_grad")
def test_the_plan_is_what_stats_counts(device, form):
    x = Reader.example().to(device)
    with torch_accel.options(placement="always", copies="separate"):
        model = compiled(form, Reader().to(device), x)
        plan, during = counted(explain, model, x)
        _, counts = counted(model, x)
    assert not any(count for name, count in during.items() if name != "kernel_builds")
    assert plan.stats == counts
    # Of the ops on CPU tensors, `stats` counts only those that reach us.
    for engine in ["texture", "pim", *["aten"] * (device == "accel")]:
        ops = [op for name, ops in outline(plan) if name == engine for op in ops]
        assert len(ops) == counts[f"{engine}_ops"] > 0
    fused = sum(partition.is_fused for partition in plan.partitions)
    assert (counts["fusion_groups"], counts["captured_calls"]) == (
        (0, 1) if form == "eager" else (fused, 0)
    )
    moved = sum(partition.bytes_moved for partition in plan.partitions)
    assert moved == counts["bytes_to_device"] + counts["bytes_to_host"]


@pytest.mark.parametrize("form", FUSING_FORMS)
@pytest.mark.usefixtures("no_grad")
def test_a_mixed_model_shows_three_partitions(form):
    x = Reader.example().to("accel")
    with torch_accel.options(placement="always", storage="image"):
        plan = explain(compiled(form, Reader().to("accel"), x), x)
    convs, middle, recurrent = plan.partitions
    assert [partition.engine for partition in plan.partitions] == ["texture", "aten", "pim"]
    assert (middle.ops, middle.reason) == (["cumsum"], "no engine has this op")
    assert recurrent.ops == ["lstm", "linear"]
    assert convs.reason == recurrent.reason == "placement is 'always'"
    assert (convs.module, recurrent.modules) == ("features", ["lstm", "head"])
    assert (convs.input_shapes, recurrent.output_shapes) == ([(1, 3, 8, 12)], [(1, 5)])
    assert middle.nodes[0].inputs == convs.nodes[-1].outputs
    assert all(p.estimated_seconds > 0 and p.measured_seconds is None for p in plan.partitions)
    first = plan.values["features.0:relu"]
    assert (first.scope, first.shape) == ("texture", (1, 8, 8, 12))
    assert first.image[0] * first.image[1] * 4 == 8 * 8 * 12
    assert plan.scopes["head.weight"] == "global"


@pytest.mark.usefixtures("no_grad", "storage")
def test_scopes_follow_the_storage_and_planned_blocks_never_overlap(storage):
    model, x = torch.jit.script(Reader().to("accel")), Reader.example().to("accel")
    with torch_accel.options(kernels="gpu"):
        plan = explain(model, x)
    assert {*plan.scopes.values()} <= {"global", "texture", "texture-weight", "texture-nchw"}
    assert (plan.scopes["features.0.weight"] == "global") == (storage == "buffer")
    blocks = [block for block in plan.memory if block.offset is not None]
    assert len(blocks) >= 4
    for a in blocks:
        for b in blocks:
            meet = a.first_step <= b.last_step and b.first_step <= a.last_step
            assert a is b or not meet or not a.offset <= b.offset < a.offset + a.bytes


@pytest.mark.parametrize("form", ["eager", "scripted", "dynamo"])
def test_it_says_when_gradients_stand_in_the_way(form):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8)).to("accel")
    model, x = compiled(form, model), torch.randn(1, 8, device="accel")
    assert "aten: gradients are needed; call under torch.no_grad()" in str(explain(model, x))
    # Explaining has not spoilt TorchScript's one chance to fuse.
    with torch.no_grad():
        assert explain(model, x).stats["fusion_groups"] == (form != "eager")


def test_it_says_when_a_module_was_warmed_up_with_gradients():
    class Trained(nn.Sequential):
        pass

    model = torch.jit.script(Trained(nn.GRUCell(8, 8)).to("accel"))
    for _ in range(WARM_UP_CALLS):
        model(torch.randn(1, 8, device="accel"))
    with torch.no_grad():
        assert "first two calls" in explain(model, torch.randn(1, 8, device="accel")).notes[0]


@pytest.mark.parametrize(
    ("settings", "layer", "shape", "words"),
    [
        ({}, nn.GRU(4, 4), (2, 1, 4), "CPU tensors need TORCH_ACCEL_ENABLE=1"),
        ({"enable": "texture"}, nn.GRU(4, 4), (2, 1, 4), "not in TORCH_ACCEL_ENABLE"),
        ({"enable": "pim"}, nn.Conv1d(2, 2, 1), (1, 2, 999), "placement='always' overrules"),
        ({"enable": "1"}, nn.LSTM(4, 4, 2, dropout=0.5), (2, 1, 4), "dropout"),
    ],
)
@pytest.mark.usefixtures("no_grad")
def test_a_layer_on_aten_has_its_own_reason(settings, layer, shape, words):
    with torch_accel.options(**settings):
        (partition,) = explain(layer, torch.randn(shape)).partitions
    assert partition.engine == "aten"
    assert words in partition.reason


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.norm, self.drop = nn.GRUCell(4, 4), nn.BatchNorm1d(4), nn.Dropout()
        self.state, self.calls, self.history = torch.zeros(3, 4), 0, [torch.zeros(1)]

    def forward(self, x):
        self.calls += 1
        self.state = self.cell(self.drop(self.norm(x.mul_(2))), self.state.to(x.device))
        self.history.append(self.state)
        self.cell.bias_ih.add_(1)
        return self.state * (self.calls + len(self.history))


@pytest.mark.parametrize("form", ["eager", "scripted", "loaded"])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_model_its_inputs_and_the_generators_stay_as_they_were(device, form, mode):
    original, x = Stateful(), torch.randn(3, 4).to(device)
    results = []
    for explains in (False, True):
        model, own = compiled(form, clone_to(device, original)), x.clone()
        torch.manual_seed(1)
        with mode():
            if explains:
                explain(model, own, measure=True)
            results.append([model(own), own, *model.state_dict().values()])
    assert_same(*results)


@pytest.mark.usefixtures("no_grad")
def test_what_a_function_refers_to_and_nested_caches_stay_too():
    norm, cache = (
        nn.BatchNorm1d(4),
        SimpleNamespace(layers=[SimpleNamespace(keys=torch.ones(1, 4))]),
    )

    def step(x, cache):
        cache.layers[0].keys = torch.cat([cache.layers[0].keys, norm(x)])

    explain(step, torch.randn(2, 4), cache)
    explain(functools.partial(norm.forward), torch.randn(2, 4))
    assert (norm.num_batches_tracked, len(cache.layers[0].keys)) == (0, 1)


def test_methods_empty_caches_counters_and_an_inputs_history_stay_too():
    class Cache:
        def __init__(self):
            self.keys, self.uses = [], Counter(calls=1)

    def step(x, model):
        model.keys.append(x.relu_())
        model.uses["calls"] += 1

    weight, cache = torch.ones(2, requires_grad=True), Cache()
    x = weight * 2
    explain(step, x, model=cache)
    x.sum().backward()
    assert (cache.keys, cache.uses, weight.grad.tolist()) == ([], {"calls": 1}, [2, 2])
    script = torch.jit.script(Stateful())
    with torch.no_grad():
        explain(script.forward, torch.randn(3, 4))
    assert script.calls == 0


def test_a_failing_model_raises_its_own_error_and_is_restored():
    model = Stateful()
    with torch.no_grad(), pytest.raises(RuntimeError, match="running_mean"):
        explain(model, torch.randn(3, 5))
    assert model.calls == 0


@pytest.mark.usefixtures("no_grad")
def test_modules_in_lists_get_their_whole_names():
    class Towers(nn.Module):
        def __init__(self):
            super().__init__()
            self.down = nn.ModuleList([nn.Sequential(nn.Linear(4, 4), nn.Softsign())])
            self.up = copy.deepcopy(self.down)

        def forward(self, x):
            return self.up[0](self.down[0](x))

    for form in ("eager", "scripted", "traced", "dynamo"):
        x = torch.randn(1, 4, device="accel")
        plan = explain(compiled(form, Towers().to("accel"), x), x)
        modules = [module for partition in plan.partitions for module in partition.modules]
        assert modules == ["down.0.0", "down.0.1", "up.0.0", "up.0.1"], form


@pytest.mark.usefixtures("no_grad")
def test_functions_keywords_times_and_files(tmp_path):
    layer, x = nn.GRU(4, 4).to("accel"), torch.randn(2, 1, 4, device="accel")
    plan = explain(lambda x, scale: layer(x)[0].sort()[0] * scale, x, scale=2, measure=True)
    assert outline(plan) == [("pim", ["gru"]), ("aten", ["sort"]), ("aten", ["mul"])]
    assert all(partition.measured_seconds > 0 for partition in plan.partitions)
    data = json.loads(plan.to_json())
    assert [(entry["engine"], entry["ops"]) for entry in data["partitions"]] == outline(plan)
    assert data["scopes"] == plan.scopes
    for name, start in [("a.html", "<!"), ("a.json", "{"), ("a.txt", "Plan for <lambda>")]:
        plan.save(tmp_path / name)
        assert (tmp_path / name).read_text().startswith(start)


def test_what_cannot_be_explained_is_refused():
    with pytest.raises(TypeError, match="a module or a function, not dict"):
        explain({}, torch.ones(1))
    with pytest.raises(ValueError, match="call it once first"):
        explain(nn.LazyLinear(2), torch.ones(1))


@pytest.mark.usefixtures("no_grad")
def test_explaining_packs_nothing_again():
    model, x = nn.LSTM(8, 8).to("accel"), torch.randn(2, 1, 8, device="accel")
    want = stock(model, x)
    explain(model, x)
    got, counts = counted(model, x)
    assert_same(got, want)
    assert counts["pim_weight_loads"] == 0


@pytest.mark.usefixtures("no_grad")
def test_a_module_may_override_named_parameters():
    class Older(nn.Linear):
        def named_parameters(self, prefix="", recurse=True):
            return super().named_parameters(prefix, recurse)

    plan = explain(nn.Sequential(Older(4, 4)).to("accel"), torch.randn(1, 4, device="accel"))
    assert [partition.engine for partition in plan.partitions] == ["pim"]
