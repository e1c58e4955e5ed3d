"""A restart forks a process that has the imports done, and nothing else may tell it from a new one."""

import os
import signal
import sys
import textwrap
from pathlib import Path

import pytest
from commands import Command
from preloading import NOTE, TRAIN, Job

from relight import _abi


@pytest.fixture
def job(tmp_path: Path) -> Job:
    made = Job(tmp_path)
    made.install(first="VALUE = 1\nSETTINGS = {'a': 1}\ndef f(): return 1\nclass Base: pass")
    return made


FACTS = """
    import multiprocessing, os, signal, sys, threading
    import __main__, first, own

    def status(*names):
        return [line for line in open("/proc/self/status") if line.startswith(names)]

    def facts():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pooled = pool.map(abs, [-1])
        return {
            "pool": pooled,
            "arguments": [sys.argv, sys.orig_argv, open("/proc/self/cmdline").read()],
            "main": [__main__.__file__, repr(__main__.__spec__ and __main__.__spec__.name)],
            "path": [sys.path, os.getcwd()],
            "stack": [sys._getframe(1).f_back is None, sys.flags.utf8_mode],
            "input": [sys.stdin.read(), sys.stdin.name, sys.stdin.seekable(), sys.stdin.mode],
            "signals": [status("SigBlk", "SigIgn"), repr(signal.getsignal(signal.SIGINT))],
            "process": [status("Name", "Umask"), os.getpgrp(), os.getsid(0), os.nice(0)],
            "priority": [os.sched_getscheduler(0), open("/proc/self/oom_score_adj").read()],
            "parent": [open(f"/proc/{os.getppid()}/comm").read(), multiprocessing.parent_process()],
            "thread": threading.current_thread() is threading.main_thread(),
            "variables": sorted(name for name in os.environ if name != "_RELIGHT_WORKER"),
        }

    if __name__ == "__main__":
        descriptors = sorted(os.listdir("/proc/self/fd"))
        result = facts() | {"descriptors": descriptors}
        exec(TRAIN)
"""


@pytest.mark.parametrize("how", [["train.py"], ["-Xutf8", "-m", "train"]])
def test_a_forked_worker_is_like_a_new_one(job: Job, how: list[str]) -> None:
    (job.dir / "own.py").write_text(NOTE)
    (job.dir / "input").write_text("text\n")
    words = [_abi.command(), "run", "--", sys.executable, *how, "a b", ""]
    shell = ["sh", "-c", 'trap "" USR2; exec "$@" <input 7<input', "sh"]
    text = f"TRAIN = {TRAIN!r}\n" + textwrap.dedent(FACTS)
    results = job.crash(job.start(text, *shell, *words, train="", CRASHES=2))
    assert len(results) == 3 and results[0] == results[1] == results[2]
    assert results[0]["input"][0] == "text\n" and "7" in results[0]["descriptors"]
    # The later ones are each attempt's pool.
    assert job.attempts("first") == [1, 1, 0, 2, 3]
    assert job.attempts("own") == [1, 1, 2, 2, 3, 3]
    assert not [pid for _, pid in job.imports("first") if Path(f"/proc/{pid}").exists()]


def test_the_record_keeps_no_object_beyond_its_module(job: Job) -> None:
    job.install(
        second="""
        import sys
        sys.keeps_second, WORD = sys.modules[__name__], "in time"
        def session():
            try:
                yield
            finally:
                os.write(1, f"closed {WORD}".encode())
        """,
        third="""
        import second, sys
        sys.keeps_third, SESSION = sys.modules[__name__], second.session()
        next(SESSION)
        """,
    )
    assert "closed in time" in job.start("import second, third", train="").wait()


def test_modules_see_what_they_saw_and_their_changes_stay(job: Job) -> None:
    job.install(second="SEEN = os.environ['EARLY'], os.getcwd()\nos.environ['MADE'] = 'yes'")
    text = """
        import os
        had = "EARLY" in os.environ
        os.environ["EARLY"] = "set"
        os.chdir("site-packages")
        import first, second
        os.chdir("..")
        result = [had, second.SEEN, os.environ["MADE"]]
    """
    assert job.crash(job.start(text)) == 2 * [[False, ["set", str(job.site)], "yes"]]
    assert job.attempts("second") == [1, 0]


