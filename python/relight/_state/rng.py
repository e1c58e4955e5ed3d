"""Generators of random numbers, above all the global ones of Python, NumPy and PyTorch."""

import contextlib
import importlib.util
import random
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from .handlers import plugin
from .nodes import RANDOM
from .protocol import Node

Generators = Mapping[str, tuple[Node, Any]]  # By path.

# The modules that have global generators, and their plug-ins. Each of those has a GENERATOR,
# global_state() and set_global_state(state).
MODULES = {"numpy.random": "numpy", "torch": "torch"}


def capture() -> dict[str, Any]:
    """The global generators, as plain JSON."""
    states = {
        name: plugin(own).global_state() for name, own in MODULES.items() if name in sys.modules
    }
    return {"python": RANDOM.split(random), **states}


def restore(states: dict[str, Any]) -> None:
    RANDOM.join(states["python"], random)
    for name, own in MODULES.items():
        if name in states and (name in sys.modules or importlib.util.find_spec(own)):
            plugin(own).set_global_state(states[name])


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """What is drawn within it does not move the global generators."""
    states = capture()
    yield
    restore(states)


def on_host() -> Generators:
    """The global generators, without those of GPUs."""
    found: dict[str, tuple[Node, Any]] = {"/python": (RANDOM, random)}
    if numpy := sys.modules.get("numpy.random"):
        found["/numpy"] = (plugin("numpy").GENERATOR, numpy)
    if torch := sys.modules.get("torch"):
        found["/torch"] = (plugin("torch").GENERATOR, torch.default_generator)
    return found


def of_process() -> Generators:
    """The global generators, with those of the GPUs in use."""
    gpus = plugin("torch").on_gpus() if "torch" in sys.modules else {}
    return {**on_host(), **{f"/{name}": each for name, each in gpus.items()}}


def seed(generator: Any, number: int) -> None:
    if hasattr(generator, "manual_seed"):
        generator.manual_seed(number)
    elif hasattr(generator, "seed"):
        generator.seed(number)
    else:
        bits = getattr(generator, "bit_generator", generator)
        bits.state = type(bits)(number).state


def states_of(generators: Generators) -> dict[str, Any]:
    return {path: node.split(generator) for path, (node, generator) in generators.items()}


def set_states(generators: Generators, states: Mapping[str, Any]) -> None:
    """Of those that `states` has."""
    for path, state in states.items():
        if path in generators:
            node, generator = generators[path]
            node.join(state, generator)
