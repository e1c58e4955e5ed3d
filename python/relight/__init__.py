"""Relight keeps a training run alive through GPU faults, crashes and lost machines.

relight.supervise()
with relight.Run("runs/gpt", model=model, optimizer=optimizer) as run:
    for step in run.steps(100_000):
        train_step()
"""

from ._abi import Error
from ._abi.process import is_repeat, is_standby, no_hang_timeout, will_resume
from ._abi.report import report
from ._launch.supervise import supervise
from ._loops.run import Run, reject_step
from ._notebook.call import call
from ._notebook.magic import load_ipython_extension
from ._state.handlers import register
from ._state.load import Shards, load

__all__ = [
    "Error",
    "Run",
    "Shards",
    "call",
    "is_repeat",
    "is_standby",
    "load",
    "load_ipython_extension",
    "no_hang_timeout",
    "register",
    "reject_step",
    "report",
    "supervise",
    "will_resume",
]