# What the program does before the import, the module, and how the program then reads it.
DOUBTS = {
    "a function": ("first.f = lambda: 2", "from first import f", "second.f()"),
    "a value": ("first.VALUE = 2", "import first\nTWICE = 2 * first.VALUE", "second.TWICE"),
    "a default": ("first.VALUE = 2", "import first\ndef g(x=first.VALUE): return x", "second.g()"),
    "an item": ("first.SETTINGS['a'] = 2", "import first\nS = dict(first.SETTINGS)", "second.S"),
    "a base": (
        "first.Base = dict",
        "import first\nclass C(first.Base): pass",
        "str(second.C.mro())",
    ),
    "an overwritten patch": ("first.VALUE = 2", "import first\nfirst.VALUE = 3", "first.VALUE"),
    "a stand-in": ("sys.modules['third'] = first", "import third", "second.third.__name__"),
    "a variable": ("os.environ['A'] = '1'", "os.environ['A'] = '2'", "os.environ['A']"),
    "a handler": (
        "signal.signal(12, print)",
        "import signal\nsignal.signal(12, signal.SIG_IGN)",
        "repr(signal.getsignal(12))",
    ),
    "a default put back": (
        "sys.setrecursionlimit(2000)",
        "import sys\nsys.setrecursionlimit(1000)",
        "sys.getrecursionlimit()",
    ),
    "a framework's setting": (
        "import jax\nbefore = dict(jax.config.values)",
        "import jax\njax.config.values['jax_enable_x64'] = True",
        "before",
    ),
    "a stream": (
        "import io\nsys.stderr = io.StringIO()",
        "import sys\nKEPT = [[sys.stderr]]",
        "second.KEPT[0][0] is sys.stderr",
    ),
    "a copy of a descriptor": ("", "OUT = os.dup(1)", "os.path.sameopenfile(second.OUT, 1)"),
    "a draw": ("random.seed(1)", "import random\nrandom.random()", "random.random()"),
    "a thread": (
        "",
        "import threading, time\nT = threading.Thread(target=time.sleep, args=[99], daemon=True)\nT.start()",
        "second.T.is_alive()",
    ),
    "a process": (
        "",
        "import subprocess\nP = subprocess.Popen(['sleep', '99'])",
        "second.P.poll()",
    ),
    "a pipe": ("", "R, W = os.pipe()\nos.write(W, b'1')", "str(os.read(second.R, 9))"),
    "a log": ("", "LOG = open('log', 'w')", "second.LOG.tell()"),
    "the program's own module": ("", "import own", "second.own.__name__"),
}


@pytest.mark.parametrize("case", DOUBTS)
def test_an_import_in_doubt_is_left_to_each_worker(job: Job, case: str) -> None:
    before, module, result = DOUBTS[case]
    job.install(second=module, third="", jax="class config: values = {'jax_enable_x64': False}")
    (job.dir / "own.py").write_text(NOTE)
    text = (
        f"import os, random, signal, sys\nimport first\n{before}\nimport second\nresult = {result}"
    )
    first, second = job.crash(job.start(text), preloaders=2)
    assert first == second
    assert "each restart repeats the imports from second: " in job.output
    assert job.attempts("first") == [1, 0, 0] and job.attempts("second")[-1] == 2
    assert 0 not in job.attempts("own") and (case != "a log" or 0 not in job.attempts("second"))


def test_what_differs_between_any_two_starts_is_no_doubt(job: Job) -> None:
    job.install(
        second="""
        import random, time, uuid
        PID, NOW, CLOCK, ID = os.getpid(), time.time(), time.monotonic(), uuid.uuid4().hex
        DRAWN = random.Random().randrange(1000)
        for last in {object(): number for number in random.Random().sample(range(99), 9)}.values():
            pass
        """
    )
    job.crash(job.start("import first, second\nresult = 0"))
    assert job.attempts("second") == [1, 0]


@pytest.mark.parametrize("seed", ["", "seed=None"])
def test_generators_are_as_in_a_new_process(job: Job, seed: str) -> None:
    job.install(second="import random, numpy.random\nrandom.random(), numpy.random.rand()")
    text = f"""
        relight.supervise({seed})
        import first, second, random, numpy
        result = [random.random(), numpy.random.rand()]
    """
    command = job.start(text, sys.executable, "train.py", CRASHES=2, RELIGHT_NO_CALLBACK=1)
    draws = {number for result in job.crash(command) for number in result}
    assert len(draws) == (6 if seed else 2)
    assert job.attempts("second") == [1, 0]


