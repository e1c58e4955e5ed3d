"""The PEP 517 back end behind `pip install git+URL` and `pip install .`."""

import os
import subprocess
from pathlib import Path


class UnsupportedOperation(Exception):
    """By this name, front ends know that there is no source distribution."""


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    # pip isolates this interpreter through variables that would also reach the build's own Python.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = [Path(__file__).with_name("wheel_from_source.sh"), Path(wheel_directory).absolute()]
    built = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    if built.returncode != 0:
        raise SystemExit("Relight did not build. The lines above say why.")
    return Path(built.stdout.splitlines()[-1]).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    raise UnsupportedOperation("Relight has no source distribution: build a wheel")
