"""The source of our Python packages, for the tests that read it."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[3]
PACKAGES = (ROOT / "torch_accel", ROOT / "deviceless" / "_torch_accel")


def modules(packages=PACKAGES):
    """Each module's dotted name, with its path and its syntax tree."""
    for package in packages:
        for path in sorted(package.rglob("*.py")):
            name = ".".join(path.relative_to(package.parent).with_suffix("").parts)
            yield name.removesuffix(".__init__"), path, ast.parse(path.read_text())
