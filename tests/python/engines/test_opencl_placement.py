"""When the opencl engine gets an op, and what is said about it."""

import re
from pathlib import Path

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
    stock,
    to,
)
from torch import nn

import torch_accel
from torch_accel.cli.info import opencl_op_table

pytestmark = pytest.mark.usefixtures("no_grad")
FORMS = ["eager", "scripted", "dynamo"]


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.second(self.first(x).softmax(1).cumsum(0))


def engines_of(plan):
    return [(partition.engine, *partition.ops) for partition in plan.partitions]


@pytest.mark.parametrize("form", FORMS)
def test_explain_tells_opencl_ops_from_the_rest(form, on_opencl):
    model = compiled(form, Mixed().eval().to("accel"))
    x = torch.randn(4, 8).to("accel")
    plan = torch_accel.explain(model, x)
    assert engines_of(plan) == [
        ("opencl", "linear", "softmax"),
        ("aten", "cumsum"),
        ("opencl", "linear"),
    ]
    assert plan.partitions[0].reason == "placement is 'always'"
    assert plan.partitions[0].estimated_seconds > 0
    assert plan.partitions[1].bytes_moved == x.nbytes
    assert plan.stats == counted(model, x)[1]


def test_what_a_fused_plan_leaves_over_runs_on_opencl(buffers):
    def function(x, weight):
        return torch.conv2d(x, weight).softmax(1)

    x, weight = torch.randn(1, 3, 9, 9).to("accel"), torch.randn(4, 3, 3, 3).to("accel")
    with torch_accel.options(placement="always", fallback="error"):
        plan = torch_accel.explain(torch.compile(function, backend="accel"), x, weight)
    assert engines_of(plan) == [("texture", "conv2d"), ("opencl", "softmax")]
    assert (plan.stats["opencl_ops"], plan.stats["aten_ops"]) == (1, 0)


@pytest.mark.parametrize("form", FORMS)
def test_a_module_can_be_pinned_to_opencl(form):
    reference = Mixed().eval()
    model = clone_to("accel", reference)
    torch_accel.place(model.first, "opencl")
    x = torch.randn(4, 8)
    counts = check(reference, compiled(form, model), "accel", x, warm_up=WARM_UP_CALLS)
    assert counts["opencl_ops"] == 1 <= counts["pim_ops"]


@pytest.mark.parametrize("engine", ["opencl", "aten"])
def test_a_placement_block_s_pin_holds_for_light_ops(engine):
    x = torch.randn(5).to("accel")
    with torch_accel.options(placement="always" if engine == "aten" else "auto"):
        with torch_accel.placement(engine):
            counts = counted(torch.tanh, x)[1]
        assert counts[f"{engine}_ops"] == counts["opencl_ops"] + counts["aten_ops"] == 1


@pytest.mark.parametrize(
    ("device", "dtype", "cause"),
    [
        ("cpu", torch.float32, "only accel tensors"),
        ("accel", torch.float64, "no kernels for Double"),
    ],
)
def test_a_layer_that_opencl_cannot_run_refuses_the_pin(device, dtype, cause):
    layer = nn.Linear(3, 3).to(device, dtype)
    torch_accel.place(layer, "opencl")
    with pytest.raises(RuntimeError, match=f"pinned to opencl, but .*{cause}"):
        layer(torch.ones(2, 3, dtype=dtype).to(device))


def test_a_fallback_says_why_opencl_left_it(on_opencl):
    x = torch.ones(2, 2, dtype=torch.float64).to("accel")
    with torch_accel.options(fallback="error"):
        for function in (torch.tanh, lambda x: x @ x):
            with pytest.raises(
                RuntimeError, match="not on opencl because it has no kernels for Dou"
            ):
                function(x)
            function(x.cpu().float().to("accel"))


def test_auto_leaves_ops_to_aten_on_a_cpu_runtime():
    plan = torch_accel.explain(torch.tanh, torch.randn(1 << 20).to("accel"))
    assert engines_of(plan) == [("aten", "tanh")]
    assert plan.partitions[0].reason.endswith(
        "not on opencl because its device is the CPU that aten has"
    )


def test_auto_follows_large_data_on_a_device_with_memory_of_its_own():
    with torch_accel.options(copies="separate"):
        with torch_accel.placement("opencl"):
            large = torch.ones(1 << 24).to("accel") + 1
        # Fetching the whole storage for a few elements costs more than any launch.
        total, counts = counted(lambda: large[:10].sum())
        assert (counts["opencl_ops"], counts["bytes_to_host"], total.item()) == (1, 0, 20)
        assert counted(torch.tanh, torch.ones(10).to("accel"))[1]["aten_ops"] == 1


def test_small_ops_do_not_open_opencl():
    run_python("""
        import torch, torch_accel
        x = torch.ones(64, 64, device="accel", requires_grad=True)
        (x @ x).softmax(0).sum().backward()
        torch.accel.Event().record()
        torch.accel.synchronize()
        assert "libOpenCL" not in open("/proc/self/maps").read()
    """)


def test_without_opencl_always_falls_back(tmp_path):
    run_python(
        """
        import torch, torch_accel
        x = torch.ones(4, device="accel")
        assert (x + 1).tolist() == [2] * 4 and torch_accel.stats()["opencl_ops"] == 0
        assert "no OpenCL runtime" in torch_accel.explain(torch.tanh, x).partitions[0].reason
        """,
        OCL_ICD_VENDORS=str(tmp_path),
        TORCH_ACCEL_PLACEMENT="always",
    )


def test_attention_has_the_cpu_s_fused_kernel_where_it_falls_back():
    q = torch.randn(2, 2, 8, 4)
    got, counts = counted(nn.functional.scaled_dot_product_attention, *[q.to("accel")] * 3)
    assert_same(got, nn.functional.scaled_dot_product_attention(q, q, q))
    assert counts["aten_ops"] == 1


@pytest.mark.parametrize("masks", ["none", "causal", "padding", "both"])
@pytest.mark.parametrize("kind", ["attention", "relu", "gelu"])
def test_torch_nn_s_inference_shortcuts_run_on_opencl(kind, masks, on_opencl):
    x, padding = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    causal = torch.ones(5, 5, dtype=torch.bool).triu(1) if masks in ("causal", "both") else None
    padding = padding if masks in ("padding", "both") else None

    def run(layer, x, causal, padding):
        if kind == "attention":
            return layer(x, x, x, padding, attn_mask=causal)
        return layer(x, causal, padding)

    layer = nn.MultiheadAttention(8, 2, batch_first=True)
    if kind != "attention":
        layer = nn.TransformerEncoderLayer(8, 2, 16, 0, kind, batch_first=True)
    ours = clone_to("accel", layer.eval())
    got, counts = counted(run, ours, *to("accel", (x, causal, padding)))
    assert_same(got, stock(run, layer, x, causal, padding))
    assert (counts["aten_ops"], counts["bytes_to_host"]) == (0, 0)


def test_the_manual_lists_the_registry_s_ops():
    page = (Path(__file__).parents[3] / "docs" / "opencl-ops.md").read_text()
    listed = re.search(r"\| Family \|.*?\n\n", page, re.DOTALL)[0].strip()
    assert listed == opencl_op_table(), "paste the table from `python -m torch_accel info --ops`"


def test_dropout_says_why_opencl_left_it(on_opencl):
    x = torch.ones(4, 4, dtype=torch.float64).to("accel")
    with (
        torch_accel.options(fallback="error"),
        pytest.raises(RuntimeError, match="not on opencl because it has no kernels for Dou"),
    ):
        torch.native_dropout(x, 0.5, True)
