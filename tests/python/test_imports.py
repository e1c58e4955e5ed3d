"""The package's imports point one way, also those in functions and those only for types."""

import ast
import graphlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path

import pytest

import relight

pytestmark = pytest.mark.quick

PACKAGE = Path(relight.__file__).parent
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
# A folder imports only from those before it. Plug-ins are loaded by name, in one place.
LAYERS = ["_abi", "_state", "_data", "_frameworks", "_launch", "_notebook", "_loops", "_callbacks"]
LAYERS += ["", "_unedited"]  # The hook's part uses the modules at the top.


def imported_by(module: str) -> Iterator[str]:
    """Also the packages that are run on the way to each, other than the module's own."""
    package = module if FILES[module].stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        for alias in node.names:
            name = alias.name
            if isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                name = f"{base}.{name}" if f"{base}.{name}" in FILES else base
            while name in FILES:
                yield name
                if f"{package}.".startswith((name := name.rpartition(".")[0]) + "."):
                    break


def test_no_import_is_circular() -> None:
    graph = {module: set(imported_by(module)) for module in FILES}
    assert "relight._frameworks.torch.ranks" in set().union(*graph.values())  # Only in a function.
    graphlib.TopologicalSorter(graph).prepare()


def test_a_folder_imports_only_from_those_below_it() -> None:
    def layer(module: str) -> int:
        folder = f"{module}.".split(".")[1]
        return LAYERS.index(folder if (PACKAGE / folder).is_dir() else "")

    assert not [(a, b) for a in FILES for b in imported_by(a) if layer(a) < layer(b)]
    by_name = [module for module, path in FILES.items() if "__package__" in path.read_text()]
    assert by_name == ["relight._state.handlers"]
