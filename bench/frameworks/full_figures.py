"""The figures of a full card, from as many of its records as there are."""

import dataclasses
import itertools
import math
import statistics
import time
from typing import Any

from job import Job
from report import Report

Record = dict[str, Any]


@dataclasses.dataclass
class Recovery:
    fault: Record
    resumed: Record
    restored: Record  # From the journal.
    after_wild_write: bool

    @property
    def source(self) -> str:
        tier = self.restored["tier"].replace("no_tier", "the beginning")
        return "rescued" if self.restored.get("rescued") else tier

    @property
    def marks(self) -> dict[str, float]:
        return {"fault": self.fault["time"], **self.resumed["marks"]}

    def between(self, first: str, last: str) -> float:
        return self.marks[last] - self.marks[first]

    @property
    def redone(self) -> int:
        return self.fault["step"] - self.resumed["step"]


def add(job: Job, report: Report) -> None:
    if not job.records("window"):
        return
    _throughput(job, report)
    _activity(job, report)
    if recoveries := _recoveries(job):
        _recovery(job, report, recoveries)
    _bits(job, report, recoveries)
    if (failed := len(job.events("failed"))) > (planted := len(job.records("fault"))):
        report.errors.append(f"{job.parts[0]}: {failed} failures, of which {planted} were planted")


def _events(job: Job, kind: str, first: float, last: float) -> list[Record]:
    """Those between two times of the records' clock."""
    offset = time.time() - time.monotonic()
    return [one for one in job.events(kind) if first <= one["unix_ms"] / 1000 - offset <= last]


def _throughput(job: Job, report: Report) -> None:
    # A first step also makes the optimizer's state, so it is compared with a first step.
    first, *bare = (record["seconds"] for record in job.records("bare"))
    timed = [record["seconds"] for record in job.records("timed")]
    again = [record["seconds"] for record in job.records("bare again")] or bare
    pace, state = (statistics.mean(bare) + statistics.mean(again)) / 2, job.records("state")[0]
    lost = 100 * (1 - (first + pace * (len(timed) - 1)) / sum(timed))
    error = 100 * statistics.stdev(bare) / math.sqrt(len(bare)) / pace
    note = (
        f"{state['device']}, {state['bytes'] / 1e9:.3g} GB of state; {len(timed)} steps in "
        f"{sum(timed):.1f} s; the baseline's standard error is {error:.2f}%"
    )
    report.add(f"{job.parts[0]}: throughput lost from step 1", [lost], "%", ("<=", 1), note)

    end = job.records("window")[0]["time"]
    if own := [one for one in _events(job, "progress", 0, end) if one.get("trained_seconds")]:
        trained = own[-1]["trained_seconds"]
        share = 100 * own[-1].get("cost_seconds", 0) / trained
        report.add("  By Relight's own measure", [share], "%", note=f"over {trained:.1f} s")
    note = f"the first took {1e3 * first:.0f} ms"
    report.add("  A later step without Relight", [1e3 * step for step in bare], "ms", note=note)
    report.add("  The same after the window", [1e3 * step for step in again], "ms")
    report.add(
        "  Entering the loop, before step 1", [1e3 * job.records("window")[0]["entry"]], "ms"
    )
    longest = sorted(range(1, len(timed)), key=timed.__getitem__, reverse=True)[:5]
    note = f"the first took {1e3 * timed[0]:.0f} ms; the longest: " + ", ".join(
        f"step {step}, {1e3 * timed[step]:.0f} ms" for step in longest
    )
    report.add("  A later step with it", [1e3 * step for step in timed[1:]], "ms", note=note)


