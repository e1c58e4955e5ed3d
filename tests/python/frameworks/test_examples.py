import sys
from concurrent.futures import ThreadPoolExecutor

import drills
import pytest


@pytest.mark.gpu
@pytest.mark.parametrize("example", ["lightning", "huggingface"])
def test_illegal_accesses_in_training_and_validation_change_no_bit(example, tmp_path):
    def digest(name, *command, **variables):
        return drills.digest_of(
            sys.executable, *command, tmp_path / name, cwd=tmp_path, **variables
        )

    script = drills.script(example)
    often = {"RELIGHT_SNAPSHOT_EVERY": "1"}  # These runs are too short for the default pace.
    drill = {"RELIGHT_INJECT": "illegal_address@29", **often}
    with ThreadPoolExecutor(4) as pool:
        first, second = (pool.submit(digest, name, script) for name in ("first", "second"))
        training = pool.submit(digest, "training", script, **drill)
        validation = pool.submit(digest, "validation", drills.__file__, example, **often)

    assert first.result() == second.result(), "two undisturbed runs differ"
    for name, run in [("training", training), ("validation", validation)]:
        assert run.result() == first.result(), name
        [fault] = drills.faults_in(tmp_path / name)
        assert (fault["kind"], fault["tier"]) == ("context_fault", "device")
        assert fault["resumed_step"] > 0
