"""Convs on the CPU without OpenCL, under default settings."""

import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import (
    WARM_UP_CALLS,
    assert_same,
    check,
    compiled,
    counted,
    run_process,
    run_python,
    seeded,
    stock,
    with_statistics,
)
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from vision_models import Excitation, InvertedResidual

import torch_accel
from torch_accel._native import native

pytestmark = [
    pytest.mark.usefixtures("no_grad", "switch"),
    pytest.mark.skipif("native.textures_use_opencl()", reason="a GPU gets the convs"),
]

RESIDENT = """
    import gc, sys, torch
    from torch import nn
    torch.set_grad_enabled(False)
    stats = sys.modules["_torch_accel._C"].stats

    def resident():
        gc.collect()
        return int(open("/proc/self/statm").read().split()[1]) * 4096 / 2**20
"""


@pytest.fixture
def switch():
    with torch_accel.options(enable="1"):
        yield


@pytest.mark.parametrize(
    ("conv", "shape"),
    [(nn.Conv2d(3, 16, 3), (1, 3, 9, 9)), (nn.Conv1d(8, 8, 5, dilation=2), (1, 8, 300))],
    ids=str,
)
def test_a_conv_is_taken_from_its_first_call(device, conv, shape):
    x = torch.randn(shape)
    want = stock(conv.cpu(), x)
    got, counts = counted(conv.to(device), x.to(device))
    assert_same(got, want)
    assert [counts[name] for name in ("texture_ops", "aten_ops", "kernel_builds")] == [1, 0, 0]


def test_the_switch_opens_no_opencl_and_a_forked_child_goes_on():
    run_python(
        """
        import os, sys, torch
        native = sys.modules["_torch_accel._C"]
        model, x = torch.nn.Conv2d(32, 32, 3), torch.randn(1, 32, 48, 48)
        with torch.no_grad():
            want = model(x)
            for _ in range(3000):
                model(x)
            if os.fork() == 0:
                native.reset_stats()
                same = model(x).numpy() == want.numpy()
                os._exit(0 if same.all() and native.stats()["texture_ops"] == 1 else 1)
            assert os.wait()[1] == 0
        assert native.stats()["texture_ops"] == 3001
        assert "OpenCL" not in open("/proc/self/maps").read()
        """,
        TORCH_ACCEL_ENABLE="1",
    )


@pytest.mark.parametrize(
    "variable", ["STORAGE=image", "STORAGE=buffer", "KERNELS=cpu", "KERNELS=gpu", "DEVICE=0"]
)
def test_these_settings_still_mean_opencl(variable):
    name, value = variable.split("=")
    code = "from torch_accel._native import native; assert native.textures_use_opencl()"
    run_python(code, **{f"TORCH_ACCEL_{name}": value})


def test_one_thread_starts_no_other():
    run_python(
        """
        import os, sys, torch
        torch.set_num_threads(1)
        model, x = torch.nn.Conv2d(64, 64, 3), torch.randn(1, 64, 64, 64)
        before = len(os.listdir("/proc/self/task"))
        model(x)
        assert sys.modules["_torch_accel._C"].stats()["texture_ops"] == 1
        assert len(os.listdir("/proc/self/task")) == before
        """,
        TORCH_ACCEL_ENABLE="1",
    )


@pytest.mark.parametrize("form", ["eager", "frozen"])
def test_every_new_size_gets_a_plan(form):
    model = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 8, 1)).eval()
    ours = compiled(form, model)
    for _ in range(WARM_UP_CALLS):
        ours(torch.randn(1, 16, 5, 5))
    for width in range(1, 300):
        counts = check(model, ours, "cpu", torch.randn(1, 16, 5, width))
        assert counts["aten_ops"] == 0 < counts["texture_ops"]


@seeded(40)
@given(
    channels=st.tuples(st.integers(4, 40), st.integers(2, 150), st.sampled_from([0, 24, 40])),
    geometry=st.tuples(st.integers(1, 2), st.sampled_from([3, 5, 7])),
    activation=st.sampled_from([nn.ReLU6, nn.Hardswish, nn.SiLU]),
    excites=st.booleans(),
    size=st.tuples(st.integers(1, 3), st.integers(1, 90), st.integers(6, 90)),
    count=st.integers(1, 5),
)
def check_a_block(threads, channels, geometry, activation, excites, size, count):
    torch.manual_seed(0)
    threads(count)
    narrow, wide, outputs = channels
    gate = Excitation(wide, 8) if excites else None
    block = InvertedResidual(narrow, wide, outputs or narrow, *geometry, activation, gate)
    model, x = with_statistics(block), torch.randn(size[0], narrow, *size[1:])
    x[0, 0, 0, 5] = torch.nan if size[0] > 1 else 0
    with torch_accel.options(placement="always"):
        counts = check(model, compiled("traced", model, x), "cpu", x, warm_up=WARM_UP_CALLS)
    assert (counts["fusion_groups"], counts["aten_ops"]) == (1, 0)


