import sys
from pathlib import Path

import pytest
from helpers import run_process

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_includes.py"


@pytest.mark.parametrize(
    ("name", "header", "status"),
    [
        ("engines/pim/new.cpp", '"graph/ir.h"', 0),
        ("engines/pim/new.cpp", '"engines/pim/sim/units.h"', 0),
        ("engines/pim/new.cpp", '"engines/texture/lower.h"', 1),
        ("engines/pim/new.cpp", '"torch/runtime/pins.h"', 1),
        ("engines/pim/new.cpp", "<c10/core/Device.h>", 1),
        ("graph/new.h", '"policy/policy.h"', 1),
        ("torch/trace/new.cpp", "<torch/library.h>", 0),
        ("torch/trace/new.cpp", '"engines/pim/program.h"', 1),
        ("torch/runtime/machine.cpp", '"engines/pim/engine.h"', 0),
        ("torch/runtime/new.cpp", '"torch/explain/recorder.h"', 1),
        ("unlisted/new.cpp", '"core/text.h"', 1),
    ],
)
def test_lint_refuses_an_include_that_points_the_wrong_way(tmp_path, name, header, status):
    (tmp_path / name).parent.mkdir(parents=True)
    (tmp_path / name).write_text(f"#include {header}\n")
    done = run_process(sys.executable, SCRIPT, tmp_path, expect=status)
    assert (f"{name} must not" in done.stderr) == bool(status)
