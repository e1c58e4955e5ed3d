"""Repeats a run's command with other flags, on several machines that share a mirror.

Whatever --keep-every or --keep-best kept, and each final state that nothing went on from, must stay
where it was written, or be set aside there.
"""

import contextlib
import hashlib
import os
import random
import re
import shutil
import subprocess
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import processes
from devices import CPU_TRAINER
from waiting import require

BEST_STEP = 30
MODEL = ["frozen=3", f"best={BEST_STEP}"]
KINDS = {
    "plain": 6,
    "stopped": 2,
    "killed": 4,
    "other_machine": 3,
    "new_machine": 1,
    "without_mirror": 2,
    "chosen_step": 2,
    "fresh": 1,
    "refused": 1,
    "other_experiment": 1,
}


@dataclass(frozen=True)
class Checkpoint:
    place: str  # A machine, or the mirror.
    step: int
    manifest: str  # Its hash.


class RepeatedCommands:
    def __init__(self, built: Path, folder: Path, seed: int) -> None:
        self.done: Counter[str] = Counter()
        self.kept: set[Checkpoint] = set()
        self.finals: set[Checkpoint] = set()
        self._relight, self._trainer = built / "bin/relight", built / CPU_TRAINER
        self._folder = folder
        self._rng = random.Random(seed)
        self._machines = ["machine-0"]
        self._machine = self._machines[0]  # Its disk is the folder `run`.
        self._total = 0

    def run(self, commands: int) -> None:
        weighted = self._rng.choices(list(KINDS), list(KINDS.values()), k=commands)
        for kind in ["plain", *(self._rng.sample(list(KINDS), len(KINDS)) + weighted)[:commands]]:
            if kind in ("refused", "other_experiment"):
                self._be_refused(kind)
            else:
                self._train(kind)
            self.done[kind] += 1
            gone = (self.kept | self.finals) - self._checkpoints("**/")
            require(not gone, f"after a command of the kind '{kind}', these are gone: {gone}")

    def _checkpoints(self, below: str = "") -> set[Checkpoint]:
        places = {name: name for name in [*self._machines, "mirror"]} | {self._machine: "run"}
        return {
            Checkpoint(
                place, int(path.parent.name[5:14]), hashlib.sha256(path.read_bytes()).hexdigest()
            )
            for place, name in places.items()
            for path in (self._folder / name).glob(f"{below}checkpoints/step-*/manifest.pb")
            if not path.parent.suffix
        }

    def _move_to(self, machine: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            (self._folder / "run").rename(self._folder / self._machine)
        with contextlib.suppress(FileNotFoundError):
            (self._folder / machine).rename(self._folder / "run")
        self._machine = machine

    def _run(self, options: list[str], words: list[str], kill: bool = False) -> tuple[int, str]:
        log = self._folder / "stderr"
        with log.open("a") as output:
            print("$", self._machine, *options, *words, file=output, flush=True)
            start = output.tell()
            process = subprocess.Popen(
                [str(self._relight), "run", *options, "--", str(self._trainer), "dir=run", *words],
                cwd=self._folder,
                env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            if kill:
                time.sleep(self._rng.uniform(0, 0.3))
                processes.kill(*processes.descendants())
            code = process.wait()
        processes.require_none_left(120)
        return code, log.read_bytes()[start:].decode(errors="replace")

    def _train(self, kind: str) -> None:
        rng = self._rng
        if kind == "new_machine" or (kind == "other_machine" and len(self._machines) == 1):
            self._machines.append(f"machine-{len(self._machines)}")
            self._move_to(self._machines[-1])
        elif kind == "other_machine":
            self._move_to(rng.choice([one for one in self._machines if one != self._machine]))
        before = self._checkpoints()
        local = sorted({one.step for one in before if one.place == self._machine})

        every, best = rng.choice([0, 0, 15, 40]), rng.random() < 0.3
        options = [f"--keep-last={rng.randint(1, 3)}", f"--checkpoint-every={rng.choice([5, 20])}"]
        options += [f"--keep-every={every}"] * bool(every) + ["--keep-best=loss:min"] * best
        options += ["--mirror=mirror"] * (kind != "without_mirror" or not local)
        self._total += rng.randint(5, 40)
        if kind == "stopped":
            options.append(f"--stop-at-step={self._total - 2}")
        elif kind == "chosen_step" and local:
            options.append(f"--resume-step={rng.choice(local)}")
        elif kind == "fresh":
            options.append("--fresh")

        model = [*MODEL, f"steps={self._total}"]
        code, said = self._run(options, [*model, "step_us=300"], kill=kind == "killed")
        expected = {"stopped": (75,), "killed": (0, -9), "chosen_step": (0, 65)}.get(kind, (0,))
        require(code in expected, f"a command of the kind '{kind}' exited {code}")

        # A copy of what another command wrote is not this command's to keep.
        old = {one.manifest for one in before}
        new = {one for one in self._checkpoints() if one.manifest not in old}
        self.kept |= {one for one in new if every and one.step % every == 0}
        self.kept |= {one for one in new if best and one.step == BEST_STEP}
        continued = {int(step) for step in re.findall(r"^restored (\d+)", said, re.MULTILINE)}
        self.finals = {one for one in self.finals if one.step not in continued}
        if code == 0:
            final = {one for one in new if one.step == self._total}
            require(len(final) == 1 + ("--mirror=mirror" in options), "the final state is missing")
            self.finals |= final
            _, undisturbed = self._run(["--dir=undisturbed"], model)
            shutil.rmtree(self._folder / "undisturbed")
            digests = [re.findall(r"digest (\w+)", text) for text in (said, undisturbed)]
            require(digests[0] == digests[1] != [], f"the digests differ: {digests}")

    def _be_refused(self, kind: str) -> None:
        before = self._checkpoints()
        if kind == "refused":
            options = [f"--resume-step={min(one.step for one in before)}"]
        else:
            options = ["--dir=other", *self._rng.choice([[], ["--fresh"]])]
        code, _ = self._run([*options, "--mirror=mirror", "--keep-last=1"], [*MODEL, "width=7"])
        require(code == 65, f"a command of the kind '{kind}' exited {code}")
        require(before <= self._checkpoints(), f"a command of the kind '{kind}' moved checkpoints")