def test_inverted_residuals_are_fused_on_any_count_of_threads(threads, capfd):
    with torch_accel.options(log="debug"):
        check_a_block(threads)
    log = capfd.readouterr().err
    assert log.count("expansion+depthwise_conv") >= 10
    assert log.count("expansion+depthwise_conv+projection") >= 2


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize(
    "conv",
    [
        nn.Conv2d(96, 200, 3, padding=1),
        nn.Conv2d(96, 330, 1, 2),
        nn.Conv2d(96, 24, 3, padding=30, dilation=30),
        nn.Conv2d(96, 96, 7, padding=3, groups=96),
        nn.Conv2d(96, 96, 3, 2, groups=12),
        nn.ConvTranspose2d(96, 20, 4, 2, 1),
    ],
    ids=str,
)
def test_large_convs_have_stocks_strides_and_the_same_bits_on_any_threads(
    on_host, threads, conv, layout
):
    x = torch.randn(2, 96, 37, 45).contiguous(memory_format=layout)
    want, results = stock(conv, x), []
    for count in (1, 3):
        threads(count)
        got, counts = counted(conv, x)
        assert (got.stride(), counts["texture_ops"]) == (want.stride(), 1)
        results.append(got)
    assert_same(results[0], want)
    assert results[0].equal(results[1])


def test_weights_that_are_new_or_changed_on_every_call_are_never_stale():
    x, weight = torch.randn(1, 64, 12, 12), torch.randn(64, 64, 3, 3) / 24
    for call in range(120):
        weight = weight.neg_() if call < 60 else -weight
        assert check(F.conv2d, F.conv2d, "cpu", x, weight)["texture_ops"] == 1


@pytest.mark.parametrize("value", [1.0, 100.0])
@pytest.mark.parametrize(
    "norm", [nn.GroupNorm(8, 8), nn.LayerNorm([32, 32]), nn.InstanceNorm2d(8)], ids=str
)
def test_the_norm_of_a_flat_image_is_zero(norm, value):
    model = torch.jit.script(nn.Sequential(nn.Conv2d(3, 8, 1), norm).eval())
    x = torch.full((1, 3, 32, 32), value)
    y, counts = [counted(model, x) for _ in range(3)][-1]
    assert (y.abs().max(), counts["texture_ops"], counts["aten_ops"]) == (0, 2, 0)


def test_a_forked_child_plans_for_unusual_layouts_without_its_parents_threads():
    run_python(
        """
        import os, signal, sys, torch
        torch.set_grad_enabled(False)
        torch.set_num_threads(2)
        conv = torch.nn.Conv2d(16, 16, 3)
        x = torch.randn(2, 16, 30, 28).contiguous(memory_format=torch.channels_last)
        want = [conv(x) for _ in range(5)][-1]
        if os.fork() == 0:
            signal.alarm(20)
            os._exit(0 if (conv(x).numpy() == want.numpy()).all() else 1)
        assert os.wait()[1] == 0
        """,
        TORCH_ACCEL_ENABLE="1",
    )


def test_memory_goes_with_the_model():
    run_python(
        RESIDENT
        + """
    def use(sizes):
        model = nn.Sequential(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.MaxPool2d(8))
        for size in sizes:
            model(torch.ones(1, 3, size, size))

    use([16])
    before = resident()
    use([1000, 900, 1100, 300])
    assert stats()["texture_ops"] >= 10
    assert resident() - before < 24, resident() - before

    for width in range(200):
        if width == 20:
            before = resident()
        nn.Conv2d(100 + width, 300 - width, 3)(torch.ones(1, 100 + width, 20, 20 + width % 7))
    assert resident() - before < 24, resident() - before
    """,
        TORCH_ACCEL_ENABLE="1",
        MALLOC_MMAP_THRESHOLD_="131072",  # Or malloc keeps some of the freed tensors.
    )


def test_all_sizes_share_one_pack():
    run_python(
        RESIDENT
        + """
    conv = nn.Conv2d(1024, 1024, 3, padding=1)
    conv(torch.ones(1, 1024, 1, 1))
    before = resident()
    for size in range(2, 16):
        conv(torch.ones(1, 1024, size, size))
    assert stats()["texture_ops"] == 15
    assert resident() - before < conv.weight.nbytes / 2**21, resident() - before
    """,
        TORCH_ACCEL_ENABLE="1",
    )


@pytest.mark.parametrize("capability", ["avx2", "default"])
def test_narrower_instruction_sets_pass_too(capability):
    if native.pim_isa() in (capability, "portable", "neon"):
        pytest.skip("the other tests have run on it")
    here = Path(__file__)
    files = [
        here.with_name(f"test_{name}.py") for name in ("random_graphs", "winograd", "texture_ops")
    ]
    chosen = "(host and not aliases and not resizing and not channels_last) or winograd"
    code = "import torch, _torch_accel._C as native; print(native.pim_isa())"
    isa = run_python(code, ATEN_CPU_CAPABILITY=capability).stdout.strip()
    assert isa == {"default": "portable"}.get(capability, capability)
    words = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", chosen, *files]
    run_process(*words, ATEN_CPU_CAPABILITY=capability)
