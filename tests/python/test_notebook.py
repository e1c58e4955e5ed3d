"""relight.call and the Colab example, in real Jupyter kernels."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from attempts import to_the_end
from commands import REPOSITORY, python, status
from qlora import make_base

import relight
from relight import _abi
from relight._notebook import colab
from relight._notebook.screen import Screen


class Output(NamedTuple):
    text: str
    error: str  # "NAME: MESSAGE", or "".


class Kernel:
    def __init__(self, cwd: Path, **variables: str) -> None:
        jupyter = pytest.importorskip("jupyter_client")
        self.cwd = cwd
        self.manager = jupyter.KernelManager(transport="ipc", connection_file=str(cwd / "k.json"))
        self.manager.ip = str(cwd / "k")
        self.manager.start_kernel(cwd=cwd, env={**os.environ, "IPYTHONDIR": str(cwd), **variables})
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(timeout=300)

    def close(self) -> None:
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def run(self, code: str, cues: dict[str, Callable[[], object]] | None = None) -> Output:
        """Each cue is acted on once, as soon as the running cell shows its text."""
        text, error, waiting = "", "", dict(cues or {})

        def take(message: Any) -> None:
            nonlocal text, error
            content = message["content"]
            if message["msg_type"] == "stream":
                text += content["text"]
            elif message["msg_type"] == "error":
                error = f"{content['ename']}: {content['evalue']}"
            for cue in [cue for cue in waiting if cue in text]:
                waiting.pop(cue)()

        try:
            self.client.execute_interactive(
                code, output_hook=take, timeout=300, stop_on_error=False
            )
        finally:
            print(text, error)
        assert not waiting
        return Output(text, error)

    def succeed(self, code: str, cues: dict[str, Callable[[], object]] | None = None) -> str:
        output = self.run(code, cues)
        assert not output.error
        return output.text


PRELUDE = """
import os, time, relight

def count(dir, total, pause=0, **options):
    with relight.Run(dir, options=options) as run:
        run.state.sum = 0
        for step in run.steps(total):
            run.state.sum += step
            print("at", step)
            time.sleep(pause)
    return run.state.sum
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kernel]:
    with contextlib.closing(Kernel(tmp_path_factory.mktemp("kernel"))) as started:
        started.succeed(PRELUDE)
        yield started


def test_the_result_comes_back_after_a_fault(kernel: Kernel) -> None:
    text = kernel.succeed("""
scale = 2
class Result:
    def __init__(self, value): self.value, self.pid = value, os.getpid()
    def scaled(self): return self.value * scale

result = relight.call(lambda n, *, at: Result(count("a", n, inject=f"segv@{at}")), 10, at=5)
scale = 3
print(type(result) is Result, result.pid != os.getpid(), result.scaled())
""")
    assert text.endswith("True True 135\n")
    assert [fault["step"] for fault in status(kernel.cwd / "a")["faults"]] == [5]


def test_a_call_or_a_cell_may_have_several_runs_and_resumes_each(kernel: Kernel) -> None:
    kernel.succeed('def both(dir): return count(dir, 3), count(dir, 9, inject="segv@5")')
    assert kernel.succeed('print(relight.call(both, "called"))').endswith("(3, 36)\n")
    assert [fault["step"] for fault in status(kernel.cwd / "called/run-2")["faults"]] == [5]
    assert kernel.succeed('print(both("cell"))').count("at 0\n") == 2
    again = kernel.succeed('print(both("cell"))')
    assert "at 0" not in again and "(3, 36)" in again


def test_the_cell_magic_gives_back_what_the_cell_assigns(kernel: Kernel) -> None:
    kernel.succeed("%load_ext relight\nsteps = 10\ndef doubled(): return 2 * summed")
    text = kernel.succeed("""%%relight
summed = count("magic", steps, inject="segv@5")
twice, where, lock = doubled(), os.getpid(), __import__("threading").Lock()
twice + 1
""")
    assert "lock has not come back" in text
    shown = kernel.succeed("print(summed, twice, _, where != os.getpid(), 'lock' in dir())")
    assert shown == "45 90 91 True False\n"
    assert [fault["step"] for fault in status(kernel.cwd / "magic")["faults"]] == [5]
    assert "a Run stays in its process" in kernel.succeed("""%%relight
with relight.Run("own") as run:
    for run.state.last in run.steps(2): pass
last = run.state.last
""")
    assert kernel.succeed("print(last)") == "1\n"
    kernel.succeed("%%relight twice\nsummed = twice = 0")
    assert kernel.succeed("print(summed, twice)") == "45 0\n"
    failed = kernel.run("%%relight\nsteps / 0")
    assert failed.error.startswith("ZeroDivisionError") and "steps / 0" in failed.text


