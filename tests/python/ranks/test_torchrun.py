import os
import re
import signal
import sys

import jobs
import pytest
import torch
from attempts import bits, to_the_end
from commands import EXAMPLES, Command, start
from drills import UNUSED
from jobs import digests, faults, one_machine
from safetensors.torch import load_file

import relight
from relight import _abi

IN_EACH_RANK = "--inject=segv@3:0,kill@5:1,illegal_address@7:2,illegal_instruction@9:3"
# After those: two at once, and one as soon as a part of step 20 is being written.
OWN_FAULTS = "together=13:1+2 saving=20:3"


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    expected = digests(one_machine(tmp_path_factory.mktemp("undisturbed") / "run").wait())
    assert len(set(expected.values())) == 4
    return expected


def assert_each_fault_resumed_from_memory(dir):
    found = faults(dir)
    assert found[:4] == [(2 * rank + 3, rank, "host", 2 * rank + 2) for rank in range(4)]
    assert found[4] in [(13, 1, "host", 12), (13, 2, "host", 12)]
    # A peer may be ended before it has its own snapshot of that step.
    assert found[5] in [(20, 3, "host", 20), (20, 3, "host", 18)]
    assert all(dir.with_name(f"run.together.{rank}").exists() for rank in (1, 2))


@pytest.mark.xdist_group("undisturbed")
def test_four_ranks_end_with_the_same_bits_after_every_kind_of_trouble(tmp_path, undisturbed):
    dir = tmp_path / "run"
    one_machine(dir, f"{IN_EACH_RANK} --keep-every=20 --stop-at-step=30", OWN_FAULTS).wait(75)
    assert_each_fault_resumed_from_memory(dir)
    sizes = [path.stat().st_size for path in sorted(dir.glob("checkpoints/*30/*.safetensors"))]
    assert sizes[0] > 3_000_000 > 100 * max(sizes[1:]), "the replicated state is not written once"

    jobs.damage(dir, 30, rank=0)
    output = one_machine(dir).wait()
    assert "resumed at step 20 from the checkpoint" in output
    assert digests(output) == undisturbed


@pytest.mark.xdist_group("undisturbed")
def test_two_machines_do_too_and_outlive_the_loss_of_one(tmp_path, undisturbed):
    dir, port = tmp_path / "run", jobs.free_port()

    def machine(number, options=""):
        return jobs.supervised(
            f"--dir={dir} --snapshot-every=2 --keep-every=20 {IN_EACH_RANK} {options}",
            *[*jobs.forking(), "--nnodes=2", f"--node-rank={number}", "--nproc-per-node=2"],
            *["--master-addr=127.0.0.1", f"--master-port={port}"],
            *[jobs.RANK, dir, *OWN_FAULTS.split(), "stall=25:0"],
        )

    first = machine(0, "--stop-at-step=30")
    first.wait_for((dir / "journal.jsonl").exists)
    second = machine(1, "--stop-at-step=30")
    first.wait_for(dir.with_name("run.stall.0").exists)
    first.wait_for((dir / "checkpoints/step-000000020").exists)
    assert_each_fault_resumed_from_memory(dir)

    # The stalled rank is the first machine's, so only its peer can notice.
    os.killpg(second.process.pid, signal.SIGKILL)
    second.wait(-signal.SIGKILL)
    second = machine(1, "--stop-at-step=30")
    first.wait(75)
    assert "resumed at step 20 from the checkpoint" in second.wait(75)

    jobs.damage(dir, 30, rank=0)
    first, second = machine(0), machine(1)
    output = first.wait() + second.wait()
    assert output.count("resumed at step 20 from the checkpoint") == 2
    assert digests(output) == undisturbed


def test_a_bug_in_one_rank_is_not_restarted_and_fewer_ranks_load_what_it_left(tmp_path):
    dir = tmp_path / "run"
    output = one_machine(dir, arguments="bug=11:1", ranks=3).wait(1)
    assert re.search("user_error on rank 1 at step 11: .*KeyError: 'no such column'", output)
    output = one_machine(dir, ranks=2).wait()
    assert "resumed at step 10 from the checkpoint" in output
    assert len(digests(output)) == 2


