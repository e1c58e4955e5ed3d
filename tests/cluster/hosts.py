"""Commands on the hosts of tools/hosts.sh. The check itself runs on the one named head."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
HOSTS = REPOSITORY / "tools/hosts.sh"
NODES = ("node1", "node2", "node3")
PATIENCE_SECONDS = 420  # Less than torchrun waits for a machine that never comes.


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def control(verb: str, node: str) -> None:
    subprocess.run([HOSTS, verb, node], check=True)


def on(host: str, *command: str | Path) -> list[str | Path]:
    return list(command) if host == "head" else [HOSTS, "on", host, *command]


def start(host: str, log: Path, *command: str | Path) -> subprocess.Popen[bytes]:
    with log.open("a") as file:
        return subprocess.Popen(
            on(host, *command), stdin=subprocess.DEVNULL, stdout=file, stderr=file
        )


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def wait_for(what: str, holds: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.5)
