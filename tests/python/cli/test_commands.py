"""`python -m torch_accel` with info, check and tune."""

import json
import re

import pytest
import torch
from helpers import command, command_in_process, run_python
from torch import nn

import torch_accel
from torch_accel.cli import check


@pytest.fixture
def call(monkeypatch, capsys):
    """Run a command in this process, and return its status and its two outputs."""
    return lambda *words: command_in_process(monkeypatch, capsys, *words)


@pytest.fixture
def model_file(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 20, 3), nn.ReLU(), nn.Conv2d(20, 20, 3), nn.MaxPool2d(2))
    torch.jit.save(torch.jit.script(model), path := tmp_path / "model.pt")
    return path


def test_check_covers_each_kind_of_conv(capfd):
    with torch_accel.options(log="debug"), torch.no_grad():
        for kernels in ("cpu", "gpu"):
            for case in check.cases():
                check.check_texture(case, kernels=kernels, storage="buffer", precision="fp32")
    convs = set(re.findall(r"filter in \w+: (\w+)", capfd.readouterr().err))
    assert convs >= {
        *("staged_conv", "staged_depthwise"),
        *("blocked_conv", "blocked_depthwise", "gathering_conv"),
    }


def test_info_names_the_devices_and_the_settings(call):
    with torch_accel.options(precision="fp16"):
        status, out, _ = call("info")
    assert status == 0
    assert f"accel:0: {torch.accel.get_device_name()}" in out
    assert re.search(r"TORCH_ACCEL_PRECISION +fp16", out)


@pytest.mark.parametrize(
    ("name", "size", "is_writable"), [(".", 7, True), ("new/er", 0, True), ("a/b/c", 0, False)]
)
def test_info_describes_the_cache(call, monkeypatch, tmp_path, name, size, is_writable):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "b").write_bytes(b"7 bytes")
    monkeypatch.setenv("TORCH_ACCEL_CACHE_DIR", folder := str(tmp_path / name))
    facts = json.loads(call("info", "--json")[1])
    assert facts["cache"] == {"folder": folder, "bytes": size, "is_writable": is_writable}
    assert any("TORCH_ACCEL_CACHE_DIR" in advice for advice in facts["missing"]) != is_writable
    assert not (tmp_path / "new").exists()


def test_info_without_opencl_or_a_device_says_how_to_get_them(tmp_path):
    out = command("info", OCL_ICD_VENDORS=str(tmp_path), TORCH_ACCEL_DEVICE="none").stdout
    assert re.search("missing: .*apt install pocl", out)
    assert re.search("missing: .*Unset TORCH_ACCEL_DEVICE", out)


@pytest.mark.texture
@pytest.mark.parametrize(
    "words",
    [
        "--precision fp32",
        "--precision fp16 --kernels cpu --storage buffer",
        "--precision fp16 --kernels gpu --storage image",
    ],
)
def test_check_passes_and_names_the_driver(call, words):
    status, out, _ = call("check", *words.split())
    assert status == 0, out
    assert "OpenCL device 0: " in out
    assert re.search(r"\n[1-9]\d+ passed, 0 failed\n$", out)


def test_check_reports_a_wrong_result_and_a_fallback(call, monkeypatch):
    class Unsteady(nn.Conv2d):
        def forward(self, x):
            return super().forward(x) + float(torch.jit.is_tracing())

    broken = [
        check.Case("wrong", Unsteady(5, 2, 1)),
        check.Case("elsewhere", nn.Sequential(nn.Conv2d(5, 2, 1), nn.Softmax(1))),
    ]
    monkeypatch.setattr(check, "cases", lambda: broken)
    status, out, _ = call("check", "--precision=fp32", "--kernels=cpu", "--storage=buffer")
    assert status == 1
    assert re.search(r"FAILED wrong +largest difference 1e\+00", out)
    assert re.search("FAILED elsewhere +it did not run on the texture engine", out)


def test_check_without_opencl_says_what_to_install(tmp_path):
    assert "pocl" in command("check", expect=1, OCL_ICD_VENDORS=str(tmp_path)).stdout


def test_a_new_process_uses_what_tune_has_saved(model_file, tmp_path):
    cache = tmp_path / "cache"
    variables = {"TORCH_ACCEL_CACHE_DIR": str(cache), "TORCH_ACCEL_KERNELS": "cpu"}
    done = command("tune", model_file, "--input", "1x3x30x30", "--seconds", "20", **variables)
    assert done.stderr.rstrip().endswith("100%")
    chosen = re.findall(r"^conv2d .* \d+  (\w.*)$", done.stdout, re.MULTILINE)
    assert len(chosen) == 2

    script = f"""
        import torch
        model = torch.jit.load({str(model_file)!r}).eval()
        with torch.no_grad():
            for _ in range(3):
                model(torch.randn(1, 3, 30, 30))
    """
    variables |= {"TORCH_ACCEL_ENABLE": "1", "TORCH_ACCEL_PLACEMENT": "always"}
    log = run_python(script, TORCH_ACCEL_LOG="debug", **variables).stderr
    assert all(f"{choice} (tuned)" in log for choice in chosen)


def test_the_host_target_has_nothing_to_tune(call, model_file, on_host):
    status, out, _ = call("tune", model_file, "--input=1x3x9x9")
    assert (status, out.split(":")[0]) == (0, "Nothing to tune")


def test_tune_stops_when_its_time_is_up(call, model_file, buffers):
    status, out, err = call("tune", model_file, "--input=1x3x9x9", "--seconds=1e-9")
    assert (status, err.count("%")) == (0, 1)
    assert "max_pool2d [1, 20, 2, 2]" in out


@pytest.mark.parametrize(
    ("prepare", "words", "problem"),
    [
        (lambda path: torch.save({"w": torch.ones(1)}, path), [], "is a state dict"),
        (lambda path: torch.jit.script(nn.ReLU()).save(path), [], "no op of this model"),
        (None, ["--input=1x4x9x9"], "does not run on 1x4x9x9"),
        (None, ["--input=1x3x9x9"] * 2, "does not run on 1x3x9x9 and"),
        (None, ["--seconds=nan"], "not a positive number"),
    ],
)
def test_tune_explains_bad_input(call, model_file, buffers, prepare, words, problem):
    if prepare:
        prepare(model_file)
    status, _, err = call("tune", model_file, *words)
    assert status != 0
    assert problem in err.splitlines()[-1]
