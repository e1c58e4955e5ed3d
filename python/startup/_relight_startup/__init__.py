"""What Relight does in a Python of a supervised command, before the program's first line.

The program may have a module named like one of the standard library's. So a worker imports only
what every interpreter has loaded by now.
"""

from . import package, preload, prompts, stacks, trainers


def run() -> None:
    package.install()
    stacks.install()
    prompts.install()
    trainers.install()
    preload.run()
    stacks.begin()
    trainers.begin()
