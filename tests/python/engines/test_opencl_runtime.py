"""Processes with no OpenCL, a damaged cache, a fork, or a failing compiler."""

import pytest
from helpers import run_python

import torch_accel

PRELUDE = """
    import os, torch, torch_accel
    torch.set_grad_enabled(False)

    def run(model, x):
        want = model.cpu()(x)
        got = model.to("accel")(x.to("accel"))
        torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-4, check_device=False)
        return torch_accel.stats()

    def conv():
        return run(torch.nn.Conv2d(3, 4, 3), torch.randn(1, 3, 8, 8))

    def lstm():
        return run(torch.nn.LSTM(4, 4), torch.randn(2, 1, 4))
"""
TEXTURES = {"TORCH_ACCEL_PLACEMENT": "always", "TORCH_ACCEL_STORAGE": "image"}


@pytest.fixture
def no_runtime(tmp_path):
    return {"OCL_ICD_VENDORS": str(tmp_path)}


def test_without_opencl_the_rest_works_in_silence(no_runtime):
    done = run_python(PRELUDE + "\n    conv(); print(lstm()['pim_ops'])", **no_runtime)
    assert (done.stdout.strip(), done.stderr) == ("1", "")


def test_without_opencl_asking_for_textures_says_what_to_install(no_runtime):
    script = PRELUDE + "\n    conv(); print(conv()['texture_ops'])"
    done = run_python(script, **no_runtime, **TEXTURES)
    assert done.stdout.strip() == "0"
    assert done.stderr.count("pocl-opencl-icd") == 1


def test_a_device_name_that_matches_nothing_lists_the_devices():
    done = run_python(PRELUDE + "\n    conv()", TORCH_ACCEL_DEVICE="abacus")
    assert "names 'abacus', but the OpenCL devices are: 0 (" in done.stderr


def test_kernels_are_built_once_per_cache(tmp_path):
    def builds():
        script = PRELUDE + "\n    assert conv()['texture_ops']; print(conv()['kernel_builds'])"
        return int(run_python(script, TORCH_ACCEL_CACHE_DIR=str(tmp_path), **TEXTURES).stdout)

    # The conv and the conversions.
    assert [builds(), builds()] == [2, 0]
    entry = next(tmp_path.iterdir())
    entry.write_bytes(entry.read_bytes()[:-100] + bytes(100))
    assert [builds(), builds()] == [1, 0]


# Without its own handler, as on Arm, PoCL leaves LLVM's to the first build.
@pytest.mark.parametrize("at_the_start", ["1", "0"])
def test_a_script_keeps_its_signal_handlers(at_the_start, tmp_path):
    script = """
    import signal
    signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
    assert conv()["texture_ops"]
    signal.raise_signal(signal.SIGUSR1)
    """
    variables = TEXTURES | {"POCL_SIGFPE_HANDLER": at_the_start}
    if at_the_start == "0":
        variables |= dict.fromkeys(["POCL_CACHE_DIR", "TORCH_ACCEL_CACHE_DIR"], str(tmp_path))
    assert run_python(PRELUDE + script, **variables).stdout == "handled\n"


def test_a_forked_child_runs_convs_on_aten():
    script = """
    torch.set_num_threads(1)
    before = conv()["texture_ops"]
    if os.fork() == 0:
        os._exit(0 if conv()["texture_ops"] == before and lstm()["pim_ops"] == 1 else 1)
    assert os.wait()[1] == 0 and conv()["texture_ops"] == before + 1
    """
    assert "'spawn'" in run_python(PRELUDE + script, **TEXTURES).stderr


def test_a_kernel_that_does_not_build_leaves_its_ops_to_aten(tmp_path):
    if "PoCL" not in torch_accel._native.native.opencl_device(0).driver:
        pytest.skip("only PoCL takes build flags from a variable")
    done = run_python(
        PRELUDE + "\n    conv(); print(conv()['texture_ops'])",
        TORCH_ACCEL_CACHE_DIR=str(tmp_path),
        POCL_EXTRA_BUILD_FLAGS="-Dfilter=+",
        **TEXTURES,
    )
    assert done.stdout.strip() == "0"
    assert done.stderr.count("the kernels do not build") == 1
