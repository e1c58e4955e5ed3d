"""Takes one run through its rounds. A fault is counted once its effect has been seen."""

import contextlib
import os
import random
import re
import signal
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import damage
import processes
import usage
from command import Command
from devices import Device
from plan import Round
from restores import RestoreCheck
from usage import Usage
from waiting import require

ENDLESS = 10**9


class Soak:
    def __init__(
        self,
        built: Path,
        device: Device,
        folder: Path,
        seed: str,
        measure_shared: Callable[[], Usage],
    ) -> None:
        """`measure_shared` is called at each measurement, for what this run shares with others."""
        self.fired: Counter[str] = Counter()
        self.restores = RestoreCheck()
        self.measured: list[Usage] = []
        self.stalls = 0
        self.doing = "nothing"
        self._device = device
        self._folder = folder
        self._run = folder / "run"
        self._relight = built / "bin/relight"
        self._trainer = built / device.trainer
        self._rng = random.Random(seed)
        self._measure_shared = measure_shared
        self._scheduled: set[tuple[str, int]] = set()
        self._damaged: set[Path] = set()
        self._unproven_damage: tuple[str, Path | None] | None = None
        self._standby_killed_in = 0  # An attempt gets one standby.
        libraries = [str(built / path) for path in device.libraries]
        self._environment = {
            "LD_PRELOAD": str(built / "tests/soak/full_disk.so"),
            "LD_LIBRARY_PATH": ":".join(filter(None, [*libraries, os.getenv("LD_LIBRARY_PATH")])),
            "FULL_DISK": str(self._run),
        }

    def run_round(self, round: Round) -> None:
        drills = self._schedule(round.drills)
        self._start(self._options(round, drills), ENDLESS)
        if round.ending != "kill_at_start":
            self._await_restore()
            for kind, step in drills:
                with self._fault(kind):
                    self._watch_drill(kind, step)
            self._await_progress()
            if not self.measured:
                self._await_saves(3)  # As many as a run keeps.
            for kind in round.from_outside:
                self._cause(kind)
            if round.measured:
                self._measure()
            if round.damage:
                self._await_saves(2)  # One to damage, and one to resume from.
            self._pause()
            self._command.skip_events()
        with self._fault(round.ending):
            self._end(round.ending)
        self._check_what_is_left()
        if round.measured:
            self.measured[-1] |= usage.of_directory(self._run)
        if round.damage:
            self._damage(round.damage)

    def finish(self) -> tuple[int, str]:
        """Lets the run end, and compares it with an undisturbed one. Gives its steps and digest."""
        self.doing = "the last command"
        steps = self._newest_step() + 20
        self._start([], steps)
        self._await_restore()
        self._command.await_exit(0)
        self._command.skip_events()
        self._check_what_is_left()
        digest = _digest((self._folder / "stdout").read_text())

        self.doing = "the undisturbed run"
        (elsewhere := self._folder / "undisturbed").mkdir()
        words = [str(self._trainer), *self._device.undisturbed, f"steps={steps}"]
        undisturbed = subprocess.run(
            [self._relight, "run", "--", *words],
            cwd=elsewhere,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
            capture_output=True,
            text=True,
            check=False,
        )
        require(undisturbed.returncode == 0, undisturbed.stderr)
        expected = _digest(undisturbed.stdout)
        require(digest == expected, f"the digest is {digest}, but undisturbed it is {expected}")
        return steps, digest

    @contextlib.contextmanager
    def _fault(self, kind: str) -> Iterator[None]:
        self.doing = kind
        yield
        self.fired[kind] += 1
        self.doing = f"what follows {kind}"

    def _newest_step(self) -> int:
        folders = self._run.glob("checkpoints/step-*")
        return max((int(re.findall(r"\d+", one.name)[0]) for one in folders), default=0)

    def _schedule(self, kinds: list[str]) -> list[tuple[str, int]]:
        """Far enough apart that there is progress between any two."""
        step, drills = self._newest_step(), []
        for kind in kinds:
            step += self._rng.randint(self._device.margin, self._device.margin + 30)
            while (kind, step) in self._scheduled:  # A drill fires once in a run directory.
                step += 1
            drills.append((kind, step))
        self._scheduled.update(drills)
        return drills

    def _options(self, round: Round, drills: list[tuple[str, int]]) -> list[str]:
        every = self._rng.choice([10, 30, 100])  # So often that many kills interrupt a save.
        options = [f"--checkpoint-every={every}", "--host-seconds=0.05"]
        options.append(f"--snapshot-every={1 if round.measured else self._rng.randint(1, 3)}")
        if self._rng.random() < 0.5 or round.measured or "kill_standby" in round.from_outside:
            options.append("--standby")
        if drills:
            options.append("--inject=" + ",".join(f"{kind}@{step}" for kind, step in drills))
        if "hang" in round.drills:
            options.append(f"--hang-timeout={self._device.hang_seconds}")
        elif round.measured:
            options.append("--hang-timeout=0")  # A measurement suspends the worker.
        return options

    def _start(self, options: list[str], steps: int) -> None:
        words = [str(self._relight), "run", "--dir=run", *options, "--", str(self._trainer)]
        words += [*self._device.soaked, f"steps={steps}"]
        patience = self._device.patience_seconds
        self._command = Command(words, self._environment, self._folder, self.restores, patience)
        self._standby_killed_in = 0

    def _await_restore(self) -> None:
        self._command.next_event("started")  # Whole, even behind a torn line.
        restored = self._command.next_event("restored")
        require(restored["uses_gpu"] == (self._device.first_tier == "device"), "the wrong device")
        self._command.step = max(self._command.step, restored["id"]["step"])
        if self._unproven_damage:
            (kind, checkpoint), self._unproven_damage = self._unproven_damage, None
            with self._fault(kind):
                if checkpoint:
                    said = " ".join(restored["passed_over"])
                    require(checkpoint.name in said, f"{checkpoint.name} was not passed over")

    def _await_progress(self) -> None:
        self._command.await_new_steps(self._device.margin)

    def _await_saves(self, count: int, excused: str | None = None) -> None:
        self._command.skip_events(excused)
        for _ in range(count):
            self._command.next_event("saved")

    def _pause(self, most_seconds: float = 0.03) -> None:
        time.sleep(self._rng.uniform(0, most_seconds))

    def _trainer_of(self, attempt: int) -> int:
        return self._command.wait_for(
            f"the trainer of attempt {attempt}",
            lambda: processes.trainer_of(attempt, self._trainer),
        )

    def _watch_drill(self, kind: str, step: int) -> None:
        injected = self._command.next_event("injected")
        require((injected["kind"], injected["step"]) == (kind, step), f"{injected} came instead")
        self._command.next_failure(*self._device.failures[kind])

    def _cause(self, kind: str) -> None:
        if kind == "kill_standby" and self._standby_killed_in == self._command.attempt:
            self._cause("kill_worker")
        from_outside = {
            "kill_worker": self._kill_worker,
            "kill_worker_and_successor": self._kill_worker_and_successor,
            "kill_standby": self._kill_standby,
            "full_disk": self._fill_disk,
            "kill_worker_on_full_disk": lambda: self._fill_disk(kill_worker=True),
        }
        with self._fault(kind):
            self._pause()
            self._command.skip_events()
            from_outside[kind]()
            self._await_progress()

    def _kill_worker(self) -> None:
        processes.kill(self._trainer_of(self._command.attempt))
        self._command.next_failure("killed", "SIGKILL")

    def _kill_worker_and_successor(self) -> None:
        """The second kill mostly comes before any progress, which causes a rollback."""
        successor = self._command.attempt + 1
        self._kill_worker()
        self._command.next_event("launched")
        pid = self._trainer_of(successor)
        self._pause(self._device.start_seconds)
        processes.kill(pid)
        # No failure is recorded for a standby that had yet to take over.
        self._command.next_event("launched", excused="killed")

    def _kill_standby(self) -> None:
        self._standby_killed_in = self._command.attempt
        pid = self._trainer_of(self._command.attempt + 1)
        self._command.forget_messages()
        processes.kill(pid)
        self._command.await_message("the standby was killed by SIGKILL")

    @contextlib.contextmanager
    def _full_disk(self) -> Iterator[None]:
        marker = self._run.with_suffix(".full")
        self._command.forget_messages()
        marker.touch()
        self._command.await_message("checkpoint.*No space left on device")
        yield
        marker.unlink()

    def _fill_disk(self, kill_worker: bool = False) -> None:
        worker = self._trainer_of(self._command.attempt)
        with self._full_disk():
            if kill_worker:
                processes.kill(worker)
                self._command.await_message("killed.*SIGKILL")  # The journal may have no room.
            self._await_progress()
        self._await_saves(1, excused="killed" if kill_worker else None)
        self.restores.note_gap()

    def _end(self, kind: str) -> None:
        command = self._command
        if kind == "sigterm":
            command.process.terminate()
            command.await_exit(75)
        elif kind == "sigterm_on_full_disk":
            with self._full_disk():
                command.process.terminate()
                command.await_exit(74)
        else:
            if kind == "kill_at_start":
                self._pause(2 * self._device.start_seconds)
            everyone = kind == "kill_all" or (kind == "kill_at_start" and self._rng.random() < 0.5)
            victims = processes.descendants() if everyone else [command.process.pid]
            random.Random(self._rng.random()).shuffle(victims)
            processes.kill(*victims)
            command.await_exit(-signal.SIGKILL)

    def _check_what_is_left(self) -> None:
        self.stalls += self._command.stalls
        processes.require_none_left(self._device.patience_seconds)
        _, failed = damage.verify(self._relight, self._run)
        ours = self._damaged
        require(ours.issuperset(failed), f"these do not verify: {sorted(set(failed) - ours)}")

    def _damage(self, kind: str) -> None:
        self.doing = kind
        if kind == "torn_journal":
            damage.tear_journal(self._run, self._rng)
            self._unproven_damage = kind, None
            return
        whole = damage.verify(self._relight, self._run)[0]
        if sum(each.suffix != ".partial" for each in whole) < 2:  # A full disk leaves only one.
            return
        for newest in whole:
            damage.damage_checkpoint(kind, newest, self._rng)
            self._damaged.add(newest)
            if newest.suffix != ".partial":  # Damaged, that is only a save that never ended.
                break
        self.restores.forget_newest_checkpoint()
        self._unproven_damage = kind, newest

    def _measure(self) -> None:
        if self._standby_killed_in != self._command.attempt:
            self._cause("kill_standby")  # How much it holds depends on how far it has got.
        self.doing = "a measurement"
        self._await_saves(3)
        supervisor, worker = self._command.process.pid, self._trainer_of(self._command.attempt)
        samples = []
        for _ in range(3):  # The worker may stand still with a file open.
            self._pause()
            with processes.suspended(worker):
                what = "only the supervisor, the worker and its keeper to be left"
                samples.append(
                    self._command.wait_for(what, lambda: usage.of_processes(supervisor, worker))
                )
        least = {name: min(sample[name] for sample in samples) for name in samples[0]}
        with processes.suspended(worker):
            self.measured.append(least | self._measure_shared())


def _digest(output: str) -> str:
    found: list[str] = re.findall(r"digest (\w+)", output)
    require(bool(found), "the trainer printed no digest")
    return found[-1]
