import sys
from pathlib import Path

import pytest
from helpers import run_process

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_includes.py"


@pytest.mark.parametrize(
    ("header", "status"),
    [('"graph/ir.h"', 0), ('"opencl/api.h"', 1), ('"aten/pins.h"', 1), ("<c10/core/Device.h>", 1)],
)
def test_lint_refuses_an_include_that_points_the_wrong_way(tmp_path, header, status):
    (tmp_path / "pim").mkdir()
    (tmp_path / "pim" / "new.cpp").write_text(f"#include {header}\n")
    done = run_process(sys.executable, SCRIPT, tmp_path, expect=status)
    assert ("pim/new.cpp must not" in done.stderr) == bool(status)
