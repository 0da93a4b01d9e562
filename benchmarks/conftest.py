from contextlib import closing

import pytest
from race import Contender

ROWS = pytest.StashKey[list]()


@pytest.fixture(scope="session")
def stock():
    with closing(Contender(TORCH_DEVICE_BACKEND_AUTOLOAD="0")) as contender:
        yield contender


@pytest.fixture(scope="session")
def switched():
    """An unchanged script with the one variable set."""
    with closing(Contender(TORCH_ACCEL_ENABLE="1")) as contender:
        yield contender


@pytest.fixture
def report(request):
    """Add a row to the table: a race's result, or a bare ratio."""

    def add(label, result):
        times = ""
        if not isinstance(result, float):
            times = f"{result.stock_seconds * 1e6:.1f}".rjust(12) + f"{result.seconds * 1e6:12.1f}"
            result = result.speedup
        request.config.stash.setdefault(ROWS, []).append(f"{label:64}{times:24}{result:9.2f}x")

    return add


def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(ROWS, []):
        terminalreporter.section("speed against stock PyTorch (above 1 is faster)")
        terminalreporter.line(f"{'':64}{'stock, us':>12}{'ours, us':>12}{'speed':>10}")
        for row in rows:
            terminalreporter.line(row)
