"""Checks that includes point one way, and that the engines see no header of PyTorch's."""

import re
import sys
from pathlib import Path

# A folder may include from itself and from lower levels.
LEVELS = {
    **{"core": 0, "graph": 1, "pim": 2, "opencl": 2, "texture": 3},
    **{"trace": 4, "aten": 5, "jit": 6, "python": 7},
}
TORCH_FOLDERS = ("ATen", "c10", "torch", "pybind11")


def may_include(folder: str, other: str) -> bool:
    if other in TORCH_FOLDERS:
        return LEVELS[folder] >= LEVELS["trace"]
    return other == folder or LEVELS.get(other, -1) < LEVELS[folder]


def faults(root: Path) -> list[str]:
    found = []
    for path in sorted([*root.rglob("*.h"), *root.rglob("*.cpp")]):
        name = path.relative_to(root)
        for other in re.findall(r'^#include [<"](\w+)/', path.read_text(), re.MULTILINE):
            if not may_include(name.parts[0], other):
                found.append(f"{name} must not include from {other}/")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
