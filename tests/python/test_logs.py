"""run.open_log. tests/runtime/logs_test.cc has what the library does with the file."""

import json

import pytest
from commands import MISUSE, faults_in, protected, refused, script

import relight

TRAINER = """
    import csv, json, logging, time
    import numpy as np

    weights = np.zeros(4)
    with relight.Run("run", weights=weights) as run:
        table = csv.writer(run.open_log("out/steps.csv"))
        table.writerow(["step", "größe"])
        logging.basicConfig(stream=run.open_log("text.log"), format="%(message)s", level="INFO")
        run.open_log("epochs.jsonl")
        for epoch in run.epochs(3):
            logging.info("epoch %d", epoch)
            for batch in run.batches(10):
                weights += batch
                table.writerow([run.step, weights[0]])
            with run.open_log("epochs.jsonl") as file:
                print(json.dumps({"epoch": epoch, "time": time.time()}), file=file, flush=True)
    logging.info("done")
"""


def test_each_writer_gives_each_line_once_through_faults_and_an_audit(tmp_path):
    options = "--snapshot-every 4 --audit 100 --inject kill@7,flip@13,segv@26"
    protected(script(tmp_path, TRAINER), cwd=tmp_path, options=options).wait()
    assert [fault["step"] for fault in faults_in(tmp_path / "run")] == [7, 13, 26]
    rows = [f"{n},{sum(done % 10 for done in range(n + 1))}.0" for n in range(30)]
    table = (tmp_path / "out/steps.csv").read_bytes().decode()
    assert table == "\r\n".join(["step,größe", *rows, ""])
    assert (tmp_path / "text.log").read_text() == "epoch 0\nepoch 1\nepoch 2\ndone\n"
    lines = (tmp_path / "epochs.jsonl").read_text().splitlines()
    assert [json.loads(line)["epoch"] for line in lines] == [0, 1, 2]


def test_a_log_refuses_misuse_and_outlasts_its_removal(tmp_path):
    path = tmp_path / "log"
    with relight.Run(tmp_path / "run") as run, run.open_log(path) as log:
        with refused(MISUSE, "no plain file"):
            run.open_log(tmp_path)
        for step in run.steps(3):
            print(step, file=log)
            if step == 1:
                assert path.read_text() == "0\n1\n"
                path.unlink()
        with refused(MISUSE, "before the loop"):
            run.open_log(tmp_path / "late")
        with pytest.raises(TypeError):
            log.write(b"bytes")
        log.write("no newline")
    assert path.read_text() == "0\n1\n2\nno newline"
    with pytest.raises(ValueError, match="closed"):
        log.write("more")
    with refused(MISUSE, "closed"):
        run.open_log(path)


def test_a_log_that_a_notebook_has_kept_writes_for_the_next_run(tmp_path):
    path, kept = tmp_path / "log", None
    for total in 2, 4, 6:
        with relight.Run(tmp_path / "run") as run:
            opened = run.open_log(path)
            kept = kept or opened  # As logging.basicConfig keeps its first stream.
            for step in run.steps(total):
                print(step, file=kept)
    assert path.read_text().split() == list("012345")
