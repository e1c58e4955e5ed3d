"""What the manual's Python samples leave to the reader. As a script, it leaves a run to load."""

from fractions import Fraction  # noqa: F401
from types import SimpleNamespace

import numpy

import relight


class Part:
    def __init__(self):
        self.weights = numpy.zeros(4)

    def state_dict(self):
        return {"weights": self.weights}

    def load_state_dict(self, state):
        self.weights[:] = state["weights"]

    def step(self):
        self.weights += 1


def build():
    return Part(), Part()


def make_state():
    import jax

    return {"weights": jax.numpy.zeros(4)}


def train_step(*state):
    """Gives a loss or, as a JAX step does, the two things that it was given."""
    return state if len(state) == 2 else 0.5


def publish(model):
    print(model.weights)


model, optimizer = build()
scheduler = Part()
loader = [10, 20, 30, 40]
total = 20
config = SimpleNamespace(width=768)

if __name__ == "__main__":
    with relight.Run("runs/gpt", model=model) as run:
        for _ in run.steps(total):
            run.state.best = train_step()
