"""A worker that fills its card: bare steps, the same under Relight, and then real faults."""

import time

marks = {"first line": time.monotonic()}

import itertools
import math
import os
import random
from collections.abc import Iterator

from faults import PreloaderIsIdle, arm, fault
from job import FULL_LAYERS, Job
from perceptron import Training

import relight

job = Job.of_this_worker()
faults_met = len(job.records("fault"))
last_timed = job.records("window")[0]["last"] if faults_met else None
while not job.records("ballast"):
    time.sleep(0.05)
training = Training(job)
marks |= {"context made": training.context_made, "model built": time.monotonic()}


def timed_steps(kind: str, numbers: Iterator[int], seconds: float, least: int) -> int:
    """Each step's time runs from the end of the one before, so that nothing is left out."""
    began = last = time.monotonic()
    for count, step in enumerate(numbers, 1):
        loss = training.step()
        now = time.monotonic()
        job.record(kind, step=step, seconds=now - last, loss=loss)
        last = now
        if now - began >= seconds and count >= least:
            break
    return step


def measure_bare() -> None:
    warm_up = job.seconds(35) * job.layers / FULL_LAYERS  # The GPU slows by 1% as it warms.
    rate = training.link_rate()
    training.fingerprint()  # Loads its kernels while there is room.
    timed_steps("warm-up", iter(range(10**9)), warm_up, least=1)
    size = sum(tensor.nbytes for tensor in training.tensors())
    job.record("state", device=training.device_name(), bytes=size, link=rate, **training.memory())
    training.reset()
    timed_steps("bare", iter(range(10**9)), min(7, job.window / 4), least=5)
    training.reset()


def measure_relight(steps: Iterator[int]) -> None:
    entered = time.monotonic()
    first = next(steps)
    began = time.monotonic()
    last = timed_steps("timed", itertools.chain([first], steps), job.window, least=5)
    on_disk = sorted(path.name for path in job.folder.glob("run/checkpoints/*"))
    job.record(
        "window",
        began=began,
        entry=began - entered,
        last=last,
        on_disk=on_disk,
        **training.memory(),
    )
    bare_again("bare again")


def bare_again(kind: str) -> None:
    """For what drift is left. Relight sees these as a part of the window's last step."""
    timed_steps(kind, iter(range(32 // training.micro_batches + 1)), math.inf, least=0)


def plain_step(step: int) -> None:
    began = time.monotonic()
    loss = training.step()
    job.record("step", step=step, seconds=time.monotonic() - began, loss=loss, pid=os.getpid())
    if step == last_timed:
        bare_again("redone")


def resume(steps: Iterator[int]) -> None:
    marks["loop entered"] = time.monotonic()
    step = next(steps)
    training.wait()
    marks["step begins"] = time.monotonic()
    job.record("resumed", step=step, marks=marks, **training.memory())
    job.record("fingerprint", step=step, state=training.fingerprint())
    plain_step(step)
    plain_step(next(steps))  # Its loss depends on the restored moments.


def train_until_a_fault_is_due(steps: Iterator[int]) -> None:
    began = marks.get("step begins", time.monotonic())
    due = began + job.seconds(random.SystemRandom().uniform(2.5, 3.5))
    arm(job.tiny)
    is_idle, ready = PreloaderIsIdle(job), False
    # Relight takes a fault at no later step than the last for a sign of bad state.
    last = job.records("fault")[-1]["step"] if faults_met else 0
    while not ready or time.monotonic() < due:
        plain_step(step := next(steps))
        ready = ready or (step > last if faults_met else is_idle()) or time.monotonic() > began + 15


def meet_fault(step: int) -> None:
    def strike() -> None:
        if job.parts == ["full-accumulated"] and faults_met == job.repeats - 1:
            training.write_wildly()
            job.record("wild write", step=step)
        training.wait()  # So that the fault fires when it is recorded.
        fault(job, step)

    job.record("fingerprint", step=step, state=training.fingerprint())
    training.step(strike)
    raise SystemExit("the fault did not fire")


if not faults_met:
    measure_bare()
with relight.Run(job.folder / "run", model=training.model, optimizer=training.optimizer) as run:
    loop = run.steps(10**9)
    resume(loop) if faults_met else measure_relight(loop)
    if faults_met < job.repeats:
        train_until_a_fault_is_due(loop)
        meet_fault(next(loop))
    job.record("done")
    time.sleep(60)  # Leaving the loop would write all of the state to disk.
