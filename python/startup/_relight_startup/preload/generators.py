"""The global generators, from which some modules draw as they are imported.

The preloader gives such an import the states that it found in a seeded first worker. A fork has
those imports behind it when Relight seeds it. So after each seeding it goes on to the states that
the first worker had after them.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MODULES = ("random", "numpy.random", "torch")

# Who seeded them last, and with what. The hook seeds each first worker, but not each restart.
seeding: tuple[str, int] | None = None
# In the first worker: each state, unless the program itself has seeded or drawn since.
untouched: dict[str, Any] | None = None
# In a fork: where the imports left each state, by the seeding before them.
after_imports: dict[tuple[str, int] | None, dict[str, Any]] = {}


def note_seeded(by: str, seed: int) -> None:
    """Relight has just seeded those that are loaded."""
    global seeding
    seeding = by, seed
    if untouched is not None:
        untouched.update(states())
    restore(after_imports.get(seeding, {}))


def seed_anew() -> None:
    """As a new process does. Python's own is seeded at every fork."""
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    restore(after_imports.get(None, {}))


def states() -> dict[str, Any]:
    return {name: state(name) for name in MODULES if name in sys.modules}


def state(name: str) -> Any:
    module = sys.modules[name]
    if name == "torch":
        return bytes(module.default_generator.get_state().tolist())
    if name == "random":
        return module.getstate()
    kind, words, *rest = module.get_state()
    return kind, words.tolist(), *rest


def restore(saved_states: dict[str, Any]) -> None:
    for name, saved in saved_states.items():
        module = sys.modules[name]
        if name == "torch":
            module.set_rng_state(module.frombuffer(bytearray(saved), dtype=module.uint8))
        elif name == "random":
            module.setstate(saved)
        else:
            module.set_state(saved)
