"""Runs a job in forks of the test's process, which saves a launcher and all imports."""

import multiprocessing
import os
import tempfile
import warnings
from pathlib import Path

import jobs
import torch.distributed as dist
from attempts import forked

# Stands for the launcher: it hands the supervisor's variables over, and exits as it is told.
LAUNCHER = 'env -0 >"$0/variables"; read -r code <"$0/code"; exit "$code"'


def _rank(trainer, dir, rank, size, folder, variables, answers):
    def joined(dir):
        dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
        return trainer(dir)

    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
    try:
        answers.put((rank, *forked(joined, dir, **variables | place)))
    except Exception as error:  # noqa: BLE001
        answers.put((rank, None, error))


def job(size, trainer, dir, stop=None):
    """Each rank's result. What the lowest failing rank raises is raised here."""
    context = multiprocessing.get_context("fork")
    answers = context.SimpleQueue()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork.*")
        for name in ("variables", "code"):
            os.mkfifo(Path(folder, name))
        options = f"--max-restarts=0 --stop-at-step={stop}" if stop else "--max-restarts=0"
        supervisor = jobs.supervised(options, "sh", "-c", LAUNCHER, folder)
        listed = Path(folder, "variables").read_text().split("\0")[:-1]
        rest = (size, folder, dict(each.split("=", 1) for each in listed), answers)
        ranks = [context.Process(None, _rank, args=(trainer, dir, n, *rest)) for n in range(size)]
        for rank in ranks:
            rank.start()
        _, codes, results = zip(*sorted(answers.get() for _ in ranks), strict=True)
        for rank in ranks:
            rank.join()
        code = os.open(Path(folder, "code"), os.O_RDWR)  # The launcher may have been ended.
        os.write(code, b"%d\n" % (codes[0] if None not in codes else 65))
        supervisor.finish()
        os.close(code)
    if None in codes:
        raise results[codes.index(None)]
    assert {*codes, supervisor.returncode} == {75 if stop else 0}, supervisor.stderr
    return list(results)