@pytest.mark.parametrize("kind", ["fsdp", "zero"])
def test_shards_resume_exactly_and_with_no_place_only_into_as_many_ranks(tmp_path, kind):
    def job(name, options="", ranks=2):
        return one_machine(tmp_path / name, options, f"kind={kind} {whole}", ranks, module=module)

    module = f"torch._dynamo, torch.distributed.{'fsdp' if kind == 'fsdp' else 'optim'}"
    whole = f"whole={tmp_path}/whole.pt" if kind == "fsdp" else ""
    expected = digests(job("undisturbed").wait())
    assert len(expected) == 2
    assert digests(job("run", "--inject=kill@11").wait()) == expected
    assert faults(tmp_path / "run") == [(11, 1, "host", 10)]
    if kind == "zero":
        refusal = job("run", ranks=3).wait(65)
        assert "2 ranks" in refusal
        assert "has 3" in refusal

    def read(dir):
        loaded = relight.load(dir)
        if kind == "zero":
            moments = [state["exp_avg"] for state in loaded["optimizer"]["state"].values()]
            assert {type(each) for each in moments} == {relight.Shards}
        return dict(loaded["model"])

    weights = bits(to_the_end(read, tmp_path / "run"))
    assert start(_abi.command(), "export", "run", "out", cwd=tmp_path).returncode == 0
    assert bits(load_file(tmp_path / "out")) == weights
    if kind == "fsdp":
        assert weights == bits(torch.load(tmp_path / "whole.pt"))


def test_spawned_ranks_recover_as_one(tmp_path):
    drill = {"RELIGHT_INJECT": "segv@11:0", "RELIGHT_SNAPSHOT_EVERY": "2", **jobs.LOOPBACK}
    output = Command(sys.executable, jobs.RANK, tmp_path / "run", "spawn=2", **drill).wait()
    assert faults(tmp_path / "run") == [(11, 0, "host", 10)]
    assert digests(output) == digests(one_machine(tmp_path / "other", ranks=2).wait())


def test_the_example_learns_through_a_fault(tmp_path):
    def example(launcher, name, options=""):
        command = [*launcher, *jobs.alone(3)]
        return jobs.supervised(options, *command, EXAMPLES / "ddp/train.py", tmp_path / name)

    expected = digests(example(jobs.forking(), "undisturbed").wait())
    output = example(jobs.TORCHRUN, "run", "--snapshot-every=5 --inject=kill@32:1").wait()
    assert faults(tmp_path / "run") == [(32, 1, "host", 30)]
    assert not re.search("relight: .* imports", output), "the ranks were not forked with all theirs"
    assert len(expected) == 3
    assert digests(output) == expected
    assert float(output.partition("accuracy ")[2].split()[0]) > 0.9


@pytest.mark.parametrize(
    ("example", "module"),
    [("lightning", "lightning, torch._dynamo"), ("huggingface", "transformers.trainer")],
)
def test_a_frameworks_callback_serves_ddp(tmp_path, example, module):
    def job(name, options=""):
        script = [jobs.RANK.with_name("callback.py"), example, tmp_path / name]
        command = [*jobs.forking(module), *jobs.alone(3), *script]
        return jobs.supervised(options, *command, TEST_WITHOUT=UNUSED[example]).wait()

    expected = digests(job("undisturbed"))
    assert len(expected) == 3
    assert digests(job("run", "--snapshot-every=2 --inject=kill@11:1")) == expected
    [(step, rank, tier, resumed_step)] = faults(tmp_path / "run")
    assert (step, rank, tier) == (11, 1, "host")
    assert resumed_step > 0


@pytest.mark.gpu
def test_the_example_survives_an_illegal_access_under_nccl(tmp_path):
    def example(name, options=""):
        # Two ranks may share a GPU only if NCCL takes them for two hosts.
        apart = ["--no-python", "sh", "-c", 'NCCL_HOSTID=rank$RANK exec "$0" "$@"', sys.executable]
        return jobs.supervised(
            options,
            *[*jobs.TORCHRUN, *jobs.alone(2)],
            *[*apart, EXAMPLES / "ddp/train.py", tmp_path / name],
            CUDA_VISIBLE_DEVICES=os.environ.get("CUDA_VISIBLE_DEVICES", "0"),
            NCCL_SOCKET_IFNAME="lo",
            NCCL_IB_DISABLE="1",
        )

    undisturbed = example("undisturbed")
    output = example("run", "--snapshot-every=5 --inject=illegal_address@43:1").wait()
    [(step, rank, tier, resumed_step)] = faults(tmp_path / "run")
    assert (step, rank, tier) == (43, 1, "device")
    assert resumed_step > 0
    assert len(digests(output)) == 2
    assert digests(output) == digests(undisturbed.wait())