def _activity(job: Job, report: Report) -> None:
    window, last_step = job.records("window")[0], job.records("timed")[-1]["step"]
    # The journal names only the newest now and then, so some may be missing.
    steps = {
        int(snapshot.get("step", 0))
        for progress in job.events("progress")
        for snapshot in progress.get("snapshots", [])
        if snapshot.get("tier") == "host"
    }
    on_host = sorted(step for step in steps if step <= last_step)
    note = f"of steps {on_host}" if on_host else "none fell in the window"
    report.add("  Host snapshots that the journal shows", [len(on_host)], "", note=note)
    saves = _events(job, "saved", window["began"], window["time"])
    written = [int(saved["id"].get("step", 0)) for saved in saves if int(saved.get("bytes", 0))]
    note = f"of steps {written}" if written else "none was finished in the window"
    report.add("  Checkpoints", [len(written)], "", note=f"{note}; on disk: {window['on_disk']}")


def _recoveries(job: Job) -> list[Recovery]:
    faults, wild = job.records("fault"), job.records("wild write")
    ends = [fault["time"] for fault in faults[1:]] + [math.inf]
    recoveries = []
    for fault, end in zip(faults, ends):
        resumed = [one for one in job.records("resumed") if fault["time"] < one["time"] < end]
        restored = _events(job, "restored", fault["time"], end)
        if resumed and restored:
            is_wild = bool(wild) and fault is faults[-1]
            recoveries.append(Recovery(fault, resumed[-1], restored[-1], is_wild))
    return recoveries


def _recovery(job: Job, report: Report, recoveries: list[Recovery]) -> None:
    for is_wild, group in itertools.groupby(recoveries, lambda one: one.after_wild_write):
        alike = list(group)
        title = (
            "  The same after a wild write" if is_wild else "  Fault to the resumed step's start"
        )
        note = "restored from: " + ", ".join(one.source for one in alike)
        if not job.records("preloader"):
            note += "; no preloader was ready"
        if any(failed["answer"] != "restart" for failed in job.events("failed")):
            note += "; a fault came before the last was made up for, so Relight went further back"
        seconds = [one.between("fault", "step begins") for one in alike]
        report.add(title, seconds, "s", ("<=", 4), note)
        for first, last in itertools.pairwise(alike[0].marks):
            report.add(f"    {first} to {last}", [one.between(first, last) for one in alike], "s")
        target = None if is_wild or job.parts == ["full"] else ("<=", 1)
        report.add("    Finished steps redone", [one.redone for one in alike], "", target)

    state = job.records("state")[0]
    from_host = [one for one in recoveries if one.source == "host" and one.resumed["step"]]
    rates = [state["bytes"] / one.between("loop entered", "step begins") for one in from_host]
    if rates:
        ratios = [rate / state["link"] for rate in rates]
        note = f"which moves {state['link'] / 1e9:.1f} GB/s"
        report.add("  Restore from the host / pinned copy", ratios, "x", (">=", 0.6), note)
    if any(one.after_wild_write and one.source == "rescued" for one in recoveries):
        report.errors.append(f"{job.parts[0]}: a state was rescued in spite of the wild write")


def _bits(job: Job, report: Report, recoveries: list[Recovery]) -> None:
    """Whatever was done twice must have come out the same, with Relight or without."""
    seen: dict[tuple[str, int], object] = {}
    compared, different = [], []
    records = [
        one for kind in ("bare", "timed", "step", "fingerprint") for one in job.records(kind)
    ]
    for record in sorted(records, key=lambda one: one["time"]):
        field = "state" if record["kind"] == "fingerprint" else "loss"
        if (key := (field, record["step"])) in seen:
            compared.append(record["time"])
            if seen[key] != record[field]:
                different.append(f"the {field} of step {record['step']}")
        seen.setdefault(key, record[field])
    restarts = [one.resumed["time"] for one in recoveries] + [math.inf]
    counts = [sum(a < at < b for at in compared) for a, b in itertools.pairwise(restarts)]
    note = f"of {len(compared)} compared; after each fault: {counts}"
    report.add(
        "  Losses and states that differed when redone", [len(different)], "", ("<=", 0), note
    )
    if different:
        report.errors.append(f"{job.parts[0]}: other bits in {', '.join(different[:5])}")
    if 0 in counts:
        report.errors.append(f"{job.parts[0]}: after a fault there was nothing to compare")
