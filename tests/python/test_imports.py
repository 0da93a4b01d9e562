"""No import leads back to where it began, even inside a function or for types alone."""

import ast
import graphlib
import importlib.util

import pytest
import sources


def imports_of(packages):
    """For each module, those of the packages that it names in an import."""
    modules = [*sources.modules(packages)]
    known = {name for name, _, _ in modules}
    graph = {name: set() for name in known}
    for name, path, tree in modules:
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names} & known
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                for full in (f"{base}.{alias.name}" for alias in node.names):
                    if full != "_torch_accel._C":  # A module too, but without Python source.
                        graph[name] |= {full if full in known else base} & known
    return graph


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " imports ".join(reversed(error.args[1]))
    return None


def test_our_packages_have_no_circle():
    assert circle_in(imports_of(sources.PACKAGES)) is None


def test_nothing_deviceless_imports_the_package_that_registers_the_device():
    graph = imports_of(sources.PACKAGES)
    imported = {each for name in graph if name.startswith("_torch_accel") for each in graph[name]}
    assert {name.partition(".")[0] for name in imported} == {"_torch_accel"}


@pytest.mark.parametrize(
    "way_back",
    [
        "from . import a",
        "import planted.a",
        "def late():\n    from .a import name",
        "if TYPE_CHECKING:\n    from planted.a import Name",
        "from . import name_of_the_package",
    ],
)
def test_a_planted_circle_is_found(tmp_path, way_back):
    (package := tmp_path / "planted").mkdir()
    (package / "__init__.py").write_text("from . import a")
    (package / "a.py").write_text("from .b import name")
    (package / "b.py").write_text("import os")
    assert circle_in(imports_of([package])) is None
    (package / "b.py").write_text(way_back)
    assert "planted.a imports planted.b" in circle_in(imports_of([package]))
