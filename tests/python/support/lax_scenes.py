"""Run by test_lax_drivers.py, each in a process whose OpenCL calls pass through lax_opencl.cpp."""

import argparse
import ctypes
import json
import os
import re
import sys
import time
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_same, counted, stock

import torch_accel
from torch_accel.cli import check

MIB = 1 << 20
# A name with its members and arguments, or a bracket, as far as two levels of brackets deep.
BRACKET = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
DIVISOR = rf"(?:[\w.]|->|\[\w+\]|{BRACKET})+"
# Each float quotient and root is about 2 ulp too small. For whole numbers the factor is 1.
ROUGH = """
#define ROUGH(x) ((x) * (__typeof__(x))(0x1.000004p0f))
#define ROUGH_SQRT(x) (sqrt(x) * 0x1.fffffap-1f)
"""
TOWARD_ZERO = """
#if HALF && IMAGES
static void write_toward_zero(write_only image2d_t image, int2 at, float4 texel) {
  ushort4 bits;
  vstore_half4_rtz(texel, 0, (half*)&bits);
  write_imagef(image, at, vload_half4(0, (const half*)&bits));
}
#undef write_imagef
#define write_imagef write_toward_zero
#endif
"""
kept = []


def variable(name, kind=ctypes.c_long):
    return kind.in_dll(opencl, name)


def hook(name, result_type, function):
    kept.append(ctypes.CFUNCTYPE(result_type, ctypes.c_char_p)(function))
    variable(name, ctypes.c_void_p).value = ctypes.cast(kept[-1], ctypes.c_void_p).value


def watch_builds(rewrite=lambda source: source):
    """The lists of the sources and of the options, which grow."""
    sources, options = [], []

    def on_source(text):
        sources.append(text.decode())
        kept.append(ctypes.create_string_buffer(rewrite(sources[-1]).encode()))
        return ctypes.addressof(kept[-1])

    hook("on_source", ctypes.c_void_p, on_source)
    hook("on_options", None, lambda text: options.append(text.decode()))
    return sources, options


class AfterConv(torch.nn.Module):
    """A conv that copies its input draws the function onto the texture engine."""

    def __init__(self, function):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.eye(4).view(4, 4, 1, 1))
        self.function = function

    def forward(self, x, *others):
        return self.function(F.conv2d(x, self.weight), *others)


def on_textures(function, *inputs, **settings):
    model = stock(lambda: torch.jit.trace(AfterConv(function), inputs, check_trace=False))
    with torch_accel.options(enable="texture", placement="always", **settings):
        for _ in range(3):
            got, counts = counted(model, *inputs)
    assert counts["texture_ops"]
    assert not counts["aten_ops"]
    return got


def on_opencl(function, *inputs):
    with torch_accel.options(enable="opencl", placement="always", fallback="error"):
        return function(*(each.to("accel") for each in inputs)).cpu()


def division_is_rough():
    def roughen(source):
        source = re.sub(r"//.*", "", source)
        source = re.sub(rf"( /=? )({DIVISOR})", r"\1ROUGH(\2)", source)
        return ROUGH + re.sub(r"\bsqrt\(", "ROUGH_SQRT(", source)

    variable("offers_rounding", ctypes.c_int).value = 0
    _, options = watch_builds(roughen)
    a, b = torch.randint(1, 4000, (2, 1, 4, 30, 30)).float()
    powers = 2.0 ** torch.randint(-40, 40, a.shape)
    cases = [
        (torch.div, a * b, b),
        (torch.div, -a * b * 2.0**-125, b * 2.0**-100),
        (torch.div, a * b * 2.0**100, -b),
        (torch.sqrt, (a * powers) ** 2),
        (torch.reciprocal, powers),
        (torch.rsqrt, powers**2),
        (torch.sigmoid, a + 50),
        (lambda x: F.avg_pool2d(x, 3), F.interpolate(a, scale_factor=3)),
        (lambda x: x.mean(3), a[..., :1].repeat(1, 1, 1, 7)),
    ]
    for function, *inputs in cases:
        want = stock(function, *inputs)
        assert torch.equal(on_opencl(function, *inputs), want), function
        assert torch.equal(on_textures(function, *inputs, kernels="gpu"), want), function
    table = a.view(-1, 30)
    assert torch.equal(on_opencl(F.embedding_bag, torch.arange(120).repeat(7, 1).T, table), table)

    # Other results may miss the nearest float, but only when they lie almost between two.
    a, b = torch.randn(2, 100_000)
    assert (on_opencl(torch.div, a, b) != a / b).sum() <= 10
    assert (on_opencl(torch.sqrt, a.abs()) != a.abs().double().sqrt().float()).sum() <= 10
    odd = torch.tensor([0.0, -0.0, 1.0, -2.0, torch.inf, -torch.inf, torch.nan])
    for function, *inputs in [(torch.div, odd, odd[:, None]), (torch.sqrt, odd)]:
        got, want = on_opencl(function, *inputs), function(*inputs)
        assert_same(got, want, rtol=0, atol=0)
        assert torch.equal(got.nan_to_num().signbit(), want.nan_to_num().signbit())
    assert not any("correctly-rounded" in each for each in options)
    # The device is as rough as it was meant to be: this one has no correction.
    x = torch.full((8,), 4.0)
    assert (on_opencl(lambda x: F.softplus(x, beta=1.0, threshold=50), x * 8) < 32).all()


