"""A launcher's ranks are forked too, and neither they nor the launcher may tell."""

import json
import os
import sys
import textwrap
from pathlib import Path

import pytest
from commands import Command
from preloading import Job

from relight import _abi

# Starts two ranks as torchrun does. It runs the code in THEN, and ends as its first rank.
LAUNCHER = """
import os, signal, subprocess, sys, time
attempt = os.environ["RELIGHT_ATTEMPT"]
ranks = []
for number in (signal.SIGHUP, signal.SIGINT):
    signal.signal(number, signal.default_int_handler)
for rank in "01":
    variables = {"RANK": rank, "LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": "2", "MASTER_PORT": attempt}
    variables |= {"THREADS": "1", "ONLY_THE_LAUNCHERS": None}
    exec(os.environ.get("BEFORE", ""))
    ranks.append(subprocess.Popen(
        [sys.executable, "-u", "train.py", "a b"],
        env={name: value for name, value in (os.environ | variables).items() if value},
        stdout=open(f"out-{attempt}-{rank}", "w"),
        start_new_session=True,
    ))
exec(os.environ.get("THEN", ""))
print("codes", attempt, [rank.wait() for rank in ranks], flush=True)
sys.exit(ranks[0].returncode != 0)
"""
# Rank 0 trains, and crashes in the first attempt once both have shown their `result`.
TRAIN = """
import json, os, time
print(json.dumps(result))
os.symlink(str(os.getpid()), "pid-{RELIGHT_ATTEMPT}-{RANK}".format_map(os.environ))
is_first = os.environ["RELIGHT_ATTEMPT"] == "1"
while is_first and not os.path.islink("pid-1-1"):
    time.sleep(0.01)
if os.environ["RANK"] == "0":
    with relight.Run("run", options={"snapshot_every": 1}) as run:
        for done, step in enumerate(run.steps()):
            time.sleep(0.01)
            if done > 2 and not is_first:
                run.finish()
            elif done > 2 and os.path.exists("go"):
                os.kill(os.getpid(), 11)
elif not is_first:
    exec(os.environ.get("SECOND", ""))
"""


@pytest.fixture
def job(tmp_path: Path) -> Job:
    made = Job(tmp_path)
    made.install(first="THREADS = os.environ['THREADS']")
    (tmp_path / "launcher.py").write_text(LAUNCHER)
    return made


def restart(job: Job, text: str, preloaders: int = 1, **variables: object) -> list[list[object]]:
    """Gives each rank's result in each attempt."""
    words = [_abi.command(), "run", "--", sys.executable, "launcher.py"]
    shell = ["sh", "-c", 'trap "" HUP INT; exec "$@" <launcher.py 7<launcher.py', "sh"]
    variables["ONLY_THE_LAUNCHERS"] = 1
    job.crash(job.start(text, *shell, *words, train=TRAIN, **variables), preloaders)
    outputs = [[job.dir / f"out-{attempt}-{rank}" for rank in (0, 1)] for attempt in (1, 2)]
    return [[json.loads(out.read_text().splitlines()[0]) for out in pair] for pair in outputs]


def test_a_forked_rank_is_like_a_new_one(job: Job) -> None:
    text = """
        relight.supervise()
        import first, os, signal, sys
        def lines(file, *names):
            with open(f"/proc/self/{file}") as opened:
                return [line for line in opened if line.startswith(names)]
        own = ("RELIGHT_ATTEMPT", "RELIGHT_SOCKET", "_RELIGHT", "MASTER_PORT")
        assert os.environ["MASTER_PORT"] == os.environ["RELIGHT_ATTEMPT"]
        result = {
            "arguments": [sys.argv, sys.orig_argv, lines("cmdline", ""), sys.path, os.getcwd()],
            "descriptors": [sorted(os.listdir("/proc/self/fd")), os.readlink("/proc/self/fd/0")],
            "streams": [sys.stdout.write_through, sys.stdin.seekable()],
            "variables": {k: k.startswith(own) or v for k, v in os.environ.items()},
            "process": [lines("status", "Name", "SigBlk", "SigIgn"), lines("limits", "")],
            "priority": [os.sched_getscheduler(0), lines("oom_score_adj", "")],
            "leads": os.getsid(0) == os.getpid(),
            "interrupt": repr(signal.getsignal(signal.SIGINT)),
            "imported": first.THREADS,
        }
    """
    before = "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (500, 600))"
    plain, forked = restart(job, text, BEFORE=before, SECOND="raise SystemExit(3)")
    assert plain == forked and plain[0] != plain[1]
    assert job.attempts("first") == [1, 1, 0]
    assert "codes 2 [0, 3]" in job.output
    pids = [os.readlink(link) for link in job.dir.glob("pid-*")]
    assert len(pids) == 4 and not [pid for pid in pids if Path("/proc", pid).exists()]


