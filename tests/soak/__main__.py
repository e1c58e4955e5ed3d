"""Puts runs through seeded faults, and prints lines that begin with PASS or FAIL."""

import argparse
import contextlib
import json
import math
import multiprocessing
import os
import random
import resource
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from multiprocessing.synchronize import Barrier
from pathlib import Path

import plan
import processes
import usage
from devices import DEVICES
from repeated import RepeatedCommands
from soak import Soak
from usage import Usage
from waiting import Broken


@dataclass
class Outcome:
    problems: list[str] = field(default_factory=list)
    fired: dict[str, int] = field(default_factory=dict)
    tiers: dict[str, int] = field(default_factory=dict)
    measured: list[Usage] = field(default_factory=list)
    records_kib: dict[str, int] = field(default_factory=dict)
    faults_of_longest_command: int = 0
    rollbacks: int = 0
    most_steps_lost: int = 0
    stalls: int = 0
    steps: int = 0
    digest: str = ""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tools/soak.sh", description=__doc__)
    add = parser.add_argument
    add("--built", type=Path, required=True, help="a folder that is laid out like bazel-bin")
    add("--device", choices=DEVICES, default="cpu")
    add("--faults", type=int, default=1000, help="at least this many, over all runs")
    add("--runs", type=int, default=1, help="how many runs share the faults, side by side")
    add("--seed", type=int, default=random.randrange(10**6), help="random by default")
    add("--seconds", type=float, default=math.inf, help="leave out the faults that come later")
    add("--json", type=Path, help="also write each run's outcome here")
    arguments = parser.parse_args()
    if arguments.faults < len(plan.KINDS) or arguments.runs < 1:
        parser.error(f"it takes at least one run and {len(plan.KINDS)} faults, one of each kind")
    for program in ("bin/relight", "tests/soak/full_disk.so", DEVICES[arguments.device].trainer):
        if not (arguments.built / program).is_file():
            parser.error(f"{arguments.built / program} is missing")
    return arguments


def measure_gpu(all_at_rest: Barrier) -> Usage:
    try:
        all_at_rest.wait()
        held = usage.of_gpu()
        all_at_rest.wait()
    except threading.BrokenBarrierError:
        return {usage.GPU_MEMORY: 0}  # Another run has failed, and says why.
    return held


def last_words(folder: Path) -> str:
    names = [name for name in ("run/journal.jsonl", "stderr") if (folder / name).exists()]
    tails = [(folder / name).read_text(errors="replace").splitlines()[-10:] for name in names]
    return "".join(f"\n    {line[:300]}" for tail in tails for line in tail)


def soak_one(
    arguments: argparse.Namespace, kinds: list[str], folder: Path, all_at_rest: Barrier
) -> None:
    """In a process of its own, so that all processes below it are this run's."""
    deadline = time.monotonic() + arguments.seconds
    processes.adopt_orphans()
    device, seed = DEVICES[arguments.device], f"{arguments.seed} {folder.name}"
    measure_shared = (lambda: measure_gpu(all_at_rest)) if device.has_gpu else dict
    soak = Soak(arguments.built.absolute(), device, folder, seed, measure_shared)
    rounds = plan.arrange(random.Random(seed), kinds)
    outcome = Outcome(faults_of_longest_command=len(rounds[-1].drills + rounds[-1].from_outside))
    try:
        for one in rounds:
            if one.measured or time.monotonic() < deadline:
                soak.run_round(one)
        outcome.steps, outcome.digest = soak.finish()
        outcome.problems += usage.leaks(*soak.measured)
        outcome.records_kib = {
            name: usage.kib_under(folder / "run" / name) for name in usage.RECORDS
        }
    except Broken as broken:
        outcome.problems.append(f"during {soak.doing}: {broken}{last_words(folder)}")
    finally:
        if not outcome.digest:
            all_at_rest.abort()
        processes.clear(device.patience_seconds)
    outcome.fired, outcome.tiers = dict(soak.fired), dict(soak.restores.tiers)
    outcome.measured, outcome.stalls = soak.measured, soak.stalls
    outcome.rollbacks, outcome.most_steps_lost = (
        soak.restores.rollbacks,
        soak.restores.most_steps_lost,
    )
    (folder / "outcome.json").write_text(json.dumps(asdict(outcome)))