def rounding_is_offered():
    variable("is_dry", ctypes.c_int).value = 1
    _, options = watch_builds()
    x = torch.ones(1, 4, 2, 2)
    on_opencl(torch.div, x, x)
    on_textures(torch.div, x, x, kernels="gpu")
    assert len(options) > 2
    assert all("-cl-fp32-correctly-rounded-divide-sqrt" in each.split() for each in options)


def half_images_round_toward_zero():
    sources, _ = watch_builds(lambda source: TOWARD_ZERO + source)
    x = torch.randn(1, 4, 20, 20).half().float() * 2**10
    x.view(-1)[:4] = torch.tensor([21824, 21840, -21856, 60000]).half()
    got = on_textures(lambda x: x * 3, x, kernels="gpu", storage="image", precision="fp16")
    assert torch_accel.stats()["image_launches"]
    assert any("write_imagef(" in source for source in sources)
    assert got.view(-1)[:4].isinf().tolist() == [False, True, True, True]
    assert torch.equal(got, (x * 3).half().float())


def list_programs():
    variable("is_dry", ctypes.c_int).value = 1
    variable("offers_rounding", ctypes.c_int).value = 0
    sources, options = watch_builds()
    # Each pair of settings occurs.
    for words in ("gpu image fp32", "gpu buffer fp16", "cpu image fp16", "cpu buffer fp32"):
        check.run(argparse.Namespace(**dict(zip(check.CHOICES, words.split(), strict=True))))
    Path(os.environ["PROGRAMS"]).write_text(json.dumps([*zip(sources, options, strict=True)]))


