import html
import re

from commands import MISUSE, python, refused

import relight

TRAINER = """
import relight
relight.supervise()
with relight.Run("run") as run:
    for step in run.steps(10):
        run.metric('"loss" <b>', 1 / (step + 1))
"""


def test_a_notebook_gets_the_whole_page_in_a_frame(tmp_path):
    assert python("-c", TRAINER, cwd=tmp_path, RELIGHT_INJECT="kill@5").returncode == 0
    report = relight.report(tmp_path / "run")
    assert "killed (injected) at step 5" in str(report)
    assert "<h3>&quot;loss&quot; &lt;b&gt;</h3>" in str(report)
    frame = re.fullmatch(r'<iframe sandbox [^<]* srcdoc="([^"]*)"></iframe>', report._repr_html_())
    assert html.unescape(frame[1]) == str(report)


def test_a_frequent_metric_does_not_crowd_out_a_rare_one(tmp_path):
    trainer = """
import relight
relight.supervise()
with relight.Run("run") as run:
    for step in run.steps(3000):
        run.metric("loss", step)
        if step % 1000 == 999:
            run.metric("accuracy", step)
"""
    assert python("-c", trainer, cwd=tmp_path).returncode == 0
    journal = (tmp_path / "run/journal.jsonl").read_text()
    assert 2000 <= journal.count('"name":"loss"') < 3000
    assert journal.count('"name":"accuracy"') == 3


def test_what_is_no_run_is_named(tmp_path):
    with refused(MISUSE):
        relight.report(tmp_path)
