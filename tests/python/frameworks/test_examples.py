import os
import sys
from concurrent.futures import ThreadPoolExecutor

import drills
import pytest
from attempts import to_the_end
from commands import EXAMPLES, Command, digest_in, faults_in


# In the midst of an accumulation, and then with no training to do again.
@pytest.mark.parametrize(
    ("example", "resumed"), [("lightning", [17, 36]), ("huggingface", [17, 26])]
)
def test_faults_in_training_and_validation_change_no_bit(example, resumed, tmp_path):
    def undisturbed(dir):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        return drills.load(example)["train"](dir)

    expected = to_the_end(undisturbed, tmp_path / "first")
    assert to_the_end(undisturbed, tmp_path / "second", seed=1) == expected
    variables = {"RELIGHT_INJECT": "illegal_address@17", "RELIGHT_SNAPSHOT_EVERY": 1}
    variables |= {"CUDA_VISIBLE_DEVICES": "", "TEST_WITHOUT": drills.UNUSED[example]}
    faulty = Command(sys.executable, drills.__file__, example, "faulty", cwd=tmp_path, **variables)
    assert digest_in(faulty.wait()) == expected
    assert [fault["resumed_step"] for fault in faults_in(tmp_path / "faulty")] == resumed


@pytest.mark.gpu
@pytest.mark.parametrize("example", ["lightning", "huggingface"])
def test_illegal_accesses_in_training_and_validation_change_no_bit(example, tmp_path):
    def digest(name, *command, **variables):
        command = [sys.executable, *command, tmp_path / name]
        return digest_in(Command(*command, cwd=tmp_path, **variables).wait())

    script = EXAMPLES / example / "train.py"
    often = {"RELIGHT_SNAPSHOT_EVERY": "1"}  # These runs are too short for the default pace.
    drill = {"RELIGHT_INJECT": "illegal_address@29", **often}
    with ThreadPoolExecutor(4) as pool:
        first, second = (pool.submit(digest, name, script) for name in ("first", "second"))
        training = pool.submit(digest, "training", script, **drill)
        validation = pool.submit(digest, "validation", drills.__file__, example, **often)

    assert first.result() == second.result(), "two undisturbed runs differ"
    for name, run in [("training", training), ("validation", validation)]:
        assert run.result() == first.result(), name
        [fault] = faults_in(tmp_path / name)
        assert (fault["kind"], fault["tier"]) == ("context_fault", "device")
        assert fault["resumed_step"] > 0