def on_device(mebibytes):
    return torch.ones(int(mebibytes * MIB) // 4).to("accel").neg_()


def used():
    torch.accel.synchronize()
    return variable("used_bytes").value


def fused_sgd(weights, gradients):
    terms = {"weight_decay": 0.0, "momentum": 0.0, "lr": 1.0, "dampening": 0.0}
    flags = dict.fromkeys(["nesterov", "maximize", "is_first_step"], False)
    torch.ops.aten._fused_sgd_(weights, gradients, [], **terms, **flags)


def memory_comes_at_the_first_use():
    variable("memory_bytes").value = 64 * MIB
    refusals = variable("refusals", ctypes.c_int)
    conv = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 1), torch.nn.ReLU(), torch.nn.Conv2d(8, 4, 1))
    image, column = torch.randn(1, 4, 256, 256), torch.randn(1024, 1)
    want_conv = stock(conv, image)
    conv, image, row = conv.to("accel"), image.to("accel"), column.T.to("accel")
    region = torch.compile(conv, backend="accel")
    calls = {
        "opencl": (lambda: row + row.T, column + column.T),
        "CLBlast": (lambda: row.T @ row, column @ column.T),
        "texture": (lambda: conv(image), want_conv),
        "compiled": (lambda: region(image), want_conv),
    }

    def fill_with_idle_memory():
        torch.accel.empty_cache()
        held = [on_device(1) for _ in range((64 * MIB - used()) // MIB - 12)]
        on_device(12)
        assert used() > 63 * MIB
        return held

    for name, (call, want) in calls.items():
        for _ in range(4):
            assert_same(call(), want)
        held = fill_with_idle_memory()
        refusals.value = 0
        got, counts = counted(call)
        assert_same(got, want)
        assert refusals.value == 1, name
        assert counts["texture_ops" if want is want_conv else "opencl_ops"], name
        assert not counts["aten_ops"], name

        del got
        held += [on_device(1) for _ in range(11)]
        failures = torch.accel.memory_stats()["num_ooms"]
        with pytest.raises(torch.OutOfMemoryError, match=r"-4 \(out of memory\)") as raised:
            call()
        assert ("CLBlast" in str(raised.value)) == (name == "CLBlast")
        assert torch.accel.memory_stats()["num_ooms"] > failures
        del held, raised
        assert_same(call(), want)

    # An op that has begun to write its arguments cannot start over.
    torch.accel.empty_cache()
    weights = [torch.ones(MIB // 4).to("accel") for _ in range(4)]
    gradients = [on_device(1) for _ in weights]
    weights[0].add_(0)
    held = fill_with_idle_memory()
    refusals.value = 0
    fused_sgd(weights, gradients)
    assert refusals.value == 1
    del held
    assert all((weight.cpu() == 2).all() for weight in weights)


def a_full_device_changes_no_argument():
    calls = [
        lambda a, b, c, d: fused_sgd([a, b], [c, d]),
        lambda a, b, c, d: torch._amp_foreach_non_finite_check_and_unscale_(
            [a, b], c[:1] * 0, d[:1] * 3
        ),
        lambda a, b, c, d: F.batch_norm(torch.stack([c, d * 2]), a, b, training=True),
    ]
    limit = variable("memory_bytes")
    limit.value = 64 * MIB
    for call in calls:
        want = [torch.ones(MIB // 4) for _ in range(4)]
        call(*want)
        for room in range(1, 64):
            tensors = [torch.ones(MIB // 4).to("accel") for _ in want]
            torch.accel.empty_cache()
            limit.value = used() + room * MIB + MIB // 2
            try:
                call(*tensors)
                break
            except torch.OutOfMemoryError:
                assert all((each.cpu() == 1).all() for each in tensors), room
        assert room > 1
        assert_same(tensors, want)


def run_convs_of_many_sizes():
    conv = torch.nn.Conv2d(4, 4, 1)
    with torch_accel.options(enable="texture", placement="always", kernels="gpu"):
        for side in range(200, 240):
            conv(torch.ones(1, 4, side, side))
    assert torch_accel.stats()["texture_ops"] == 40


def caches_fit_the_device():
    variable("memory_bytes").value = 128 * MIB
    held = [on_device(4) for _ in range(24)]
    del held
    assert used() == torch.accel.memory_reserved() == 32 * MIB
    assert torch.accel.mem_get_info() == (96 * MIB, 128 * MIB)
    torch.accel.empty_cache()
    run_convs_of_many_sizes()
    assert 8 * MIB < used() < 17 * MIB
    torch.accel.empty_cache()
    assert used() < MIB
    assert variable("refusals", ctypes.c_int).value == 0


def caches_fit_the_control_group():
    held = [torch.empty(MIB, device="accel") for _ in range(24)]
    del held
    assert torch.accel.memory_reserved() == 32 * MIB
    assert torch.accel.mem_get_info()[1] == 128 * MIB


def time_some_events():
    torch.accel.get_device_name()
    start, end = (torch.accel.Event(enable_timing=True) for _ in range(2))
    for stream in (torch.accel.default_stream(), torch.accel.Stream()):
        before = time.monotonic()
        start.record()
        start.synchronize()
        time.sleep(0.05)
        end.record(stream)
        end.synchronize()
        most = 1000 * (time.monotonic() - before)
        time.sleep(0.05)
        # Bounds that hold however slow the machine is.
        assert 49 < start.elapsed_time(end) < most + 1


def callbacks_come_late():
    time_some_events()


def the_clock_stands_still():
    variable("has_a_clock", ctypes.c_int).value = 0
    time_some_events()


if __name__ == "__main__":
    opencl = ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
    ctypes.CDLL("libOpenCL.so.1", ctypes.RTLD_GLOBAL)
    torch.manual_seed(0)
    with torch.no_grad():
        globals()[sys.argv[2]]()
