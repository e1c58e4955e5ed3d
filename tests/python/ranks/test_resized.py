import itertools
import os
import types

import jobs
import pytest
import torch
from attempts import bits, to_the_end
from commands import start
from safetensors.torch import load_file
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor._utils import _compute_local_shape_and_global_offset
from torch.distributed.tensor.placement_types import _StridedShard

import relight
from relight import _abi
from relight._frameworks.torch import dtensors


def test_fsdp_goes_on_with_any_number_of_ranks(tmp_path):
    dir, last, samples = tmp_path / "run", None, []
    for turn, ranks in enumerate((4, 2, 3, 1, 4)):
        launcher = [*jobs.forking("torch._dynamo, torch.distributed.fsdp"), *jobs.alone(ranks)]
        script = jobs.RANK.with_name("resized.py")
        jobs.supervised(f"--stop-at-step={4 * turn + 4}", *launcher, script, dir).wait(75)
        seen = [torch.load(tmp_path / f"seen-{rank}.pt") for rank in range(ranks)]
        if last is not None:
            assert bits(seen[0]["first"]) == bits(last), f"on {ranks} ranks"
        last = seen[0]["last"]
        assert "4.weight/exp_avg_sq" in last

        assert len({each["common"] for each in seen}) == 1
        draws = [draw for each in seen for draw in each["own"] + each["noise"]]
        assert len(set(draws)) == len(draws), f"two of {ranks} ranks drew the same"
        samples += [sample for each in seen for sample in each["samples"]]
        order = torch.randperm(600, generator=torch.Generator().manual_seed(0)).tolist()
        assert sorted(samples) == sorted(order[: len(samples)])

        parts = list(dir.glob(f"checkpoints/step-{4 * turn + 4:09}/*.safetensors"))
        assert len(parts) == ranks
        assert not any(
            key.startswith("model/0.weight") for each in parts for key in load_file(each)
        )

    def read(dir):
        saved = relight.load(dir)
        return dict(saved["model"]), saved["optimizer"]["state"][4]["exp_avg"], saved["columns"]

    weights = {key.removesuffix("/value"): each for key, each in last.items() if "/value" in key}
    expected = weights, last["4.weight/exp_avg"], last["columns"]
    assert bits(to_the_end(read, dir)) == bits(expected)
    assert start(_abi.command(), "export", "run", "out", cwd=tmp_path).returncode == 0
    assert bits(load_file(tmp_path / "out")) == bits(weights)


@pytest.mark.gpu
def test_more_ranks_on_a_gpu_get_their_shards_and_generators_of_their_own(tmp_path):
    def wholes(seen, when):
        return bits([torch.cat(each) for each in zip(*(one[when] for one in seen), strict=True)])

    last = None
    for ranks in (1, 2, 3):
        jobs.supervised(
            f"--stop-at-step={2 * ranks}",
            *[
                *jobs.TORCHRUN,
                *jobs.alone(ranks),
                jobs.RANK.with_name("on_gpu.py"),
                tmp_path / "run",
            ],
            CUDA_VISIBLE_DEVICES=os.environ.get("CUDA_VISIBLE_DEVICES", "0"),
        ).wait(75)
        seen = [torch.load(tmp_path / f"seen-{rank}.pt") for rank in range(ranks)]
        assert last in (None, wholes(seen, "first")), f"on {ranks} ranks"
        last = wholes(seen, "last")
        assert len(seen[0]["last"]) == 6, "the moments are missing"
        draws = zip(*(each["draws"] for each in seen), strict=True)
        assert [len(set(each)) for each in draws] == [ranks, ranks, 1]


def test_a_piece_lies_where_pytorch_puts_it(monkeypatch):
    plain = itertools.product([Replicate(), Shard(0), Shard(1)], repeat=2)
    layouts = [*plain, (_StridedShard(0, split_factor=3), Shard(0))]
    for placements, rows, *at in itertools.product(layouts, (1, 7, 12), range(2), range(3)):
        mesh = types.SimpleNamespace(ndim=2, shape=(2, 3), get_coordinate=at.copy)
        monkeypatch.setattr(dtensors, "mesh_named", {"mesh": mesh}.get)
        layout = dtensors.Layout("mesh", tuple(map(repr, placements)))
        elements = dtensors.own_elements(layout, (rows, 4))
        shape, offset = _compute_local_shape_and_global_offset((rows, 4), (2, 3), at, placements)
        assert elements == [range(first, first + n) for first, n in zip(offset, shape)], layout
