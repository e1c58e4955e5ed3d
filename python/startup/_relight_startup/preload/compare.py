"""Whether modules came out in the preloader as they did in the first worker."""

import ast
import os
import re
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from . import describe

Modules = Mapping[str, Mapping[str, object]]

# Identifiers that are drawn, the names of temporary files, and times of day.
_DRAWN = re.compile(r"[0-9a-f-]{8,}|tmp\w{8}|\d\d:\d\d:\d\d")


def first_difference(theirs: Modules, ours: Modules, their_pid: int) -> str | None:
    """The full name of a global that differs, other than as it does between any two starts."""
    differences = [
        (name, key, (theirs[name].get(key, ...), held.get(key, ...)))
        for name, held in ours.items()
        if theirs[name] != held
        for key in {**theirs[name], **held}
        if not _is_bookkeeping(name, str(key))
        and not _alike(theirs[name].get(key, ...), held.get(key, ...), their_pid)
    ]
    by_chance = [values for name, key, values in differences if _is_left_to_chance(name, key)]
    # Other modules may have imported such a value.
    return next((f"{name}.{key}" for name, key, v in differences if v not in by_chance), None)


def without_drawn(text: str) -> str:
    return _DRAWN.sub("", text)


def _is_bookkeeping(module: str, key: str) -> bool:
    is_cache = isinstance(describe.namespace(sys.modules[module]).get(key), dict)
    return key.startswith("__") or (is_cache and module.split(".")[0] in sys.stdlib_module_names)


def _alike(theirs: object, ours: object, their_pid: int) -> bool:
    if theirs == ours:
        return True
    if isinstance(theirs, list) and isinstance(ours, list):  # A set's order follows addresses.
        is_reordered = sorted(map(repr, theirs)) == sorted(map(repr, ours))
        return is_reordered or _alike(tuple(theirs), tuple(ours), their_pid)
    if isinstance(theirs, tuple) and isinstance(ours, tuple):
        pairs = zip(theirs, ours, strict=False)
        return len(theirs) == len(ours) and all(_alike(a, b, their_pid) for a, b in pairs)
    if isinstance(theirs, str) and isinstance(ours, str):
        theirs = theirs.replace(str(their_pid), str(os.getpid()))
        return without_drawn(theirs) == without_drawn(ours)
    if isinstance(theirs, int | float) and isinstance(ours, int | float):
        is_clock = isinstance(ours, float) and theirs < ours and abs(time.monotonic() - ours) < 60
        return (
            (theirs, ours) == (their_pid, os.getpid())
            or min(theirs, ours) > 1e9  # A date or an address.
            or is_clock
            or repr(theirs) == repr(ours)  # NaN.
        )
    return False


def _is_left_to_chance(module: str, key: str) -> bool:
    """Whether it is drawn at random, or is what a loop, perhaps over a set, has left behind."""
    try:
        tree = ast.parse(Path(describe.namespace(sys.modules[module])["__file__"]).read_bytes())
    except (KeyError, OSError, SyntaxError, ValueError):
        return False
    statements: list[ast.AST] = [tree]
    for statement in statements:
        if isinstance(statement, ast.ClassDef) and statement.name == key:
            return any(isinstance(line, ast.Assign) and _draws(line) for line in statement.body)
        if isinstance(statement, ast.For | ast.Assign) and _binds(statement, key):
            if isinstance(statement, ast.For) or _draws(statement):
                return True
        elif isinstance(statement, ast.Module | ast.If | ast.Try | ast.With):
            statements += ast.iter_child_nodes(statement)
    return False


def _binds(statement: ast.AST, key: str) -> bool:
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return any(name.id == key and isinstance(name.ctx, ast.Store) for name in names)


def _draws(statement: ast.AST) -> bool:
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return any(re.search("rand|uuid|token_", ast.unparse(call.func)) for call in calls)
