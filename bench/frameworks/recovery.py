"""The figures of recoveries, and of what being ready for one costs."""

import dataclasses
import shutil
import socket
import statistics
import sys
import time

from job import Job
from parts import RELIGHT_RUN, work
from report import Report

RESTART = "Fault to first finished step: default settings"
STANDBY = "Fault to first finished step: rehearsed standby"
TRAINER = "Fault to first finished step: unedited Trainer"


def recoveries(job: Job) -> tuple[list[float], list[int]]:
    """For each fault: the seconds until a step was finished again, and the steps lost."""
    faults, resumed = job.records("fault"), job.records("first step")[1:]
    if not len(faults) == len(resumed) == job.repeats:
        raise RuntimeError(f"{len(faults)} faults and {len(resumed)} recoveries, not {job.repeats}")
    pairs = list(zip(faults, resumed))
    return [b["time"] - a["time"] for a, b in pairs], [a["step"] - b["step"] for a, b in pairs]


def tiers(job: Job) -> str:
    restores = job.events("restored")[1:]
    return "restored from: " + ", ".join(restored["tier"].lower() for restored in restores)


def restart(job: Job, report: Report) -> None:
    _at_default_settings(job, report, "faulty.py", RESTART)


def trainer(job: Job, report: Report) -> None:
    _at_default_settings(job, report, "hf_trainer.py", TRAINER)


def _at_default_settings(job: Job, report: Report, script: str, name: str) -> None:
    began = time.monotonic()
    work(job, [*RELIGHT_RUN, "--dir", str(job.folder / "run"), "--", sys.executable], script)
    seconds = recoveries(job)[0]
    report.add(name, seconds, "s", ("<=", 1.5), tiers(job))
    first = job.records("first step")[0]["time"] - began
    shares = [each / first for each in seconds]
    report.add("  As a share of the first start", shares, "", ("<=", 0.25), f"of {first:.1f} s")
    report.add("  The preloader's memory", [job.records("preloader")[0]["bytes"] / 1e6], "MB")


def standby(job: Job, report: Report) -> None:
    work(job, [*RELIGHT_RUN, "--standby", "--", sys.executable], "faulty.py")
    seconds, steps = recoveries(job)
    takeovers = sum(launch.get("from_standby", False) for launch in job.events("launched"))
    if takeovers != job.repeats:
        raise RuntimeError(f"a standby took over after {takeovers} of {job.repeats} faults")
    pace = statistics.median(record["seconds"] for record in job.records("step"))
    redone = [count * pace for count in steps]
    report.add("Work redone after a fault", redone, "s", ("<=", 0.5), f"steps: {steps}")
    report.add(STANDBY, seconds, "s", note=tiers(job))


def torchrun(job: Job, report: Report) -> None:
    _under_torchrun(job, report, "faulty.py", "torchrun", {RESTART: 6, STANDBY: 10})


def trainer_under_torchrun(job: Job, report: Report) -> None:
    _under_torchrun(job, report, "hf_trainer.py", "Trainer under torchrun", {TRAINER: 6})


def _under_torchrun(job: Job, report: Report, script: str, name: str, ours: dict[str, int]) -> None:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--max-restarts={job.repeats}"]
    launcher += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    work(job, launcher, script)
    theirs = report.add(f"Fault to first finished step: {name}", recoveries(job)[0], "s").median
    for figure in [figure for figure in report.figures if figure.name in ours]:
        ratios = [theirs / seconds for seconds in figure.samples]
        title = f"  That / {figure.name.partition(': ')[2]}"
        report.add(title, ratios, "x", (">=", ours[figure.name]))


def first_start(job: Job, report: Report) -> None:
    """Behind a wrapper such as `env`, a worker records no imports."""
    launchers = {
        "recorded": [*RELIGHT_RUN, "--", sys.executable],
        "not recorded": [*RELIGHT_RUN, "--", "env", sys.executable],
        "no Relight": [sys.executable],
    }
    seconds: dict[str, list[float]] = {name: [] for name in launchers}
    for _ in range(job.repeats):
        for name, launcher in launchers.items():
            began = time.monotonic()
            work(dataclasses.replace(job, repeats=0), launcher, "faulty.py")
            seconds[name].append(job.records("first step")[-1]["time"] - began)
            shutil.rmtree(job.folder / "run", ignore_errors=True)
    for name, samples in seconds.items():
        report.add(f"Command to first finished step: {name}", samples, "s")
    pairs = zip(seconds["recorded"], seconds["not recorded"])
    report.add("  Added by the record", [100 * (a / b - 1) for a, b in pairs], "%", ("<=", 5))
