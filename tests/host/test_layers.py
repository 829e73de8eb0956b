"""The code keeps to the layers that docs/architecture.md describes."""

import ast
import graphlib
import re

from support import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_text())
    for path in (ROOT / "gpucli").rglob("*.py")
}
# From the top down: a layer's name, the layers that it may import, and the libraries that only it may.
TABLE = re.findall(r"^\| `(\w+)` \|[^|]*\|([^|]*)\|([^|]*)\|$", (ROOT / "docs/architecture.md").read_text(), re.M)
EVERYONE_MAY_IMPORT = {"ground"}


def imports(tree):
    """The modules that it names, at the top or lazily."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield f"{node.module}.{alias.name}" if f"{node.module}.{alias.name}" in MODULES else node.module


def layer_of(module):
    return module.partition(".")[2].partition(".")[0]


def test_imports_only_go_down():
    order = [layer for layer, _, _ in TABLE]
    assert sorted(order) == sorted(path.parent.name for path in (ROOT / "gpucli").glob("*/__init__.py"))
    allowed = {layer: set(re.findall(r"\w+", layers)) for layer, layers, _ in TABLE}
    for at, layer in enumerate(order):
        assert allowed[layer] <= set(order[at + 1 :]), f"{layer} may import a layer that is not below it"
    for module, tree in MODULES.items():
        layer = layer_of(module)
        for imported in imports(tree):
            if imported in MODULES and layer in allowed:
                assert layer_of(imported) in {"", layer, *allowed[layer], *EVERYONE_MAY_IMPORT}, (module, imported)


def test_no_modules_import_each_other():
    graph = {module: set(imports(tree)) & MODULES.keys() for module, tree in MODULES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_each_heavy_library_has_one_user():
    owners = {library: layer for layer, _, libraries in TABLE for library in re.findall(r"\w+", libraries)}
    for module, tree in MODULES.items():
        for library in {imported.partition(".")[0] for imported in imports(tree)}:
            assert library != "wgpu" and owners.get(library, layer_of(module)) == layer_of(module), (module, library)


def test_operations_and_passes_cannot_submit_or_wait():
    """They get no device, and import nothing that could open one, or start or wait for a thread."""
    may_use = {f"gpucli.gpu.{name}" for name in ("assembly", "kernels", "memory", "recording", "tuning")}
    for module, tree in MODULES.items():
        if layer_of(module) in ("commands", "scopes", "aggregates", "phases", "passes", "plan"):
            for imported in imports(tree):
                assert layer_of(imported) != "gpu" or imported in may_use, (module, imported)
                assert imported.partition(".")[0] not in ("threading", "concurrent", "time"), (module, imported)
            called = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
            assert not called & {"device", "submit", "wait", "compiler"}, module