AS_IF_UNEDITED = "os.environ['_RELIGHT_SEEDS_SCRIPTS'] = 'on'; seeds.use(1, 'train.py', 0)"


def test_an_import_that_seeds_a_generator_does_so_for_each_fork(job: Job) -> None:
    job.install(second="import random\nrandom.seed(5)")
    first, second = job.crash(job.start("import first, second, random\nresult = random.random()"))
    assert first == second and job.attempts("second") == [1, 0]


@pytest.mark.parametrize("seed", [AS_IF_UNEDITED, "relight.supervise()"], ids=["hook", "supervise"])
def test_what_an_import_draws_follows_the_runs_seed(job: Job, seed: str) -> None:
    job.install(
        second="""
        import random, numpy.random
        DRAWN = [random.random(), *numpy.random.rand(2)]
        OWN = (new := lambda: numpy.random.default_rng())()
        """
    )
    text = f"""
        import os
        from _relight_startup import seeds
        {seed}
        import first, second, random, numpy
        result = [second.DRAWN, random.random(), numpy.random.rand()]
        if {seed == AS_IF_UNEDITED}:
            result += [second.OWN.random(), second.new().random()]
    """
    first, second = job.crash(job.start(text))
    assert first == second and job.attempts("second") == [1, 0]


def test_each_fork_has_what_an_import_made_for_its_process(job: Job) -> None:
    job.install(
        second="""
        import pathlib, tempfile
        PID, FOLDER = os.getpid(), tempfile.TemporaryDirectory()
        pathlib.Path(FOLDER.name, "table").write_text("text")
        """
    )
    text = """
        import first, os, pathlib, second, sys
        result = [second.PID == os.getpid(), pathlib.Path(second.FOLDER.name, "table").read_text()]
        os.kill = lambda *_: sys.exit("CUDA error: an illegal memory access was encountered")
    """
    (temporary := job.dir / "temporary").mkdir()
    assert job.crash(job.start(text, CRASHES=2, TMPDIR=temporary)) == 3 * [[True, "text"]]
    assert job.attempts("second") == [1, 0] and not list(temporary.iterdir())


def test_no_temporary_folder_of_an_import_under_way_is_left(job: Job) -> None:
    job.install(
        second="""
        import tempfile, time
        FOLDER = tempfile.TemporaryDirectory()
        import first
        time.sleep(600 * (os.environ["RELIGHT_ATTEMPT"] == "0"))
        """
    )
    (temporary := job.dir / "temporary").mkdir()
    train = TRAIN.replace("os.kill(os.getpid(), 11)", "run.finish()")
    job.crash(job.start("import second\nresult = 0", train=train, TMPDIR=temporary))
    assert not list(temporary.iterdir())


def test_a_file_that_a_fork_leaves_open_is_flushed(job: Job) -> None:
    job.install(second="def log(text):\n global FILE; FILE = open(text, 'w'); FILE.write(text)")
    text = """
        import first, os, second
        def name(): return os.environ["RELIGHT_ATTEMPT"]
        second.log("theirs" + name())
        result, file = 0, open("ours" + name(), "w")
        file.write("ours")
    """
    job.crash(job.start(text))
    assert [(job.dir / name).read_text() for name in ("ours2", "theirs2")] == ["ours", "theirs2"]
    assert job.attempts("second") == [1, 0]


def test_a_program_that_trains_as_it_is_imported_is_not_run_ahead(job: Job) -> None:
    job.install(
        program="""
        import pathlib, sys, time
        pathlib.Path("last.pt").write_text("state")
        while len(sys.argv) == 1 and not os.path.exists("go"):
            time.sleep(0.01)
        if len(sys.argv) == 1:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        """
    )
    options = ["--checkpoints", "*.pt", "--resume-args", "--resume {latest}"]
    words = [_abi.command(), "run", *options, "--", sys.executable, "train.py"]
    job.crash(job.start("import first, program", *words, train=""))
    assert job.attempts("program") == [1, 2] and "it ended with an error" in job.output


