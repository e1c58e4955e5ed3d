"""A trainer that needs nothing but the installed package."""

import importlib.metadata

import relight

relight.supervise()
with relight.Run("runs/train") as run:
    run.state.total = 0
    for step in run.steps(100):
        run.state.total += step
print(run.state.total, importlib.metadata.version("relight"))
