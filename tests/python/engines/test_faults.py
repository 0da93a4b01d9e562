"""Failing OpenCL calls, and handles that are never released."""

import sys
from pathlib import Path

from helpers import run_process

SUPPORT = Path(__file__).parents[1] / "support"


def test_a_fault_in_any_call_loses_nothing_and_nothing_piles_up(tmp_path):
    library = tmp_path / "faulty_opencl.so"
    run_process("c++", "-shared", "-fPIC", SUPPORT / "faulty_opencl.cpp", "-o", library)
    warnings = run_process(sys.executable, SUPPORT / "fault_scenes.py", library).stdout
    assert warnings.count("run on aten instead of opencl") == 1
