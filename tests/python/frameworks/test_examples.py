"""The examples for Lightning and Hugging Face are unedited scripts."""

import sys

import drills
import pytest
from attempts import to_the_end
from commands import EXAMPLES, Command, digest_in, faults_in, protected

# The steps that it resumes at: in the midst of an accumulation, and then twice with no training to
# do again.
CASES = [("lightning", [17, 24, 36]), ("huggingface", [17, 26, 39])]


def through_mishaps(example, resumed, cwd, **variables):
    """Two illegal accesses, a kill of everything, and the same command. Gives digest and faults."""
    variables |= {"RELIGHT_INJECT": "illegal_address@17", "RELIGHT_SNAPSHOT_EVERY": 1}
    variables |= {"RELIGHT_CHECKPOINT_SECONDS": 0.01, "RELIGHT_KEEP_EVERY": resumed[2]}
    first = protected(drills.__file__, example, cwd=cwd, **variables)
    first.wait_for((cwd / "stall").exists)
    [dir] = cwd.glob(".relight/drills-*")
    first.wait_for(lambda: any(dir.glob(f"checkpoints/step-{resumed[2]:09}")))
    assert "not restarted" not in first.kill_everything()
    output = protected(drills.__file__, example, cwd=cwd, **variables).wait()
    assert f"resumed at step {resumed[2]} from the checkpoint" in output
    faults = faults_in(dir)
    assert [fault["resumed_step"] for fault in faults] == resumed[:2]
    return digest_in(output), faults


@pytest.mark.parametrize(("example", "resumed"), CASES)
def test_crashes_and_a_kill_of_everything_change_no_bit(example, resumed, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(tmp_path)
    expected = to_the_end(lambda _: drills.load(example)["train"](), tmp_path)
    digest, _ = through_mishaps(example, resumed, tmp_path, TEST_WITHOUT=drills.UNUSED[example])
    assert digest == expected


@pytest.mark.gpu
@pytest.mark.parametrize(("example", "resumed"), CASES)
def test_illegal_accesses_and_a_kill_of_everything_change_no_bit(example, resumed, tmp_path):
    plain = [Command(sys.executable, EXAMPLES / example / "train.py", cwd=tmp_path) for _ in "12"]
    digest, faults = through_mishaps(example, resumed, tmp_path)
    first, second = (digest_in(each.wait()) for each in plain)
    assert first == second, "two plain runs differ"
    assert digest == first
    assert {(fault["kind"], fault["tier"]) for fault in faults} == {("context_fault", "device")}


@pytest.mark.gpu
@pytest.mark.parametrize("example", ["lightning", "huggingface"])
def test_an_audit_undoes_a_flipped_bit_in_an_unedited_script(example, tmp_path):
    path = EXAMPLES / example / "train.py"
    plain = Command(sys.executable, path, cwd=tmp_path)
    output = protected(path, cwd=tmp_path, options="--dir run --audit 100 --inject flip@17").wait()
    assert [(f["kind"], f["step"]) for f in faults_in(tmp_path / "run")] == [("corruption", 17)]
    assert digest_in(output) == digest_in(plain.wait())
