"""The verdicts of `make bench`, on made-up figures."""

import math
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from goals import Goals

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.mark.parametrize(
    ("figure", "floor", "verdict"),
    [
        (2, 1, "met"),
        (1.99, 1, "missed"),
        (1, 1, "missed"),
        (0.99, 1, "FAILED"),
        (2.5, 3, "FAILED"),
        (math.nan, 1, "FAILED"),
    ],
)
def test_a_speed_fails_only_below_its_floor(figure, floor, verdict):
    goals = Goals()
    goals.at_least("speed", figure, goal=2, floor=floor)
    assert [result.verdict for result in goals.results] == [verdict]


@pytest.mark.parametrize(
    ("figure", "ceiling", "verdict"),
    [
        (2, 3, "met"),
        (2.01, 3, "missed"),
        (3, 3, "missed"),
        (3.01, 3, "FAILED"),
        (1.5, 1, "FAILED"),
        (math.nan, 3, "FAILED"),
    ],
)
def test_a_cost_fails_only_above_its_ceiling(figure, ceiling, verdict):
    goals = Goals()
    goals.at_most("cost", figure, goal=2, ceiling=ceiling)
    assert [result.verdict for result in goals.results] == [verdict]


def run_pytest(*arguments, folder):
    """The exit status, and the lines of the output with single spaces."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments],
        cwd=folder,
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    return done.returncode, [" ".join(line.split()) for line in done.stdout.splitlines()]


@pytest.fixture
def bench(tmp_path):
    """Runs a module of benchmarks, and returns the exit status, the table and pytest's counts."""

    def run(source):
        (tmp_path / "goals.py").symlink_to(BENCHMARKS / "goals.py")
        (tmp_path / "test_made_up.py").write_text(textwrap.dedent(source))
        status, lines = run_pytest("-p", "goals", "-rN", folder=tmp_path)
        title = next(index for index, line in enumerate(lines) if "= Goals =" in line)
        return status, lines[title + 1 : -1], lines[-1].split(" in ")[0]

    return run


def test_a_missed_goal_is_printed_and_passes(bench):
    status, table, counts = bench("""
        def test_slow(goals):
            goals.at_least("LSTM", 1.1, goal=1.2, floor=1)

        def test_small(goals):
            goals.at_most("import, ms", 64, goal=150, ceiling=200)

        def test_without_goals():
            pass
    """)
    assert (status, counts) == (pytest.ExitCode.OK, "3 passed")
    assert table == [
        "met 64.000 goal <= 150 ceiling 200 import, ms",
        "missed 1.100 goal >= 1.2 floor 1 LSTM",
        "1 met, 1 missed, 0 FAILED",
    ]


def test_a_regression_fails_its_own_test_and_hides_no_figure(bench):
    status, table, counts = bench("""
        def test_slow(goals):
            goals.at_least("fp32", 0.5, goal=1.2, floor=1)
            goals.at_least("fp16", 2, goal=1.7, floor=1)

        def test_fast(goals):
            goals.at_least("GRU", 1.5, goal=1.2, floor=1)
    """)
    assert (status, counts) == (pytest.ExitCode.TESTS_FAILED, "1 failed, 1 passed")
    assert table == [
        "met 2.000 goal >= 1.7 floor 1 fp16",
        "met 1.500 goal >= 1.2 floor 1 GRU",
        "FAILED 0.500 goal >= 1.2 floor 1 fp32",
        "2 met, 0 missed, 1 FAILED",
    ]


def test_a_wrong_output_fails_at_any_speed(bench):
    status, table, counts = bench("""
        def test_wrong(goals):
            goals.at_least("LSTM", 9, goal=1.2, floor=1)
            assert 1 + 1 == 3
    """)
    assert (status, counts) == (pytest.ExitCode.TESTS_FAILED, "1 failed")
    assert table == ["met 9.000 goal >= 1.2 floor 1 LSTM", "1 met, 0 missed, 0 FAILED"]


def test_every_benchmark_finds_its_fixtures():
    status, lines = run_pytest("--setup-plan", "benchmarks", folder=BENCHMARKS.parent)
    assert status == pytest.ExitCode.OK, "\n".join(lines[-30:])
    assert "SETUP F goals" in lines
