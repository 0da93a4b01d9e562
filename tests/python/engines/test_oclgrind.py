"""The kernels on Oclgrind, which checks every access and counts instructions."""

import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest
from helpers import run_process, skip_outside_ci

COUNTED_CONV = """
    import torch
    with torch.no_grad():
        torch.nn.Conv2d(32, 32, {size}, padding="same")(torch.randn(1, 32, 10, 10))
"""


@pytest.fixture(autouse=True)
def _needs_oclgrind():
    if not shutil.which("oclgrind"):
        skip_outside_ci("no Oclgrind: install Debian's oclgrind")


def run_checked(tmp_path, *words):
    log = tmp_path / "log"
    done = run_process("oclgrind", "--check-api", "--data-races", "--log", log, *words)
    assert log.read_text() == ""
    return done.stdout


def test_no_fault_in_the_engines_own_tests(tmp_path):
    tests = Path(__file__).parents[3] / "build" / "dev" / "engine_tests"
    if not tests.exists():
        skip_outside_ci("needs the C++ tests, which `make test` builds")
    out = run_checked(tmp_path, tests, "--gtest_filter=Texture/*-*/Host*")
    assert re.search(r"\[  PASSED  \] [1-9]\d+ tests", out)


@pytest.mark.parametrize(
    "words",
    [
        "--kernels=gpu --storage=image --precision=fp32",
        "--kernels=gpu --storage=buffer --precision=fp16",
        "--kernels=cpu --storage=image --precision=fp16",
        "--kernels=cpu --storage=buffer --precision=fp32",
    ],
)
def test_no_fault_in_any_kernel(tmp_path, words):
    out = run_checked(tmp_path, sys.executable, "-m", "torch_accel", "check", *words.split())
    assert "accel:0: Oclgrind" in out


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("storage", ["image", "buffer"])
def test_gpu_convs_load_once_per_two_multiply_adds_at_most(size, storage):
    script = textwrap.dedent(COUNTED_CONV.format(size=size))
    out = run_process(
        *("oclgrind", "--inst-counts", sys.executable, "-c", script),
        TORCH_ACCEL_ENABLE="1",
        TORCH_ACCEL_PLACEMENT="always",
        TORCH_ACCEL_STORAGE=storage,
    ).stdout
    (table,) = [part for part in out.split("kernel '") if part.startswith("blocked_conv")]

    def count(pattern):
        return sum(int(n.replace(",", "")) for n in re.findall(rf"([\d,]+) - {pattern}", table))

    # The epilogue has a few more.
    needed = 10 * 10 * 32 * 32 * size * size // 4
    assert needed <= count(r"call llvm\.fmuladd\.v4f32") < 1.1 * needed
    assert (count(r"call \w*read_imagef") > 0) == (storage == "image")
    loads = count(r"call \w*(?:read_image|vload)") + count("load (?:global|constant|local)")
    assert 0 < loads <= needed / 2
