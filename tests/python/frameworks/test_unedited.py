"""Scripts that know nothing of Relight, under `relight run`."""

import collections
import os
import re
import runpy
import sys
from pathlib import Path

import drills
import pytest
import torch
from attempts import to_the_end
from commands import protected

from relight._unedited import naming
from relight._unedited.plan import _has_diverged

LIGHTNING = Path(__file__).with_name("unedited_lightning.py")
FOLDS = Path(__file__).with_name("unedited_folds.py")
OBSTACLES = Path(__file__).with_name("unedited_obstacles.py")
ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "TEST_WITHOUT": drills.UNUSED["lightning"]}


def files_in(dir: Path) -> dict[str, object]:
    def content(path: Path) -> object:
        return list(torch.load(path)["callbacks"]) if path.suffix == ".ckpt" else path.read_text()

    return {str(p.relative_to(dir)): content(p) for p in dir.rglob("*") if p.is_file()}


def test_a_script_with_state_of_its_own_ends_as_without_relight(tmp_path, monkeypatch):
    def plain(dir):
        dir.mkdir()
        os.chdir(dir)
        sys.argv[1:] = ["calm"]
        return runpy.run_path(str(LIGHTNING))["model"].weight.item()

    weight = to_the_end(plain, tmp_path / "plain")
    monkeypatch.delenv("_RELIGHT_SEED")
    variables = ON_THE_CPU | {"XDG_CACHE_HOME": tmp_path}
    output = protected(LIGHTNING, cwd=tmp_path, options="--snapshot-every=1", **variables).wait()

    assert len(list(tmp_path.glob("*.crashed"))) == 3
    assert f"weight {weight} calls 48" in output
    assert files_in(tmp_path / "logs") == files_in(tmp_path / "plain/logs")
    notes = collections.Counter((tmp_path / "notes").read_text().splitlines())
    assert [count for line, count in notes.items() if line.startswith("split")] == [4]
    assert [count for line, count in notes.items() if re.match(r"step \w", line)] == [1] * 48
    assert not list(tmp_path.glob(".relight/**/checkpoints/*"))


def test_folds_that_share_a_folder_leave_the_files_of_a_plain_run(tmp_path):
    def plain(dir):
        dir.mkdir()
        os.chdir(dir)
        sys.argv[1:] = ["calm"]
        runpy.run_path(str(FOLDS))

    def content(path):
        if path.suffix in (".bin", ".pt", ".pth"):  # Pickles of equal values may differ.
            return None
        return re.sub(rb".*(runtime|per_second).*", b"", path.read_bytes())

    def files(dir):
        return {str(p.relative_to(dir)): p.is_file() and content(p) for p in dir.rglob("*")}

    to_the_end(plain, tmp_path / "plain")
    variables = {"CUDA_VISIBLE_DEVICES": "", "TEST_WITHOUT": drills.UNUSED["huggingface"]}
    protected(FOLDS, cwd=tmp_path, options="--snapshot-every=1", **variables).wait()
    assert len(list(tmp_path.glob("*.crashed"))) == 2
    expected = files(tmp_path / "plain/out")
    assert b"problem_type" in expected["config.json"] and "checkpoint-12/optimizer.pt" in expected
    assert files(tmp_path / "out") == expected


def test_an_obstacle_costs_one_line_and_the_restarts(tmp_path):
    command = protected(OBSTACLES, cwd=tmp_path, options="--snapshot-every=1", **ON_THE_CPU)
    command.wait(128 + 6)
    parts = re.split(r"^case (\w+)\n", command.stderr, flags=re.MULTILINE)[1:]
    said = {
        name: re.findall(
            r"^relight: this training is (.*)|^(exit \d+|weight .*)", text, re.MULTILINE
        )
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }
    assert len(said) == len(parts) // 2, "it was restarted"
    said = {name: "\n".join(map("".join, lines)) for name, lines in said.items()}
    for name, line in {
        "validation": "",
        "old": "not protected: .* pytorch_lightning 2.2 or later.*\n",
        "thread": "not protected: .* thread .*\n",
        "finder": "not protected: a Finder among .*\n",
        "drawing": "no longer protected: the data keeps drawing .*\n",
        "unwritable": "not protected: .*.relight.*\n",
    }.items():
        assert re.fullmatch(f"{line}weight (0.0|-8.0)\nexit 0", said[name]), name
    assert said["insisting"] == "exit 78"
    assert re.fullmatch("no longer protected: cannot store .*Opaque.*\nweight -8.0", said["late"])


@pytest.mark.parametrize(("fault", "code", "diverged"), [("nan@2", 0, False), ("nan@2!", 70, True)])
def test_only_a_nan_that_comes_back_is_the_scripts_own(fault, code, diverged, tmp_path):
    script = (
        "import numpy, relight\nwith relight.Run('run', w=numpy.ones(2)) as run: [*run.steps(4)]"
    )
    options = f"--inject={fault} --snapshot-every=1 --max-restarts=2"
    assert "non_finite" in protected("-c", script, cwd=tmp_path, options=options).wait(code)
    assert _has_diverged(tmp_path / "run") == diverged


@pytest.mark.quick
def test_a_training_is_known_by_its_settings_and_its_fold():
    model = torch.nn.Linear(1, 1)

    def digests(folds, **settings):
        return [naming.of_training(model, settings) for _fold in folds]

    first, second = digests([1, 2], rate=0.1, output="12:00", num_workers=2)
    assert digests([2], rate=0.1, output="12:01", num_workers=8) == [second] != [first]
    assert digests([2], rate=0.2) != [second]


def test_a_pretrained_model_counts_by_its_published_name_and_not_by_its_folder(tmp_path):
    def name_with(source):
        model = torch.nn.Sequential(torch.nn.Linear(1, 1))
        model[0].name_or_path = source
        return naming.of_training(model, {})

    assert name_with("org/base") != name_with("org/instruct")
    assert name_with(str(tmp_path / "a")) == name_with(str(tmp_path / "b"))
