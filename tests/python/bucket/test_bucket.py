"""A mirror at an address, against a real S3 server. tools/beside_s3.sh supplies that."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from commands import ENVIRONMENT, STOPPED, Command, protected, script, start, status
from safetensors.numpy import load_file
from wire import Wire, after, at_copy, at_manifest, at_read

import relight
from relight import _abi

COULD_NOT_SAVE = 74
MB = 1 << 20
# Each weight ends as the sum of the steps' numbers.
TRAINER = """
    import sys, time, pathlib, numpy
    weights = numpy.zeros(int(sys.argv[1]) // 8)
    with relight.Run("run", weights=weights) as run:
        for count, step in enumerate(run.steps(6)):
            if count == 0:
                print("first step", step, flush=True)
            while step == 4 and pathlib.Path("wait").exists():
                pathlib.Path("waits").touch()
                time.sleep(0.02)
            weights += step
        pathlib.Path("trained").write_text(f"{weights.min()} {weights.max()}")
"""
RESULT = "15.0 15.0"


@pytest.fixture(autouse=True)
def only_loopback() -> None:
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if routes or "S3_FOLDER" not in os.environ:
        pytest.exit("run these tests through tools/beside_s3.sh")


@pytest.fixture
def wire(monkeypatch: pytest.MonkeyPatch) -> Iterator[Wire]:
    wire = Wire()
    monkeypatch.setenv("AWS_ENDPOINT_URL", wire.url)
    yield wire
    wire.mend()


def train(dir: Path, options: str, size: int = 800, **variables: object) -> Command:
    program = script(dir, TRAINER)
    return protected(program, size, cwd=dir, options=f"--dir run {options}", **variables)


def cli(*words: object, cwd: Path, **variables: object) -> Command:
    return start(_abi.command(), *words, cwd=cwd, **variables)


def objects(prefix: str) -> list[str]:
    """As the server keeps them."""
    top = Path(os.environ["S3_FOLDER"], "bucket", prefix)
    return sorted(str(path.relative_to(top)) for path in top.rglob("*") if path.is_file())


def checkpoint(step: int) -> list[str]:
    return [f"step-{step:09}/{name}" for name in ("manifest.pb", "rank-0.safetensors")]


def spy_on_rclone(folder: Path, line: str) -> str:
    """A PATH on which rclone first runs this line of shell."""
    (folder / "rclone").write_text(f'#!/bin/sh\n{line}\nexec {shutil.which("rclone")} "$@"')
    (folder / "rclone").chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def unfinished_uploads(prefix: str, cwd: Path) -> list[str]:
    listed = start("rclone", "backend", "list-multipart-uploads", f"local-s3:{prefix}", cwd=cwd)
    return sorted(upload["Key"] for upload in json.loads(listed.stdout)["bucket"])


def put_run(prefix: str, options: str, dir: Path) -> None:
    """As a mirrored run would leave it, in far fewer calls."""
    train(dir, options).wait(STOPPED)
    only = "--include=/{checkpoints/**,lineage/**,run.pb}"
    start("rclone", "copy", only, "run", f"local-s3:bucket/{prefix}", cwd=dir).wait()


def test_a_new_machine_resumes_after_kills_in_mid_upload(tmp_path: Path, wire: Wire) -> None:
    address, size = "s3://bucket/killed", 12 * MB
    mirror = f"--mirror {address}/ --keep-last 1"
    for trigger, stop in ((at_manifest, 1), (None, 2), (after(5 * MB), 3), (at_manifest, 4)):
        wire.stall(trigger) if trigger else wire.mend()
        command = train(tmp_path, f"{mirror} --stop-at-step {stop}", size)
        if trigger:
            command.wait_for(lambda: wire.fired)
        output = command.kill_everything() if trigger else command.wait(STOPPED)
        assert f"first step {2 if stop > 2 else 0}" in output
        shutil.rmtree(tmp_path / "run")
    wire.stall(after(MB))
    others = "killed/frozen-peas"
    upload = (
        f"head -c {size} /dev/zero | rclone rcat --s3-endpoint {wire.url} local-s3:bucket/{others}"
    )
    command = Command("sh", "-c", upload, cwd=tmp_path)
    command.wait_for(lambda: wire.fired)
    command.kill_everything()
    wire.mend()
    assert objects("killed/checkpoints") == checkpoint(2) + checkpoint(4)[1:]
    ours = f"killed/checkpoints/{checkpoint(3)[1]}"
    assert unfinished_uploads("bucket/killed", tmp_path) == [ours, others]
    assert "step 2" in cli("verify", address, cwd=tmp_path).wait()

    assert "first step 2" in train(tmp_path, mirror, size).wait()
    assert (tmp_path / "trained").read_text() == RESULT
    assert objects("killed/checkpoints") == checkpoint(6)
    assert unfinished_uploads("bucket/killed", tmp_path) == [others]
    assert "up to date" in cli("status", "run", cwd=tmp_path).wait()

    assert "weights" in cli("inspect", f"{address}/checkpoints/step-000000006", cwd=tmp_path).wait()
    cli("export", "local-s3:bucket/killed", "out", "--select", "weights", cwd=tmp_path).wait()
    [exported] = load_file(tmp_path / "out").values()
    assert (exported == 15).all() and (relight.load(address)["weights"] == exported).all()


@pytest.mark.parametrize("supervised", [True, False])
def test_training_goes_on_through_an_outage_in_mid_upload(
    tmp_path: Path, wire: Wire, supervised: bool
) -> None:
    address = f"s3://bucket/outage-{supervised}"
    front = [_abi.command(), "run", "--"] if supervised else []
    words = [*front, sys.executable, script(tmp_path, TRAINER), 6 * MB]
    options = {"RELIGHT_MIRROR": address, "RELIGHT_KEEP_EVERY": 3, "RCLONE_LOW_LEVEL_RETRIES": 1}
    (tmp_path / "wait").touch()
    wire.stall(after(MB))
    command = Command(*words, cwd=tmp_path, **options)
    command.wait_for(lambda: wire.fired)
    (tmp_path / "wait").unlink()
    command.wait_for((tmp_path / "trained").exists)
    wire.cut()
    assert "brings it up to date" in command.wait(COULD_NOT_SAVE)

    wire.mend()
    Command(*words, cwd=tmp_path, **options).wait()
    assert objects(f"outage-{supervised}/checkpoints") == checkpoint(3) + checkpoint(6)


@pytest.mark.parametrize("supervised", [True, False])
def test_a_store_that_stalls_holds_up_neither_a_fresh_start_nor_a_stop(
    tmp_path: Path, wire: Wire, supervised: bool
) -> None:
    prefix = f"fresh-{supervised}"
    front = [_abi.command(), "run", "--"] if supervised else []
    words = [*front, sys.executable, script(tmp_path, TRAINER), 800]
    mirror = f"s3://bucket/{prefix}"
    put_run(prefix, "--stop-at-step 5", tmp_path)

    (tmp_path / "wait").touch()
    wire.stall(at_copy)
    command = Command(*words, cwd=tmp_path, RELIGHT_MIRROR=mirror, RELIGHT_FRESH=1, RELIGHT_GRACE=1)
    command.wait_for(lambda: wire.fired and (tmp_path / "waits").exists())
    command.process.terminate()
    if not supervised:  # A supervisor does not wait for the step.
        (tmp_path / "wait").unlink()
    assert "did not finish in time" in command.wait(STOPPED)

    if supervised:
        wire.mend()
        (tmp_path / "wait").unlink()
        Command(*words, cwd=tmp_path, RELIGHT_MIRROR=mirror, RELIGHT_KEEP_LAST=1).wait()
        aside = [name.partition("/checkpoints/")[2] for name in objects(f"{prefix}/set-aside")]
        assert list(filter(None, aside)) == checkpoint(5)
        assert objects(f"{prefix}/checkpoints") == checkpoint(6)


def test_a_start_fetches_manifests_together_and_outlasts_refused_reads(
    tmp_path: Path, wire: Wire
) -> None:
    mirror = "--mirror s3://bucket/reads --keep-every 1"
    put_run("reads", "--keep-every 1 --stop-at-step 3", tmp_path)
    path = spy_on_rclone(tmp_path, f'echo "$*" >>{tmp_path}/calls')
    train(tmp_path, f"{mirror} --stop-at-step 4", PATH=path).wait(STOPPED)
    calls = (tmp_path / "calls").read_text()
    assert " copy " in calls and checkpoint(2)[0] not in calls

    wire.refuse(at_read)
    assert "first step 4" in train(tmp_path, mirror).wait(COULD_NOT_SAVE)
    assert wire.fired and (tmp_path / "trained").read_text() == RESULT


def test_the_later_runs_of_a_program_with_no_supervisor_are_mirrored(tmp_path: Path) -> None:
    program = """
        for name in "ba":  # At the exit, "a" is mirrored first.
            with relight.Run(name) as run:
                for step in run.steps(2):
                    run.state.step = step
    """
    words = [sys.executable, script(tmp_path, program)]
    Command(*words, cwd=tmp_path, RELIGHT_MIRROR="s3://bucket/two").wait()
    assert objects("two/checkpoints") == objects("two/run-2/checkpoints") == checkpoint(2)


def test_a_copy_that_is_damaged_on_its_way_does_not_count(tmp_path: Path, wire: Wire) -> None:
    wire.damage(after(MB))
    command = train(tmp_path, "--mirror s3://bucket/damaged", 6 * MB, RCLONE_LOW_LEVEL_RETRIES=1)
    command.wait(COULD_NOT_SAVE)
    assert wire.fired and checkpoint(6)[0] not in objects("damaged/checkpoints")


def test_a_store_out_of_reach_is_not_taken_for_an_empty_one(tmp_path: Path, wire: Wire) -> None:
    wire.cut()
    direct = {"AWS_ENDPOINT_URL": "http://127.0.0.1:9000"}
    alias = {"RCLONE_CONFIG_ALIAS_TYPE": "alias", "RCLONE_CONFIG_ALIAS_REMOTE": "local-s3:bukcet"}
    for address, variables, cause in (
        ("s3://bucket/run", {"RCLONE_LOW_LEVEL_RETRIES": 1}, "cannot be reached"),
        ("s3://bucket/run", direct | {"AWS_SECRET_ACCESS_KEY": "made-up-wrong"}, "403"),
        ("s3://bukcet/run", direct, "does not exist"),
        ("local-s3:bukcet/run", {}, "local-s3:bukcet does not exist"),
        ("alias:run", alias, "does not exist"),
        ("unknown:run", {}, "config file"),
        ("gs://bucket/run", {"PATH": "/nowhere"}, "conda install"),
    ):
        output = train(tmp_path, f"--mirror {address}", **variables).wait(ENVIRONMENT)
        assert cause in output and "first step" not in output and "made-up" not in output
        start(_abi.command(), "verify", address, cwd=tmp_path, **variables).wait(ENVIRONMENT)

    # With a checkpoint of its own, the run goes on.
    train(tmp_path, "--stop-at-step 2").wait(STOPPED)
    refused = direct | {"AWS_ACCESS_KEY_ID": "made-up-wrong"}
    train(tmp_path, "--mirror s3://bucket/run", **refused).wait(COULD_NOT_SAVE)
    assert (tmp_path / "trained").read_text() == RESULT
    assert "403" in status(tmp_path / "run")["mirror"]["error"]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if b"made-up" in path.read_bytes()]


def test_a_scripts_files_come_back_and_are_set_aside(tmp_path: Path) -> None:
    (tmp_path / "count.sh").write_text("echo x >>epoch:last.pt; wc -l <epoch:last.pt")
    words = ["run", "--dir", "run", "--mirror", "local-s3:bucket/script", "--checkpoints", "*.pt"]
    for more, lines in (([], "1"), ([], "2"), (["--fresh"], "1")):
        done = cli(*words, *more, "--", "sh", "count.sh", cwd=tmp_path)
        assert done.returncode == 0 and done.stdout.strip() == lines
        shutil.rmtree(tmp_path / "run")
        (tmp_path / "epoch:last.pt").unlink()
    assert sum("/scripts/" in name for name in objects("script/set-aside")) == 4
    assert len(objects("script/scripts")) == 2


def test_a_fresh_script_is_mirrored_by_credentials_that_cannot_delete(tmp_path: Path) -> None:
    (tmp_path / "count.sh").write_text("echo $WORD >>last.pt; cat last.pt")
    words = ["run", "--dir", "run", "--mirror", "local-s3:bucket/kept", "--checkpoints", "*.pt"]
    path = spy_on_rclone(tmp_path, 'case "$*" in *delete*) touch refused; exit 1;; esac')
    for more, word, lines in (([], "a", "a"), (["--fresh"], "b", "b"), ([], "c", "b c")):
        done = cli(*words, *more, "--", "sh", "count.sh", cwd=tmp_path, PATH=path, WORD=word)
        assert done.returncode == 0 and done.stdout.split() == lines.split()
        shutil.rmtree(tmp_path / "run")
        (tmp_path / "last.pt").unlink()
    assert (tmp_path / "refused").exists()


def test_a_stop_at_a_step_waits_beyond_the_grace_period(tmp_path: Path) -> None:
    path = spy_on_rclone(tmp_path, 'case "$*" in *rank-0.safetensors*) sleep 4; exit 1;; esac')
    words = "--mirror s3://bucket/slow --stop-at-step 1 --grace 2"
    assert "in time" not in train(tmp_path, words, PATH=path).wait(COULD_NOT_SAVE)


def test_a_mount_is_pruned_and_not_called_up_to_date(tmp_path: Path) -> None:
    (tmp_path / "mount").mkdir()
    mount = ["rclone", "mount", "local-s3:bucket", "mount", "--cache-dir", "cache", "--daemon"]
    if start(*mount, cwd=tmp_path).returncode != 0:
        pytest.skip("no FUSE")
    try:
        mirror = "--mirror mount/mounted --keep-last 1"
        for stop in (1, 2, 3):
            assert "cannot" not in train(tmp_path, f"{mirror} --stop-at-step {stop}").wait(STOPPED)
        # The oldest stays as a spare, since it has had the most time to arrive.
        assert "cannot" not in train(tmp_path, mirror).wait()
        assert objects("mounted/checkpoints") == checkpoint(1) + checkpoint(3) + checkpoint(6)
        assert "up to date" not in cli("status", "run", cwd=tmp_path).wait()
        assert status(tmp_path / "run")["mirror"]["may_upload_late"]
    finally:
        start("umount", "-l", "mount", cwd=tmp_path)