def test_the_cell_magic_trains_a_model_from_an_earlier_cell(kernel: Kernel) -> None:
    kernel.succeed("""%load_ext relight
import copy, numpy, torch, types
from accelerate import Accelerator
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
def holder(model):
    optimizer = torch.optim.Adam(model.parameters())
    return types.SimpleNamespace(model=model, optimizer=optimizer, accelerator=Accelerator())
def train(held):
    assert Accelerator().state.__dict__ is held.accelerator.state.__dict__
    held.model(torch.eye(2)).square()[0, 0].backward()
    held.optimizer.step()
    held.model.eval()
plain, trainer = holder(copy.deepcopy(model)), holder(model)
counts, losses, data = numpy.zeros(2), [], [1, 2]
alias, same = counts, data
train(plain)
""")
    text = kernel.succeed("%%relight\ntrain(trainer); counts[0] = 1; losses.append(sum(data))")
    assert "has not come back" not in text
    kernel.succeed("""
torch.testing.assert_close(model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)
assert trainer.model is model and not model.training
assert trainer.optimizer.state[model[0].weight]["step"] == 1
assert (alias.tolist(), losses) == ([1, 0], [3]) and data is same
""")


def test_a_progress_bar_shows_while_the_function_runs(kernel: Kernel) -> None:
    code = """
from tqdm.notebook import tqdm
def wait():
    for outer in tqdm(range(1), desc="outer"):
        for inner in tqdm(range(2), desc="inner", mininterval=0, leave=False):
            while inner and not os.path.exists("seen"):
                time.sleep(0.01)
relight.call(wait)
"""
    text = kernel.succeed(code, {"inner:  50%": (kernel.cwd / "seen").touch})
    assert "\x1b[A" not in text and "outer: 100%" in text


def test_a_bug_is_raised_in_the_cell_and_not_retried(kernel: Kernel) -> None:
    output = kernel.run("""
def buggy():
    with relight.Run("bug") as run:
        for step in run.steps(5):
            {}["no such key"]
relight.call(buggy)
""")
    assert output.error == "KeyError: 'no such key'"
    assert output.text.count("Traceback") == 1 and '{}["no such key"]' in output.text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("print, (n for n in [])", "cannot send print() to another process"),
        ("lambda: (n for n in [])", "result cannot be sent back"),
        ("os._exit, 0", "without returning"),
        ("os._exit, 3", "failed with exit code 3"),
        ("count, 'limit', 9, **{'stop-at-step': 2}", "stopped with its state saved"),
    ],
)
def test_other_endings_are_explained(kernel: Kernel, arguments: str, words: str) -> None:
    error = kernel.run(f"relight.call({arguments})").error
    assert error.startswith("Error: ") and words in error


def test_the_stop_button_saves_first(kernel: Kernel) -> None:
    stop = {"at 3\n": kernel.manager.interrupt_kernel}
    output = kernel.run("relight.call(count, 'stop', 10**9, 0.02)", stop)
    assert output.error.startswith("KeyboardInterrupt")
    done = sum(line.startswith("at ") for line in output.text.splitlines())
    assert status(kernel.cwd / "stop")["checkpoints"] == [done]
    text = kernel.succeed(f"print(relight.call(count, 'stop', {done + 1}))")
    assert text.endswith(f"\n{sum(range(done + 1))}\n") and "at 0" not in text


def test_the_worker_has_the_source_of_a_cell_of_ipython_7(kernel: Kernel) -> None:
    text = kernel.succeed("""
import inspect, linecache
cell, name = "def own_source(): return inspect.getsource(own_source)\\n", "<ipython-input-1-01>"
linecache.cache[name] = (len(cell), time.time(), [cell], name)
exec(compile(cell, name, "exec"))
print(relight.call(own_source) == cell)
""")
    assert text.endswith("True\n")


DATA = "import collections\ndata = collections.deque([1, 2])"
TRAIN = """
def train(name, factor=1):
    with relight.Run(name, options={"mirror": MIRRORS + name[0]}) as run:
        run.state.sum = 0
        for step in run.steps(3):
            print("at", step)
            run.state.sum += factor * scale * data[0]
    return run.state.sum
"""