@pytest.mark.parametrize("how", [["-m", "tool.cli"], ["bin/tool"]])
def test_the_package_that_the_command_runs_is_its_own(job: Job, how: list[str]) -> None:
    (job.site / "tool").mkdir()
    body = textwrap.indent("result = 0" + TRAIN, "    ")
    main = f"import first, relight\ndef main():\n{body}\nif __name__ == '__main__': main()"
    job.install(**{"tool/__init__": "", "tool/cli": main})
    (job.dir / "bin").mkdir()
    (job.dir / "bin/tool").write_text("import sys\nfrom tool.cli import main\nsys.exit(main())\n")
    job.crash(job.start("", _abi.command(), "run", "--", sys.executable, *how))
    assert job.attempts("tool") == [1, 2] and job.attempts("first") == [1, 0]


def test_a_folder_named_like_site_packages_is_the_programs_own(job: Job) -> None:
    (job.dir / "my-packages").mkdir()
    (job.dir / "my-packages/own.py").write_text(NOTE)
    job.crash(
        job.start("import sys\nsys.path.append('my-packages')\nimport own, first\nresult = 0")
    )
    assert job.attempts("own") == [1, 2]


def test_a_fork_that_the_program_refuses_is_replaced_by_a_new_process(job: Job) -> None:
    text = "import sys\nassert 'first' not in sys.modules\nimport first\nresult = 0"
    assert job.crash(job.start(text, CRASHES=2)) == [0, 0]
    assert "AssertionError" in job.output and job.attempts("first") == [1, 0, 3]


def test_the_run_goes_on_when_the_preloader_is_killed(job: Job) -> None:
    command = job.start("import first\nresult = 0")
    preloader = job.preloader(command)
    assert Path(f"/proc/{preloader}/oom_score_adj").read_text() == "1000\n"
    os.kill(preloader, signal.SIGKILL)
    assert job.crash(command) == [0, 0] and job.attempts("first") == [1, 0, 2]


@pytest.mark.parametrize("victim", ["keeper", "supervisor"])
def test_nothing_of_a_forked_worker_outlives_its_keeper_or_supervisor(
    job: Job, victim: str
) -> None:
    text = """
        import first, os, subprocess
        if os.environ["RELIGHT_ATTEMPT"] == "2":
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            with open("pids", "w") as file:
                print(os.getppid(), os.getpid(), child.pid, file=file)
            child.wait()
        result = 0
    """
    command = job.start(text)
    preloader, note = job.preloader(command), job.dir / "pids"
    (job.dir / "go").touch()
    command.wait_for(lambda: note.exists() and note.read_text())
    pids = [*map(int, note.read_text().split()), preloader]
    assert job.attempts("first") == [1, 0]
    os.kill(pids[0] if victim == "keeper" else command.process.pid, signal.SIGKILL)
    command.wait(0 if victim == "keeper" else -signal.SIGKILL)
    gone = f"while {' || '.join(f'grep -qs State:.[RSD] /proc/{pid}/status' for pid in pids)}"
    Command("sh", "-c", f"{gone}; do sleep 0.02; done").wait()


def test_a_script_is_forked_with_its_resume_arguments(job: Job) -> None:
    text = """
        import first, json, os, pathlib, sys, time
        print("result", json.dumps(sys.argv[1:]), flush=True)
        pathlib.Path("last.pt").write_text("state")
        while len(sys.argv) == 1 and not os.path.exists("go"):
            time.sleep(0.01)
        len(sys.argv) > 1 or os.kill(os.getpid(), 11)
    """
    options = ["--checkpoints", "*.pt", "--resume-args", "--resume {latest}"]
    words = [_abi.command(), "run", *options, "--", sys.executable, "train.py"]
    first, second = job.crash(job.start(text, *words, train=""))
    assert first == [] and second[0] == "--resume" and job.attempts("first") == [1, 0]


def test_a_wrapper_is_run_again(job: Job) -> None:
    (job.dir / "train.sh").write_text(f"echo wrapper\nexec {sys.executable} train.py\n")
    (job.dir / "go").touch()
    command = job.start("import first\nresult = 0", _abi.command(), "run", "--", "sh", "train.sh")
    assert command.wait().count("wrapper\n") == 2 and job.attempts("first") == [1, 2]


def test_a_launcher_that_cannot_wait_for_its_other_machines_is_not_forked(job: Job) -> None:
    words = [_abi.command(), "run", "--", sys.executable, "train.py", "--nnodes=2"]
    command = job.start("import first\nresult = 0", *words)
    journal = job.dir / "run/journal.jsonl"
    command.wait_for(lambda: journal.exists() and journal.read_text().count('"progress"') > 1)
    assert job.crash(command, preloaders=0) == [0, 0] and job.attempts("first") == [1, 2]
