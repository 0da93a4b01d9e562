"""What OpenCL allows a driver, and CPU runtimes hide."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from helpers import run_process, skip_outside_ci

SUPPORT = Path(__file__).parents[1] / "support"
CSRC = Path(__file__).parents[3] / "csrc"
STRICT = ["-x", "cl", "-fsyntax-only", "-pedantic-errors"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("lax") / "lax_opencl.so"
    run_process("c++", "-std=c++20", "-shared", "-fPIC", SUPPORT / "lax_opencl.cpp", "-o", path)
    return path


@pytest.fixture
def play(library, tmp_path):
    def run(scene, **variables):
        # The kernels that it builds are not fit for other tests.
        variables["TORCH_ACCEL_CACHE_DIR"] = str(tmp_path / "cache")
        run_process(sys.executable, SUPPORT / "lax_scenes.py", library, scene, **variables)

    return run


def test_correct_rounding_is_asked_for_where_it_is_offered(play):
    play("rounding_is_offered")


def test_exact_quotients_and_roots_stay_exact_elsewhere(play):
    play("division_is_rough")


def test_half_images_get_the_nearest_value_or_infinity(play):
    play("half_images_round_toward_zero")


def test_every_kernel_is_strict_opencl_c_1_2(play, tmp_path):
    names = ["clang", *(f"clang-{version}" for version in range(30, 12, -1))]
    clang = next(filter(shutil.which, names), None)
    if clang is None:
        skip_outside_ci("no clang: Debian's pocl-opencl-icd brings one")
    play("list_programs", PROGRAMS=str(tmp_path / "programs"))
    seen = set()
    for source, options in json.loads((tmp_path / "programs").read_text()):
        assert "-cl-std=CL1.2" in options
        (tmp_path / "program.cl").write_text(source)
        words = [word for word in options.split() if word != "-w"]
        run_process(clang, "--target=spir64", *STRICT, *words, tmp_path / "program.cl")
        seen.update(re.findall(r'#line \d+ "(\w+\.cl)"', source))
    peak = CSRC / "gpu_report/kernels/peak.cl"  # The package does not build this one.
    sizes = ["-DWIDTH=4", "-DCHAINS=4", "-DTURNS=8"]
    run_process(clang, "--target=spir64", *STRICT, "-cl-std=CL1.2", *sizes, peak)
    assert seen | {peak.name} == {path.name for path in CSRC.rglob("*.cl")}


def test_a_full_device_releases_its_caches_and_then_raises(play):
    variables = {"TORCH_ACCEL_PLACEMENT": "always", "TORCH_ACCEL_ENABLE": "texture,opencl"}
    play("memory_comes_at_the_first_use", **variables)


def test_an_op_that_runs_out_of_memory_has_changed_nothing(play):
    variables = {"TORCH_ACCEL_PLACEMENT": "always", "TORCH_ACCEL_ENABLE": "opencl"}
    play("a_full_device_changes_no_argument", **variables)


def test_caches_are_sized_by_the_devices_memory(play):
    play("caches_fit_the_device", TORCH_ACCEL_PLACEMENT="always")


def test_caches_are_sized_by_the_control_groups_limit(play, library, tmp_path):
    files = {"proc/self/cgroup": "0::/job\n", "sys/fs/cgroup/job/memory.max": f"{128 << 20}\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    play("caches_fit_the_control_group", LD_PRELOAD=str(library), CONTROL_GROUPS=str(tmp_path))


@pytest.mark.parametrize("scene", ["callbacks_come_late", "the_clock_stands_still"])
def test_events_keep_time(play, scene):
    play(scene)
