"""Joining a folder's files hides no finding of clang-tidy, and makes none up."""

import json
import sys
from pathlib import Path

import pytest
from helpers import run_process

SCRIPT = Path(__file__).parents[2] / "scripts" / "tidy.py"
HEADER = "#pragma once\nnamespace shared {\nstruct Thing {};\n}  // namespace shared\n"
CLEAN = """#include "core/thing.h"
namespace {{
using shared::Thing;
[[maybe_unused]] void {name}(Thing /*thing*/) {{}}
}}  // namespace
"""


def tidy(folder, expect, *, middle, header=HEADER, is_unity=False):
    """Check a build of three files."""
    sources, build = folder / "csrc" / "core", folder / "build"
    sources.mkdir(parents=True)
    build.mkdir()
    (sources / "thing.h").write_text(header)
    entries = []
    for name in "abc":
        path = sources / f"{name}.cpp"
        path.write_text(middle if name == "b" else CLEAN.format(name=name))
        command = f"c++ -std=c++20 -I{sources.parent} -o {name}.o -c {path}"
        entries.append({"file": str(path), "command": command})
    if is_unity:
        (build / "unity.cxx").write_text("".join(f'#include "{e["file"]}"\n' for e in entries))
        entries = [entries[0] | {"file": str(build / "unity.cxx")}]
    (build / "compile_commands.json").write_text(json.dumps(entries))
    (build / "build.ninja").write_text("build a.o b.o c.o: phony\n")
    return run_process(sys.executable, SCRIPT, build, expect=expect).stdout


def test_a_private_name_may_repeat(tmp_path):
    assert "3 of 3" in tidy(tmp_path, 0, middle=CLEAN.format(name="a"))


@pytest.mark.parametrize(
    ("middle", "check"),
    [
        (CLEAN.format(name="BadName"), "readability-identifier-naming"),
        (CLEAN.format(name="b").replace("Thing /*thing*/", ""), "misc-unused-using-decls"),
        ('#include "core/thing.h"\n' * 2, "readability-duplicate-include"),
        ("void exported() {}\n", "misc-use-internal-linkage"),
    ],
    ids=lambda text: text if "\n" not in text else "",
)
def test_a_planted_finding_is_reported_in_its_file(tmp_path, middle, check):
    output = tidy(tmp_path, 1, middle=middle)
    assert all(part in output for part in ("b.cpp:", check, "2 of 3"))


def test_each_file_of_a_unity_file_is_checked(tmp_path):
    output = tidy(tmp_path, 1, middle=CLEAN.format(name="BadName"), is_unity=True)
    assert all(part in output for part in ("b.cpp:", "2 of 3"))


def test_a_finding_in_a_header_is_reported(tmp_path):
    output = tidy(tmp_path, 1, middle="", header=HEADER + "class bad_name {};\n")
    assert all(part in output for part in ("thing.h:5:", "1 of 3"))
