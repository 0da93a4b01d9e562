"""The torch-free program, from a copy, on working and on broken drivers."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from helpers import run_process, skip_outside_ci

ROOT = Path(__file__).parents[3]
# It has no ICD file, exports only what a loader needs, and says that it is a GPU.
OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
ON_POCL = ("--device", "pthread", "--quick")


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    built = ROOT / "build" / "dev" / "gpu_report"
    if not built.exists():
        skip_outside_ci("gpu_report is not built; run `make build-tests`")
    return shutil.copy(built, tmp_path_factory.mktemp("copy"))


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """Gives the variables under which each launch of a kernel goes wrong."""
    library = tmp_path_factory.mktemp("driver") / "broken_driver.so"
    source = ROOT / "tests" / "python" / "support" / "broken_driver.cpp"
    run_process("c++", "-shared", "-fPIC", source, "-o", library, "-l:libOpenCL.so.1")
    return lambda kernel, how: {
        "LD_PRELOAD": str(library),
        "BROKEN_KERNEL": kernel,
        "BROKEN_HOW": how,
    }


def section(report, title):
    return report.partition(f"### {title}\n")[2].partition("\n### ")[0]


def kernels_in(report):
    lists = section(report, "Checks").partition("that passed:")[2].strip().splitlines()
    return {(engine, name) for engine, *names in map(str.split, lists) for name in names}


def test_it_checks_every_kernel_and_times_the_networks(program, tmp_path):
    done = run_process(program, *ON_POCL, "--output", tmp_path / "saved", TMPDIR=str(tmp_path))
    report = done.stdout
    assert re.search(r"Of (\d+) jobs, \1 passed and 0 failed.* The device is a CPU", report)
    assert (tmp_path / "saved").read_text() == report
    assert os.listdir(tmp_path) == ["saved"]

    only = "gpu kernels, buffers fp32: grouped"
    other_family = run_process(program, "--device", "pthread", "--only", only).stdout
    assert kernels_in(report) | kernels_in(other_family) == {
        (path.parts[-3], name)
        for path in ROOT.glob("csrc/engines/*/kernels/*.cl")
        for name in re.findall(r"^kernel void (\w+)", path.read_text(), re.I | re.M)
    }
    for network, convs in {"ResNet-18": 21, "ResNet-50": 54, "MobileNetV2": 53}.items():
        layers = section(report, f"{network} by layer")
        assert re.search("buffers fp32 +images fp16", layers)
        counts = re.findall(r"conv2d .*\] +(\d+)(?: +[\d.]+ +\d+%){2}$", layers, re.M)
        assert sum(map(int, counts)) == convs


def test_a_copy_needs_only_the_c_library(program):
    needed = re.findall(r"NEEDED +(\w+)", run_process("objdump", "-p", program).stdout)
    assert {"libc"} <= {*needed} <= {"libc", "libm", "libdl", "libpthread", "ld"}


@pytest.mark.parametrize(
    ("how", "problem"),
    [
        ("skip", "wrong result: the mask: element 0 is 99 instead of"),
        ("error", "error: launching draw_mask failed with OpenCL error -59"),
        ("crash", "crash: the process died of signal 6"),
        ("exit", "crash: the process exited with 0"),
    ],
)
def test_a_fault_comes_first_and_the_rest_still_runs(program, broken, how, problem):
    only = ("--only", "opencl")
    report = run_process(program, *ON_POCL, *only, expect=1, **broken("draw_mask", how)).stdout
    assert re.search(r"Of \d+ jobs, \d+ passed and 1 failed", report)
    assert re.findall("^### (.*)", report, re.M)[0] == "Failures"
    failures = section(report, "Failures")
    assert "**opencl, cpu kernels**: dropout" in failures
    assert problem in failures
    assert "\n    ```\n    # last words  [31m\n" in failures
    assert ("opencl", "update") in kernels_in(report)


def test_a_hang_is_a_failure(program, broken):
    words = [*ON_POCL, "--only", ": dropout", "--limit", "3"]
    report = run_process(program, *words, expect=1, **broken("draw_mask", "hang")).stdout
    assert "hang: no result after 3 s" in section(report, "Failures")


def test_a_group_is_given_up_after_three_crashes(program, broken):
    words = [*ON_POCL, "--only", "texture, cpu kernels, buffers"]
    report = run_process(program, *words, expect=1, **broken("to_texels", "crash")).stdout
    assert re.search(r"0 passed, 3 failed and \d+ did not run", report)


def test_a_network_with_wrong_results_gets_no_time(program, broken):
    words = [*ON_POCL, "--only", "MobileNetV2: buffers"]
    report = run_process(program, *words, expect=1, **broken("staged_depthwise", "skip")).stdout
    assert "wrong result: in the first run" in section(report, "Failures")
    assert "### Networks" not in report


def test_an_interrupted_run_reports_and_its_file_names_the_running_job(program, broken, tmp_path):
    words = [program, *ON_POCL, "--only", "dropout", "--output", tmp_path / "saved"]
    variables = os.environ | broken("draw_mask", "hang")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(words, env=variables, text=True, **pipes) as process:
        process.stderr.readline()
        process.stderr.read(len("[1/1]"))
        saved = (tmp_path / "saved").read_text()
        process.send_signal(signal.SIGTERM)
        report = process.communicate()[0]
    assert "Now running: opencl, cpu kernels: dropout" in saved
    assert (process.returncode, "The run was interrupted" in report) == (130, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--fast"], "there is no option '--fast'"),
        (["--limit", "soon"], "--limit is 'soon', but must be from 1 to"),
        (["--tune=nan"], "--tune is 'nan'"),
        (["--output"], "--output needs a value"),
        (["--output", "--quick"], "--output needs a value"),
        (["--output", "."], "cannot write '.'"),
        (["--device", "0,1"], "must be an index or part of a name"),
        (["--device", "abacus"], "--device is 'abacus', but the devices are 0: "),
        (["--only", "abacus"], "no job's title has 'abacus'"),
    ],
)
def test_bad_usage_is_explained(program, words, message):
    done = run_process(program, *words, expect=2)
    assert message in done.stdout + done.stderr


def test_bad_usage_keeps_an_earlier_report(program, tmp_path):
    (tmp_path / "saved").write_text("earlier")
    run_process(program, "--output", tmp_path / "saved", "--only", "abacus", expect=2)
    assert (tmp_path / "saved").read_text() == "earlier"


def test_it_needs_only_standard_output(program):
    done = run_process("sh", "-c", '"$@" <&- 2>&-', "sh", program, *ON_POCL, "--only", "bags")
    assert "1 passed and 0 failed" in done.stdout


@pytest.fixture
def unlisted_vendor(tmp_path):
    if not OCLGRIND.exists():
        skip_outside_ci("Oclgrind is not installed")
    (tmp_path / "libnvidia-opencl.so.1").symlink_to(OCLGRIND)
    return {"LD_LIBRARY_PATH": str(tmp_path), "OCL_ICD_VENDORS": "", "RUSTICL_ENABLE": ""}


def machine_of(program, **variables):
    report = run_process(program, "--quick", "--only", "bags", **variables).stdout
    return dict(re.findall(r"^    (\S+(?: \S+)*)  +(.*)", report, re.M))


def test_a_vendors_library_without_an_icd_file_joins_the_listed_ones(program, unlisted_vendor):
    machine = machine_of(program, **unlisted_vendor)
    if machine["Library"] == "libOpenCL.so.1" and "(GPU" in machine["Device"]:
        pytest.skip("the loader lists a GPU")
    assert machine["Library"] == "libOpenCL.so.1 and libnvidia-opencl.so.1"
    assert machine["Device"].startswith("Oclgrind")
    assert "pthread" in machine["All devices"]


def test_a_vendors_library_needs_no_loader(program, unlisted_vendor, tmp_path):
    # The linker stops at the first file of the name, and cannot load these.
    for name in ("libOpenCL.so.1", "libOpenCL.so"):
        (tmp_path / name).touch()
    machine = machine_of(program, **unlisted_vendor)
    assert machine["Library"] == "libnvidia-opencl.so.1"
    assert machine["All devices"] == "0: Oclgrind Simulator"


def test_the_users_list_of_drivers_is_final(program, unlisted_vendor, tmp_path):
    variables = unlisted_vendor | {"OCL_ICD_VENDORS": str(tmp_path)}
    report = run_process(program, expect=2, **variables).stdout
    assert "no OpenCL runtime is installed" in section(report, "Failures")
