"""The samples for frameworks that take long to import are only read. Their examples run."""

import ast
import builtins
import importlib.util
import inspect
import json
import os
import re
import sys
import textwrap
from pathlib import Path

import pytest
import scaffold
from manual import REPOSITORY, output_of, samples

import relight
from relight import _abi

RUN_PAGES = {
    "README.md",
    "audit.md",
    "colab.md",
    "format.md",
    "jax.md",
    "python.md",
    "restarts.md",
    "runs.md",
}
MODULES = {"jax", "relight"}
OWNERS = {"relight": relight, "run": relight.Run}


def names_defined_in(module: str) -> set[str]:
    return set(re.findall(r"\w+", Path(importlib.util.find_spec(module).origin).read_text()))


def member_of(node: ast.AST):
    """What `relight.NAME` or `run.NAME` stands for. None for any other node."""
    if not isinstance(node, ast.Attribute) or getattr(node.value, "id", None) not in OWNERS:
        return None
    submodule = node.value.id == "relight" and importlib.util.find_spec(f"relight.{node.attr}")
    return None if submodule else getattr(OWNERS[node.value.id], node.attr)


@pytest.mark.parametrize("page", sorted({sample.page for sample in samples("python")}))
def test_the_samples_call_the_package_as_it_is(page):
    code = "".join(sample.code for sample in samples("python") if sample.page == page)
    for node in ast.walk(ast.parse(code)):
        member_of(node)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("relight"):
            assert {alias.name for alias in node.names} <= names_defined_in(node.module)
        if isinstance(node, ast.Call) and (function := member_of(node.func)):
            owner = [None] if node.func.value.id == "run" else []
            keywords = {keyword.arg: None for keyword in node.keywords if keyword.arg}
            inspect.signature(function).bind(*owner, *node.args, **keywords)


def names_taken_for_granted(code: str) -> set[str]:
    """Those that are read on a line before any that binds them."""
    events = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Name):
            events.append((node.lineno, isinstance(node.ctx, ast.Load), node.id))
        elif isinstance(node, ast.arg):
            events.append((node.lineno, False, node.arg))
        elif isinstance(node, ast.alias | ast.FunctionDef | ast.ClassDef):
            name = getattr(node, "asname", None) or node.name.partition(".")[0]
            events.append((node.lineno, False, name))
    first_is_read = {name: read for _, read, name in sorted(events, reverse=True)}
    return {name for name, read in first_is_read.items() if read} - set(dir(builtins))


def as_program(code: str) -> str:
    names = names_taken_for_granted(code)
    if missing := names - MODULES - {"run"} - set(vars(scaffold)):
        pytest.skip(f"scaffold.py has no {', '.join(sorted(missing))}")
    lines = [f"import {name}" for name in names & MODULES | {"relight"}]
    lines += [f"from scaffold import {name}" for name in names - MODULES - {"run"}]
    if "run" in names:
        code = 'with relight.Run("runs/sample") as run:\n' + textwrap.indent(code, "    ")
    return "\n".join([*lines, code])


@pytest.mark.parametrize("sample", [s for s in samples("python") if s.page in RUN_PAGES], ids=str)
def test_a_sample_runs_and_its_loop_survives_a_fault(sample, tmp_path):
    (tmp_path / "sample.py").write_text(as_program(sample.code).replace("/content", str(tmp_path)))
    (tmp_path / "drive/MyDrive").mkdir(parents=True)
    checkpoint = REPOSITORY / "tests/checkpoint/version-1/checkpoints/step-000000010"
    (tmp_path / "CHECKPOINT").symlink_to(checkpoint)
    paths = os.pathsep.join([str(REPOSITORY / "python"), str(Path(__file__).parent)])
    environment = os.environ | {"PYTHONPATH": paths, "JAX_PLATFORMS": "cpu"}

    def run(*command, **variables):
        return output_of(*command, cwd=tmp_path, env=environment | variables)

    if "relight.load(" in sample.code:
        run(sys.executable, scaffold.__file__)
    if not re.search(r"run\.(steps|epochs|restore)\(", sample.code):
        run(sys.executable, "sample.py")
        return
    supervises = re.search(r"relight\.(supervise|call)\(", sample.code)
    supervisor = [] if supervises else [_abi.command(), "run", "--"]
    drill = {"RELIGHT_DIR": str(tmp_path / "run"), "RELIGHT_INJECT": "illegal_address@5"}
    run(*supervisor, sys.executable, "sample.py", **drill)
    assert json.loads(run(_abi.command(), "status", "--json", "run"))["restarts"] == 1
