from contextlib import ExitStack, closing

import pytest
from race import Contender
from workloads import assets

pytest_plugins = ["goals"]

TABLES = pytest.StashKey[dict]()


def contender(**variables):
    @pytest.fixture(scope="session")
    def fixture():
        with closing(Contender(**variables)) as process:
            yield process

    return fixture


STOCK = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
stock, optimized, onnxruntime, openvino, probe = (contender(**STOCK) for _ in range(5))
# It packs weights only where it has chosen MKL. On AMD's CPUs, forcing MKL is slower even so.
ctranslate2 = contender(**STOCK, CT2_USE_EXPERIMENTAL_PACKED_GEMM="1")
# An unchanged script with the one variable set.
switched, switched_too = (contender(TORCH_ACCEL_ENABLE="1") for _ in range(2))
switched_fp16 = contender(TORCH_ACCEL_ENABLE="1", TORCH_ACCEL_PRECISION="fp16")
switched_compare = contender(TORCH_ACCEL_ENABLE="1", TORCH_ACCEL_WEIGHTS="compare")


@pytest.fixture
def fresh():
    """Start a process with those variables, which ends with the test."""
    with ExitStack() as stack:
        yield lambda variables: stack.enter_context(closing(Contender(**variables)))


@pytest.fixture
def report(request):
    """Add a row to the table that is titled by the first line of the test module's docstring."""
    title = request.module.__doc__.splitlines()[0]
    return request.config.stash.setdefault(TABLES, {}).setdefault(title, []).append


@pytest.fixture
def report_duel(report):
    """Add the row of two entries, and return the second one's speed."""

    def add(label, theirs, ours):
        speed = ours.speed_against(theirs)
        times = "".join(f"{entry.percentile(50) * 1e6:12.1f}" for entry in (theirs, ours))
        report(f"{label:64}{times}{speed:8.2f}x")
        return speed

    return add


def pytest_terminal_summary(terminalreporter, config):
    for title, rows in config.stash.get(TABLES, {}).items():
        terminalreporter.section(title)
        for row in rows:
            terminalreporter.line(row)


@pytest.fixture
def silero():
    """The workload's name, if its files are installed."""
    try:
        assets.silero_vad_file()
        assets.recording()
    except assets.UnavailableError as error:
        pytest.skip(str(error))
    return "silero_vad"