@pytest.mark.parametrize("cell", ["print(relight.call(train, 'a', 1))", "print(train('b', 1))"])
def test_a_result_belongs_to_the_cells_that_made_it(
    kernel: Kernel, cell: str, tmp_path: Path
) -> None:
    def refusal(*cells: str) -> str:
        return [kernel.run(each).error for each in cells][-1]

    home = f"os.chdir('{tmp_path}'); MIRRORS = '{tmp_path}/mirror-'; scale = 1"
    try:
        # A cell that fails has not ended. A call that has returned has.
        failed = [] if "call" in cell else [f"{cell}; 1 / 0"]
        assert not refusal(home, DATA, TRAIN, *failed, "scale = 2", cell)
        assert not refusal("scale = 2", "unrelated = []", cell)
        edits = {"scale = 3": "scale = 2", DATA.replace("1", "5"): DATA}
        for edit, undo in (edits | {TRAIN.replace("+=", "-="): TRAIN}).items():
            assert "has already ended" in refusal(edit, cell)
            kernel.succeed(undo)
        assert "has already ended" in refusal(cell.replace("1", "2"))
        assert "belongs to the run in" in refusal(cell.replace("', 1", "2', 2"))
    finally:
        kernel.succeed(f"os.chdir('{kernel.cwd}')")

    (tmp_path / "new").mkdir()
    with contextlib.closing(Kernel(tmp_path / "new")) as new:
        new.succeed(f"import relight\n{TRAIN}\nMIRRORS = '{tmp_path}/mirror-'; scale = 2")
        for dir in tmp_path.glob("[ab]"):
            shutil.rmtree(dir)
        new.succeed(DATA)
        text = new.succeed(cell)
        assert text.endswith("3\n" if failed else "6\n") and "at 0" not in text


def test_a_cell_that_failed_with_its_run_open_resumes(kernel: Kernel) -> None:
    cell = """
run = relight.Run("open", options={"checkpoint_every": 1})
for step in run.steps(5):
    assert step != fails_at
    print("at", step)
"""
    kernel.succeed("fails_at = 3")
    assert kernel.run(cell).error.startswith("AssertionError")
    kernel.succeed("fails_at = None")
    text = kernel.succeed(f"{cell}run.close()")
    assert "at 0" not in text and "at 3\nat 4" in text


