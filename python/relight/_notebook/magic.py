"""`%%relight`, which runs a cell through `call`."""

import ast
import types
from collections.abc import Callable, Iterator
from typing import Any

from .._abi import Error
from .._abi.process import say
from . import cells
from .call import call, require_cloudpickle

_SHOWN = "the last expression"
_MOST_UNASKED_BYTES = 1 << 30


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext relight`."""

    def relight(line: str, cell: str) -> Any:
        """%%relight [NAME...]

        Runs the cell in a supervised process, as relight.call does with a function. The names that
        it assigns or changes come back to the notebook: those that you list, or else all that can.
        """
        return _run(shell, line.replace(",", " ").split(), cell)

    shell.register_magic_function(relight, "cell")


def _compiled(shell: Any, cell: str) -> types.CodeType:
    """The value of a last expression is assigned to `_SHOWN`."""
    source = shell.transform_cell(cell)
    file = shell.compile.cache(source, shell.execution_count)  # For tracebacks.
    tree = ast.parse(source, file)
    if tree.body and isinstance(last := tree.body[-1], ast.Expr) and source.rstrip()[-1] != ";":
        shown = ast.Assign([ast.Name(_SHOWN, ast.Store())], last.value)
        tree.body[-1] = ast.fix_missing_locations(ast.copy_location(shown, last))
    return compile(tree, file, "exec", dont_inherit=True)


def _run(shell: Any, asked: list[str], cell: str) -> Any:
    code, notebook = _compiled(shell, cell), shell.user_global_ns
    if unknown := [name for name in asked if name not in code.co_names]:
        raise Error(f"%%relight takes names that the cell uses, and '{unknown[0]}' is none.")
    if "get_ipython" in (needed := cells.needed(code)):
        raise Error("%%relight cannot run magics or shell commands. Put them into another cell.")
    given = {name: notebook[name] for name in sorted(needed & notebook.keys())}
    # The copies of the notebook's functions share their globals with the copy of this one.
    anchor = eval("lambda: None", notebook)
    require_cloudpickle()
    from . import changes, pickling

    pickling.share(shared := changes.reachable(given))
    try:
        result = call(cell_of_the_notebook, anchor, code, given, asked, shared)
        for key, value in result.items():
            if isinstance(value, pickling.Left):
                # A module's own attribute, such as a wrapper for mixed precision, stays as it was.
                if isinstance(key, str) or key[1] in (None, "_parameters", "_buffers", "_modules"):
                    name = key if isinstance(key, str) else "a part of a model or an array"
                    say(f"{name} has not come back from the cell: {value}")
            elif not isinstance(key, str):
                changes.apply(key, value)
            elif key != _SHOWN:
                notebook[key] = value
    finally:
        pickling.share([])
    return None if isinstance(shown := result.get(_SHOWN), pickling.Left) else shown


def cell_of_the_notebook(
    anchor: Callable[[], None],
    code: types.CodeType,
    given: dict[str, Any],
    asked: list[str],
    shared: list[Any],
) -> dict[Any, Any]:
    from . import changes, pickling

    def parts() -> Iterator[tuple[Any, Any]]:
        yield from changes.parts()
        if not asked:
            yield from ((name, value) for name, value in given.items() if not _is_code(value))

    pickling.share(shared)
    before = {key: changes.checksum(part) for key, part in parts()}
    namespace = anchor.__globals__
    namespace.update(given)
    exec(code, namespace)  # noqa: S102
    names = [*asked, _SHOWN] if asked else sorted(cells.assigned(code))
    result = pickling.Separately(
        (key, part)
        for key, part in parts()
        if (now := changes.checksum(part)) is None or now != before.get(key)
    )
    result.update({name: namespace[name] for name in names if name in namespace})
    if not asked:
        result.most_bytes = _MOST_UNASKED_BYTES
    return result


def _is_code(value: object) -> bool:
    return isinstance(value, type | types.FunctionType | types.ModuleType)
