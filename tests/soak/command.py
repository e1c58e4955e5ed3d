"""One live `relight run`, as its journal and its output show it."""

import json
import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from restores import Event, RestoreCheck
from waiting import Broken, require, wait_for

T = TypeVar("T")


class Tail:
    """The whole lines that a file gains from now on."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = path.stat().st_size if path.exists() else 0

    def lines(self) -> list[str]:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                gained = file.read()
        except FileNotFoundError:
            return []
        whole = gained[: gained.rfind(b"\n") + 1]
        self._offset += len(whole)
        return whole.decode(errors="replace").splitlines()


class Command:
    def __init__(
        self,
        words: list[str],
        environment: dict[str, str],
        folder: Path,
        restores: RestoreCheck,
        patience_seconds: float,
    ) -> None:
        self.attempt = 1
        self.step = 0  # The furthest that any attempt has shown.
        self.messages: list[str] = []
        self.stalls = 0  # Hangs that nobody injected. A busy machine causes them.
        self._unread: list[Event] = []
        self._restores = restores
        self._patience_seconds = patience_seconds
        self._journal = Tail(folder / "run/journal.jsonl")
        with (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as err:
            self._out, self._err = Tail(folder / "stdout"), Tail(folder / "stderr")
            self.process = subprocess.Popen(
                words,
                cwd=folder,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def _catch_up(self) -> None:
        for line in self._journal.lines():
            try:
                event = json.loads(line)
            except json.JSONDecodeError:
                continue  # Torn by a full disk.
            self._restores.see(event)
            self._unread.append(event)
            self.attempt = max(self.attempt, event["attempt"])
            if "failed" in event:
                self.step = max(self.step, event["failed"]["fault"]["step"])
        for line in self._out.lines():
            if shown := re.fullmatch(r"step (\d+)", line):
                self.step = max(self.step, int(shown[1]))
        self.messages += self._err.lines()

    def wait_for(self, what: str, look: Callable[[], T | None]) -> T:
        def look_again() -> T | None:
            code = self.process.poll()
            self._catch_up()
            found = look()
            require(bool(found) or code is None, f"it exited {code} before {what}")
            return found

        return wait_for(what, look_again, self._patience_seconds)

    def next_event(self, name: str, excused: str | None = None) -> Event:
        """The body of the next such event. Only a failure of the `excused` kind may come first."""
        return self.wait_for(f"the event '{name}'", lambda: self._read_up_to(name, excused))

    def next_failure(self, kind: str, error: str) -> None:
        while (fault := self.next_event("failed")["fault"])["kind"] != kind:
            self._excuse_stall(fault)
        require(error in fault["error"], f"expected {error}, but the error is {fault['error']}")

    def skip_events(self, excused: str | None = None) -> None:
        self._catch_up()
        self._read_up_to("", excused)

    def _read_up_to(self, name: str, excused: str | None) -> Event | None:
        while self._unread:
            event = self._unread.pop(0)
            if name in event:
                body: Event = event[name]
                return body
            if "failed" in event and event["failed"]["fault"]["kind"] != excused:
                self._excuse_stall(event["failed"]["fault"])
        return None

    def _excuse_stall(self, fault: Event) -> None:
        if fault["kind"] != "hang":
            raise Broken(f"an unexpected {fault['kind']} at step {fault['step']}: {fault['error']}")
        self.stalls += 1

    def forget_messages(self) -> None:
        self._catch_up()
        self.messages.clear()

    def await_message(self, pattern: str) -> None:
        self.wait_for(f"'{pattern}'", lambda: any(re.search(pattern, m) for m in self.messages))

    def await_new_steps(self, count: int) -> None:
        self._catch_up()
        goal = self.step + count
        self.wait_for(f"step {goal}", lambda: self.step >= goal)

    def await_exit(self, expected: int) -> None:
        self.wait_for("its end", lambda: self.process.returncode is not None)
        code = self.process.returncode
        require(code == expected, f"it exited {code}, not {expected}")