def soak_all(arguments: argparse.Namespace, scratch: Path) -> list[Outcome]:
    context = multiprocessing.get_context("fork")
    all_at_rest = context.Barrier(arguments.runs)
    shares = plan.share_out(random.Random(arguments.seed), arguments.faults, arguments.runs)
    children = []
    for number, kinds in enumerate(shares, 1):
        (folder := scratch / str(number)).mkdir()
        child = context.Process(
            target=soak_one, args=(arguments, kinds, folder, all_at_rest), daemon=True
        )
        child.start()
        children.append((child, folder / "outcome.json"))
    outcomes = []
    for child, path in children:
        child.join()
        died = Outcome([f"the soak's own process exited {child.exitcode}"])
        outcomes.append(Outcome(**json.loads(path.read_text())) if path.exists() else died)
    return outcomes


def repeat_commands(arguments: argparse.Namespace, folder: Path) -> list[str]:
    """A command for every three faults. Gives the problems."""
    folder.mkdir()
    processes.adopt_orphans()
    repeated = RepeatedCommands(arguments.built.absolute(), folder, arguments.seed)
    try:
        repeated.run(arguments.faults // 3)
    except Broken as broken:
        return [f"repeated commands: {broken}{last_words(folder)}"]
    show("repeated commands", repeated.done)
    print(f"  still there: {len(repeated.kept)} kept and {len(repeated.finals)} final checkpoints")
    return []


def total(counts: list[dict[str, int]]) -> Counter[str]:
    return sum(map(Counter, counts), Counter())


def show(label: str, counts: dict[str, int]) -> None:
    print(f"  {label}: " + ", ".join(f"{name} {count}" for name, count in counts.items()))


def report(outcomes: list[Outcome]) -> None:
    fired = total([outcome.fired for outcome in outcomes])
    groups = {"drills": plan.DRILLS, "from outside": plan.FROM_OUTSIDE, "endings": plan.ENDINGS}
    for label, kinds in (groups | {"damage": plan.DAMAGE}).items():
        show(label, {kind: fired[kind] for kind in kinds})
    show("restores", total([outcome.tiers for outcome in outcomes]))
    print(
        f"  rollbacks {sum(outcome.rollbacks for outcome in outcomes)},",
        f"hangs that were not injected {sum(outcome.stalls for outcome in outcomes)},",
        f"most steps lost from memory {max(outcome.most_steps_lost for outcome in outcomes)},",
        f"most faults in a command {max(one.faults_of_longest_command for one in outcomes)}",
    )
    ended = [outcome for outcome in outcomes if outcome.digest]
    for name in ended[0].measured[0] if ended else []:
        pairs = [(one.measured[0][name], one.measured[1][name]) for one in ended]
        first, last = max(pairs, key=lambda pair: pair[1] - pair[0])
        print(f"  {name}: {first} at first, {last} at last")
    show("records, KiB", total([outcome.records_kib for outcome in ended]))
    show("steps to the undisturbed digest", {one.digest: one.steps for one in ended})


def main() -> int:
    arguments = parse_arguments()
    device, name = DEVICES[arguments.device], f"soak {arguments.device}"
    print(f"{name}: --faults {arguments.faults} --runs {arguments.runs} --seed {arguments.seed}")
    sys.stdout.flush()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # To clear up.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for variable in [variable for variable in os.environ if variable.startswith("RELIGHT_")]:
        del os.environ[variable]
    began, scratch = time.monotonic(), Path(tempfile.mkdtemp(prefix="relight-soak-")).resolve()
    idle_gpu = usage.of_gpu() if device.has_gpu else {}
    outcomes = soak_all(arguments, scratch)
    report(outcomes)

    problems = [f"run {i}: {text}" for i, one in enumerate(outcomes, 1) for text in one.problems]
    if arguments.device == "cpu":
        problems += repeat_commands(arguments, scratch / "repeated")
    if idle_gpu:
        gpu = usage.of_gpu()
        before, after = idle_gpu[usage.GPU_MEMORY], gpu[usage.GPU_MEMORY]
        print(f"  {usage.GPU_MEMORY}, with no run live: {before} before, {after} after")
        problems += usage.leaks(idle_gpu, gpu)
    fired = total([outcome.fired for outcome in outcomes])
    if not problems and (fired.total() < arguments.faults or set(fired) != set(plan.KINDS)):
        problems.append("the time ran out before all faults had fired")
    if not problems and not any(device.first_tier in outcome.tiers for outcome in outcomes):
        problems.append(f"no restore came from the {device.first_tier} tier")
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(outcome) for outcome in outcomes], indent=1))
    for problem in problems:
        print(f"  {problem}")
    summary = f"{name}: {fired.total()} faults in {time.monotonic() - began:.0f} s"
    if problems:
        print(f"FAIL {summary}. Its files are in {scratch}")
        return 1
    shutil.rmtree(scratch)
    print(f"PASS {summary}")
    return 0


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        sys.exit(main())
    sys.exit(130)