def test_a_run_saves_and_ends_when_its_caller_is_killed(tmp_path: Path) -> None:
    command = [sys.executable, "-c", f"{PRELUDE}\nrelight.call(count, 'run', 10**4, 0.02)"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as caller:
        assert caller.stdout is not None and "at 3\n" in caller.stdout
        caller.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 120
    while (run := status(tmp_path / "run"))["state"] == "running" and time.monotonic() < deadline:
        time.sleep(0.05)
    assert run["state"] == "stopped" and 3 <= run["checkpoints"][-1] < 10**4


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_results_give_the_caller_no_cuda_context(tmp_path: Path, device: str) -> None:
    program = Path(__file__).parent / "programs/call_results.py"
    variables = {"JAX_PLATFORMS": device, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    assert python(program, device, cwd=tmp_path, **variables).returncode == 0
    if device == "cuda":
        assert [fault["kind"] for fault in status(tmp_path / "run")["faults"]] == ["context_fault"]


def lines_of(cell: str) -> list[str]:
    """As Jupyter shows them: a carriage return overwrites."""
    lines = []
    for line in cell.split("\n"):
        shown = ""
        for part in line.split("\r"):
            shown = part + shown[len(part) :]
        lines.append(shown.rstrip())
    return lines


@pytest.mark.quick
@pytest.mark.parametrize(
    ("bursts", "lines"),
    [
        (["a\r\n\r\nb", "c\r\n"], ["a", "", "bc", ""]),
        (["\r 10% long", "\r100%", "\r\n"], ["100%", ""]),
        (["\rA1", "\r\n\rB1\x1b[A", "\r\n\rB2\x1b[A"], ["A1 | B2"]),
        (["\rA1\r\n\rB1\x1b[A", "\r\n\r  \x1b[A", "\rA2\r\n"], ["A2", ""]),
        (["\x1b[?25lA1", "\r\x1b[2KA2", "\r\x1b[2Klog\r\nA3"], ["log", "A3"]),
        (["x", "\r\x1b[2K\x1b[1A\x1b[2KA\r\nB", "\r\x1b[2K\x1b[1A\x1b[2KC\r\nD"], ["C | D"]),
        (["\x1b[3", "1mred"], ["\x1b[31mred"]),
    ],
)
def test_redrawn_rows_share_the_last_line(bursts: list[str], lines: list[str]) -> None:
    screen = Screen()
    assert lines_of("".join(map(screen.feed, bursts))) == lines


def test_colab_warns_unless_the_state_reaches_drive(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capfd: pytest.CaptureFixture[str]
) -> None:
    def warning(dir: Any = tmp_path / "run", **options: object) -> str:
        to_the_end(lambda dir: relight.Run(dir, options=options).close(), dir)
        return capfd.readouterr().err

    mounts, on_drive = tmp_path / "mounts", f"{tmp_path}/drive/MyDrive/run"
    os.makedirs(on_drive)
    mounts.write_text("overlay / overlay rw 0 0\n")
    monkeypatch.setattr(colab, "_MOUNTS", mounts)
    monkeypatch.setattr(colab, "_COLAB", tmp_path / "hostname")
    monkeypatch.setenv("COLAB_RELEASE_TAG", "release")  # Kaggle has it too.
    assert not warning()
    (tmp_path / "hostname").touch()
    assert "nothing is mirrored" in warning()
    assert "not on a mounted Drive" in warning(mirror=on_drive)
    with monkeypatch.context() as patch:
        patch.setattr(colab.process, "preview", lambda _: ("/run", "gdrive:gpt", False))
        assert not warning()

    mounts.write_text(f"overlay / overlay rw 0 0\ndrive {tmp_path}/drive fuse.drive rw 0 0\n")
    assert not warning(mirror=on_drive) and not warning(on_drive)
    assert warning(mirror=f"{tmp_path}/drive-not")
    monkeypatch.setenv("RELIGHT_MIRROR", on_drive)
    assert not warning()


def test_a_run_on_colab_warns_once(kernel: Kernel) -> None:
    text = kernel.succeed("""
def on_colab():
    import pathlib
    from relight._notebook import colab
    colab._COLAB = pathlib.Path("/")
    count("unmirrored", 3, inject="segv@1")
relight.call(on_colab)
""")
    assert text.count("will be lost with Colab's VM") == 1 and "restarting" in text


STAND_IN = """
import os, types

def mount(place):
    if not os.path.exists(place):
        os.symlink({drive!r}, place)

drive = types.SimpleNamespace(mount=mount, flush_and_unmount=lambda: os.unlink({place!r}))
"""


def test_the_colab_example_resumes_on_a_new_vm(tmp_path: Path) -> None:
    vm, drive = tmp_path / "vm", tmp_path / "drive"
    (drive / "MyDrive").mkdir(parents=True)
    subprocess.run([REPOSITORY / "tools/wheel.sh", _abi.prefix(), drive / "MyDrive"], check=True)
    notebook = json.loads((REPOSITORY / "examples/colab.ipynb").read_text())
    cells = {
        cell["id"]: "".join(cell["source"]).replace("/content", str(vm))
        for cell in notebook["cells"]
        if cell["cell_type"] == "code"
    }
    small = tmp_path / "base"  # In the place of the public model, which takes minutes on a CPU.
    to_the_end(lambda dir: make_base(dir, 64, 1), small)
    cells["settings"] += f"\nMODEL, FAULT_AT, STEPS, MORE_STEPS = {str(small)!r}, 3, 5, 8"
    ran, startup = set(), Path(__file__).with_name("startup")

    def on_a_new_vm(*names: str) -> dict[str, str]:
        shutil.rmtree(vm, ignore_errors=True)
        packages = vm / "packages"  # The only place where Relight is found, once it is installed.
        (packages / "google").mkdir(parents=True)
        stand_in = STAND_IN.format(drive=str(drive), place=str(vm / "drive"))
        (packages / "google/colab.py").write_text(stand_in)
        (vm / "pip.conf").write_text(f"[install]\nno-index = yes\nprefix = {vm}/prefix\n")
        site = f"{vm}/prefix/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
        os.makedirs(site)
        variables = {
            "PYTHONPATH": f"{packages}:{site}:{startup}",
            "PIP_CONFIG_FILE": f"{vm}/pip.conf",
        }
        with contextlib.closing(
            Kernel(vm, RELIGHT_PREFIX="", TEST_WITHOUT="scipy", **variables)
        ) as kernel:
            ran.update(names := ("mount", "install", "settings", "train", *names))
            said = {name: kernel.succeed(cells[name]) for name in names}
            assert kernel.succeed("print(relight.__file__)").startswith(site)
        return said

    said = on_a_new_vm("fault", "flush")
    assert [fault["step"] for fault in status(vm / "runs/demo")["faults"]] == [3]
    assert "5/5" in said["fault"]
    said = on_a_new_vm("resume", "compare")
    assert "resumed at step 5" in said["resume"] and "8/8" in said["resume"]
    assert said["compare"].endswith("same bits: True\n")
    assert ran == set(cells)