@pytest.mark.parametrize(("number", "code"), [(15, 42), (10, -10), (9, -9)])
def test_the_launchers_signal_reaches_a_forked_rank(job: Job, number: int, code: int) -> None:
    second = """
        import signal
        signal.signal(signal.SIGTERM, lambda *_: os._exit(42))
        open("waits", "w").close()
        time.sleep(600)
    """
    then = f"""
        while attempt == "2" and not os.path.exists("waits"):
            time.sleep(0.01)
        if attempt == "2":
            os.killpg(ranks[1].pid, {number})
            while os.path.exists("/proc/" + os.readlink("pid-2-1")):
                time.sleep(0.01)
    """
    codes = {"SECOND": textwrap.dedent(second), "THEN": textwrap.dedent(then)}
    restart(job, "import first\nresult = 0", **codes)
    assert f"codes 2 [0, {code}]" in job.output and job.attempts("first") == [1, 1, 0]


@pytest.mark.parametrize(
    ("before", "module", "cause"),
    [
        ("", "if os.getenv('RANK') == '1': os.chdir('.')", "it reads RANK"),
        ("", "SEEN = dict(os.environ)", "second.SEEN is a copy of the environment"),
        ("os.environ['CACHE'] = os.environ['RANK']", "", "the ranks differ"),
        (
            "if os.environ['RANK'] == '1': first.THREADS = '2'",
            "from first import THREADS",
            "second.THREADS depends on",
        ),
    ],
)
def test_an_import_that_may_depend_on_the_rank_is_left_to_each(
    job: Job, before: str, module: str, cause: str
) -> None:
    job.install(second=module)
    restart(job, f"import first, os\n{before}\nimport second\nresult = 0", preloaders=2)
    assert f"each restart repeats the imports from second: {cause}" in job.output
    assert job.attempts("first") == [1, 1, 0, 0] and job.attempts("second").count(2) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [("variables['THREADS'] = '2'", "variable THREADS"), ("variables['RANK'] = '5'", "number")],
)
def test_a_rank_that_is_started_otherwise_is_a_new_process(
    job: Job, change: str, cause: str
) -> None:
    before = f"if (attempt, rank) == ('2', '1'): {change}"
    _, again = restart(job, "import first\nresult = first.THREADS", BEFORE=before)
    assert again == ["1", "2" if "THREADS" in change else "1"]
    assert f"a rank does its own imports: its {cause} is not" in job.output
    assert job.attempts("first") == [1, 1, 0, 2]


def test_no_forked_rank_outlives_the_supervisor(job: Job) -> None:
    words = [_abi.command(), "run", "--", sys.executable, "launcher.py"]
    command = job.start("import first\nresult = 0", *words, train=TRAIN, SECOND="time.sleep(600)")
    job.preloader(command)
    (job.dir / "go").touch()
    command.wait_for((job.dir / "pid-2-1").is_symlink)
    assert job.attempts("first") == [1, 1, 0]
    command.process.kill()
    command.wait(-9)
    status = f"/proc/{os.readlink(job.dir / 'pid-2-1')}/status"
    Command("sh", "-c", f"while grep -qs State:.[RSD] {status}; do sleep 0.02; done").wait()


# Rank 0 is one of two that agree with it, and the other seems to be on another machine.
BESIDE_ANOTHER_MACHINE = """
import os, time, types
from relight._loops import run as module
open("began-{RELIGHT_ATTEMPT}-{RANK}".format_map(os.environ), "w").close()
if os.environ["RANK"] != "0" or os.environ["RELIGHT_ATTEMPT"] != "1":
    time.sleep(600)
# A real agreement waits for rank 1 too. The first step closes the record of its imports.
while not os.path.exists("began-1-1"):
    time.sleep(0.01)
agrees = relight._abi.MinimumFn(lambda *_: 0)
module._join_ranks = lambda: types.SimpleNamespace(rank=0, size=2, minimum=agrees)
run = relight.Run("run", options={"snapshot_every": 1})
run._loop._position.job = None  # Or it would import PyTorch.
for step in run.steps():
    time.sleep(0.01)
    if step > 2 and os.path.exists("go"):
        os.kill(os.getpid(), 11)
"""


@pytest.mark.parametrize("has_ended", [True, False])
def test_ranks_are_forked_only_once_the_other_machines_launcher_is_gone(
    job: Job, has_ended: bool
) -> None:
    words = [_abi.command(), "run", "--dir=run", "--", sys.executable, "launcher.py", "--nnodes=2"]
    command = job.start("import first\n", *words, train=BESIDE_ANOTHER_MACHINE)
    job.preloader(command)
    if has_ended:
        events = map(json.loads, (job.dir / "run/journal.jsonl").read_text().split("\n")[:-1])
        [number] = [int(event["restored"]["job_id"]) for event in events if "restored" in event]
        (job.dir / "run/machines/ended").mkdir(parents=True)
        (job.dir / f"run/machines/ended/{number:x}-1-1").touch()
    (job.dir / "go").touch()
    command.wait_for(lambda: len(list(job.dir.glob("began-2-*"))) == 2)
    command.process.kill()
    command.wait(-9)
    assert job.attempts("first").count(2) == (0 if has_ended else 2)
