"""Starts the workers, and turns the records of undisturbed training into figures."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from job import Job
from report import Report

HERE = Path(__file__).parent
RELIGHT_RUN = [sys.executable, "-m", "relight", "run"]


def default_environment() -> dict[str, str]:
    """Relight is measured at its defaults, whatever the caller's environment sets."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("RELIGHT_") or name == "RELIGHT_PREFIX"
    }


def work(job: Job, launcher: list[str], script: str) -> None:
    job.write()
    command = [*launcher, str(HERE / script), str(job.folder)]
    with subprocess.Popen(command, env=default_environment(), stdout=sys.stderr) as process:
        try:
            code = process.wait(180 + 40 * job.repeats)
        except subprocess.TimeoutExpired:
            process.terminate()  # Both launchers then end their workers.
            raise
    if code != 0:
        raise RuntimeError(f"{script} exited with code {code}")


def steady(job: Job, report: Report) -> None:
    work(job, [*RELIGHT_RUN, "--", sys.executable], "steady.py")
    if failures := job.events("failed"):
        raise RuntimeError(f"a failure that was not planted: {failures}")
    report.errors += [error["text"] for error in job.records("error")]
    state = job.records("state")[0]
    report.setting = (
        f"{state['device']}; {state['parameters'] / 1e6:.1f}M parameters, "
        f"{state['bytes'] / 1e9:.2f} GB of state, batch {job.batch}. "
    )
    if "throughput" in job.parts:
        throughput(job, report)
    if "checkpoint" in job.parts:
        try:
            work(job, [sys.executable], "orbax_peer.py")
        except (RuntimeError, subprocess.TimeoutExpired) as error:
            report.errors.append(f"Orbax: {error}")
        checkpoint(job, report)


def throughput(job: Job, report: Report) -> None:
    bare = [record["seconds"] for record in job.records("bare")]
    paces = job.records("pace")
    lost = [100 * (1 - statistics.mean(bare) / pace["seconds"]) for pace in paces]
    note = f"{statistics.mean(lost):.2f}% over all blocks, in which no checkpoint fell due"
    report.add("Throughput lost at default settings", lost, "%", ("<=", 1), note)
    report.add("  A step with Relight", [1e3 * pace["seconds"] for pace in paces], "ms")
    report.add("  A step without, before and after", [1e3 * step for step in bare], "ms")
    between = [100 * pace["between"] / pace["seconds"] for pace in paces]
    report.add("  Host time between steps, Python's included", between, "%")
    timings = [timing for timing in job.events("timing") if int(timing.get("every_steps", 0))]
    if timings:
        steps = int(timings[-1]["every_steps"])
        note = f"every {steps} steps, into the {timings[-1]['tier'].lower()} tier"
        intervals = [steps * pace["seconds"] for pace in paces]
        report.add("  Time between snapshots, the most that is redone", intervals, "s", note=note)


def checkpoint(job: Job, report: Report) -> None:
    by_saver: dict[str, list[dict[str, float]]] = {}
    for record in job.records("checkpoint"):
        by_saver.setdefault(record["saver"], []).append(record)

    for field, title, target in [
        ("lost", "Training time lost to a checkpoint", (">=", 10)),
        ("synced", "Time until it is synced to disk", (">", 1)),
    ]:
        seconds = {saver: [one[field] for one in records] for saver, records in by_saver.items()}
        peers = {saver: statistics.median(seconds[saver]) for saver in seconds.keys() - {"Relight"}}
        best = min(peers, key=peers.__getitem__)
        ratios = [peers[best] / own for own in seconds["Relight"]]
        note = f"the best of {len(peers)} peers is {best}"
        report.add(f"{title}: best peer / Relight", ratios, "x", target, note)
        for saver, samples in seconds.items():
            stall = statistics.median(record["stall"] for record in by_saver[saver])
            note = f"of which the call itself, with the GPU's part, took {1e3 * stall:.4g} ms"
            samples = [1e3 * sample for sample in samples]
            report.add(f"  {saver}", samples, "ms", note=note if field == "lost" else "")
