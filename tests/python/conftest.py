import math
import os
import tempfile

# Before torch is imported: the tests choose their own settings, and leave the user's cache alone.
for _name in [*os.environ]:
    if _name.startswith("TORCH_ACCEL_") or _name == "ENABLE_PIM":
        del os.environ[_name]
_cache = tempfile.TemporaryDirectory(prefix="torch_accel.")
os.environ["TORCH_ACCEL_CACHE_DIR"] = _cache.name

import pytest  # noqa: E402
import torch  # noqa: E402

import torch_accel  # noqa: E402

pytest.register_assert_rewrite("helpers")


def pytest_addoption(parser):
    parser.addoption("--runs", type=int, default=1, help="how often each process scene is run")


def pytest_generate_tests(metafunc):
    if "run" in metafunc.fixturenames:
        metafunc.parametrize("run", range(metafunc.config.getoption("runs")))


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture(autouse=True)
def _fresh_start():
    torch.manual_seed(0)
    torch_accel.reset_stats()
    # The clock must not decide which call is captured.
    torch_accel._native.native.set_ration(math.inf, 1)


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


@pytest.fixture(params=["accel", "cpu"])
def device(request):
    """Both ways to reach the engines: accel tensors, and CPU tensors under the switch."""
    with torch_accel.options(enable="1" if request.param == "cpu" else None):
        yield request.param


@pytest.fixture(params=["cpu", "gpu"], ids=lambda name: f"{name}_kernels")
def family(request):
    with torch_accel.options(kernels=request.param):
        yield request.param


@pytest.fixture(params=["image", "buffer"])
def storage(request):
    """Convs go to the texture engine, with the stale side of every tensor poisoned."""
    with torch_accel.options(placement="always", storage=request.param, copies="separate"):
        yield request.param


@pytest.fixture
def buffers():
    """The settings ask for OpenCL."""
    with torch_accel.options(storage="buffer"):
        yield


@pytest.fixture
def on_host():
    """Convs go to the texture engine's host target."""
    with torch_accel.options(placement="always", copies="separate"):
        if torch_accel._native.native.textures_use_opencl():
            pytest.skip("a GPU gets the convs")
        yield "host"


@pytest.fixture(params=["host", "image-cpu", "image-gpu", "buffer-cpu", "buffer-gpu"])
def target(request):
    """The host target, or else a storage, which this gives, with each family of kernels."""
    if request.param == "host":
        yield request.getfixturevalue("on_host")
        return
    storage, kernels = request.param.split("-")
    with torch_accel.options(
        placement="always", storage=storage, kernels=kernels, copies="separate"
    ):
        yield storage


@pytest.fixture
def on_opencl():
    """Ops go to the opencl engine, with the stale side of every tensor poisoned."""
    with torch_accel.options(enable="opencl", placement="always", copies="separate"):
        yield


@pytest.fixture
def threads():
    """A function that sets PyTorch's threads for the rest of the test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
