"""What a restart runs, how runs are seeded, and how a clean stop leaves a script."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from commands import python, script, start, status

from relight import _abi


@pytest.fixture(autouse=True)
def _as_a_user(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delenv("_RELIGHT_SEED")


@pytest.mark.parametrize("edited", ["train.py", "elsewhere/early.py", "elsewhere/late.py"])
def test_edited_code_does_not_take_over_at_a_fault(tmp_path: Path, edited: str) -> None:
    text = """
        import os, sys, time
        relight.supervise()
        sys.path.append("elsewhere")
        import early
        with relight.Run("run", options={"snapshot_every": 1, "inject": "segv@6"}) as run:
            for step in run.steps(9):
                import late
                if step == 3:
                    time.sleep(0.3)  # The supervisor hears of the import meanwhile.
                    print("print('edited')", file=open(sys.argv[1] + ".py", "a"))
    """
    (tmp_path / "elsewhere").mkdir()
    for name in ("early", "late"):
        (tmp_path / f"elsewhere/{name}.py").touch()
    done = python(script(tmp_path, text), edited.removesuffix(".py"), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (65, "")
    assert f"{edited} has changed" in done.stderr
    assert status(tmp_path / "run")["checkpoints"][-1] == 6


def test_an_ended_run_is_refused_to_an_edited_module(tmp_path: Path) -> None:
    name = script(tmp_path, "import model\nwith relight.Run('run') as run: list(run.steps(2))")
    codes = []
    for text in ("rate = 1", "rate = 1", "rate = 20"):
        (tmp_path / "model.py").write_text(text)
        codes.append(python(name, cwd=tmp_path).returncode)
    assert codes == [0, 0, 65]


DRAWS = """
    import os, random
    relight.supervise(**eval(os.environ.get("GIVEN", "{}")))
    print(random.random())
    with relight.Run(os.environ.get("DIR", "run"), options={"snapshot_every": 1}) as run:
        list(run.steps(9))
"""


def draws(dir: Path, **variables: object) -> list[str]:
    """What each start of the script drew."""
    variables = {"XDG_CACHE_HOME": dir / "cache"} | variables
    done = python(script(dir, DRAWS), cwd=dir, **variables)
    assert done.returncode == (75 if "RELIGHT_STOP_AT_STEP" in variables else 0)
    return done.stdout.split()


def test_a_run_keeps_its_seed_and_a_new_one_draws_another(tmp_path: Path) -> None:
    mirror = {"RELIGHT_MIRROR": "mirror"}
    first, again = draws(tmp_path, RELIGHT_INJECT="kill@2", RELIGHT_STOP_AT_STEP=3, **mirror)
    assert first == again
    assert draws(tmp_path, RELIGHT_STOP_AT_STEP=5, **mirror) == [first]

    for lost_with_the_machine in ("run", "cache"):
        shutil.rmtree(tmp_path / lost_with_the_machine)
    assert draws(tmp_path, RELIGHT_MAX_RESTARTS=0, **mirror)[-1] == first
    assert status(tmp_path / "run")["faults"] == []

    (fresh,) = draws(tmp_path, RELIGHT_FRESH=1, **mirror)
    assert fresh != first
    assert draws(tmp_path, **mirror) == [fresh]


def test_one_command_in_new_directories_draws_anew_and_soon_starts_once(tmp_path: Path) -> None:
    trials = [draws(tmp_path, DIR=f"trial{n}") for n in range(4)]
    assert len({trial[-1] for trial in trials}) == 4
    assert [len(trial) for trial in trials[2:]] == [1, 1]


def test_a_drawn_seed_that_nothing_uses_leaves_the_digest_alone(tmp_path: Path) -> None:
    text = """
        import os, sys
        relight.supervise()
        import numpy.random
        with relight.Run(sys.argv[1]) as run:
            list(run.steps(2))
            print(run.digest(), os.environ["_RELIGHT_SEED"])
    """
    one, other = (python(script(tmp_path, text), dir, cwd=tmp_path).stdout.split() for dir in "ab")
    assert one[0] == other[0] and one[1] != other[1]


def test_a_run_that_was_saved_with_no_seed_keeps_zero(tmp_path: Path) -> None:
    (zero,) = draws(tmp_path, GIVEN="dict(seed=0)", RELIGHT_STOP_AT_STEP=3)
    assert zero == "0.8444218515250481"
    assert draws(tmp_path)[-1] == zero


def test_the_ranks_of_two_machines_agree_on_one_seed(tmp_path: Path) -> None:
    text = """
        import os, random
        relight.supervise()
        import torch.distributed as dist
        drawn = random.random()
        store = f"file://{os.getcwd()}/store{os.environ['RELIGHT_ATTEMPT']}"
        dist.init_process_group("gloo", store, rank=int(os.environ["MACHINE"]), world_size=2)
        with relight.Run("run") as run:
            list(run.steps(3))
        os.write(1, f"attempt {os.environ['RELIGHT_ATTEMPT']} {drawn} ".encode())
    """
    command = f"{_abi.command()} run -- {sys.executable} {script(tmp_path, text)}"
    both = f"MACHINE=1 {command} & MACHINE=0 {command} && wait $!"
    done = start("sh", "-c", both, cwd=tmp_path, XDG_CACHE_HOME=tmp_path)
    one, other = re.findall(r"attempt (\d \S+)", done.stdout)
    assert (done.returncode, one[0], one) == (0, "2", other)


STOPS = """
    import atexit, os, signal, sys, threading
    atexit.register(print, "atexit")

    def train(log):
        with relight.Run("run") as run:
            for step in run.steps(10):
                log.write(str(step))
                if step == 6:
                    os.kill(os.getpid(), signal.SIGTERM)
                    threading.Event().wait(0.1)

    def swallowing(log):
        try:
            train(log)
        except BaseException:
            pass

    def in_a_thread(log):
        thread = threading.Thread(target=train, args=[log])
        thread.start()
        thread.join()

    def exiting_well(log):
        try:
            train(log)
        except BaseException:
            sys.exit(0)

    log = open("log", "a")
    try:
        globals()[sys.argv[1]](log)
        print("published")
    finally:
        print("finally")
"""


@pytest.mark.parametrize("way", ["train", "swallowing", "in_a_thread", "exiting_well"])
def test_a_stop_cleans_up_and_skips_the_code_after_the_loop(tmp_path: Path, way: str) -> None:
    name = script(tmp_path, STOPS)
    stopped = python(name, way, cwd=tmp_path)
    assert (stopped.returncode, stopped.stdout.split()) == (75, ["finally", "atexit"])
    assert "Traceback" not in stopped.stderr
    assert "published" in python(name, way, cwd=tmp_path).stdout
    assert (tmp_path / "log").read_text() == "0123456789"


def test_a_swallowed_stop_still_runs_the_cleanup_around_it(tmp_path: Path) -> None:
    text = """
        import contextlib
        relight.supervise()
        with contextlib.ExitStack() as outer:
            outer.callback(print, "with")
            try:
                list(relight.Run("run").steps(9))
            except:
                print("except")
            finally:
                print("finally")
        print("published")
    """
    done = python(script(tmp_path, text), cwd=tmp_path, RELIGHT_STOP_AT_STEP=3)
    assert (done.returncode, done.stdout.split()) == (75, ["except", "finally", "with"])
