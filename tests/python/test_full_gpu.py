"""With no room for a snapshot in GPU memory, a PyTorch trainer needs no call of its own."""

import pytest
import torch
from commands import python, script, status

from relight._frameworks.torch.updates import UpdateHooks


def test_an_update_is_announced_after_the_backward_pass_wherever_that_is():
    weight, seen = torch.nn.Parameter(torch.ones(1)), []
    optimizer = torch.optim.SGD([weight], lr=1)
    hooks = UpdateHooks([optimizer], lambda: seen.append((weight.item(), weight.grad is not None)))

    def closure():
        weight.sum().backward()
        return "loss"

    closure()
    optimizer.step()
    optimizer.zero_grad()
    assert optimizer.step(closure) == "loss"
    optimizer.zero_grad()
    assert optimizer.step(closure=closure) == "loss"
    hooks.close()
    optimizer.step()
    assert seen == [(1, True), (0, True), (-1, True)]


# Its forward pass writes small buffers, and a large one in a way that PyTorch does not count.
TRAINER = """
    import os, sys
    relight.supervise()
    import torch
    torch.manual_seed(0)
    layers = [torch.nn.Linear(512, 512), torch.nn.BatchNorm1d(512), torch.nn.Linear(512, 512)]
    model = torch.nn.Sequential(*layers).cuda()
    model.register_buffer("queue", torch.zeros(512, 512, device="cuda"))
    optimizer = torch.optim.AdamW(model.parameters())
    data = torch.utils.data.TensorDataset(torch.randn(320, 512))
    loader = torch.utils.data.DataLoader(data, 8, shuffle=True, num_workers=1)
    faulty = sys.argv[1:] and os.environ["RELIGHT_ATTEMPT"] == "1"

    with relight.Run("run", model=model, optimizer=optimizer) as run:
        for epoch in run.epochs(2):
            for (batch,) in run.batches(loader):
                output = model(batch.cuda())
                model.queue.data.add_(output.detach().mean())
                if run.step == 17:
                    run.save()
                if faulty and run.step == 50:
                    if sys.argv[1] == "wild":
                        model[2].weight.data[3, 5].fill_(1)
                    view = torch.empty(0, device="cuda")
                    wild = torch._C._construct_storage_from_data_pointer(4096, view.device, 4096)
                    view.set_(wild, 0, (1024,), (1,)).add_(1)
                output.square().mean().backward()
                if run.step % 4 == 3:
                    optimizer.step()
                    optimizer.zero_grad()
                torch.cuda.synchronize()
        print(run.digest())
"""
NO_HOST = {"RELIGHT_HOST_SLOTS": 0}
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("fault", "variables", "tier", "steps"),
    [
        pytest.param("fault", {}, "host", range(40, 48), id="overlap"),
        pytest.param("fault", EXPANDABLE, "host", range(40, 48), id="expandable"),
        pytest.param("fault", NO_HOST, "device", [48], id="rescue"),
        pytest.param("wild", NO_HOST, "disk", [18], id="wild"),
        pytest.param("fault", NO_HOST | EXPANDABLE, "disk", [18], id="no-handles"),
    ],
)
def test_a_fault_in_the_forward_pass_keeps_the_bits(tmp_path, fault, variables, tier, steps):
    name = script(tmp_path, TRAINER)
    variables = variables | {"RELIGHT_DEVICE_SLOTS": 0, "RELIGHT_SNAPSHOT_EVERY": 1}
    undisturbed = python(name, cwd=tmp_path, RELIGHT_DIR="undisturbed").stdout
    faulted = python(name, fault, cwd=tmp_path, **variables)
    assert (faulted.returncode, faulted.stdout) == (0, undisturbed)
    (seen,) = status(tmp_path / "run")["faults"]
    assert (seen["kind"], seen["tier"]) == ("context_fault", tier)
    assert seen["resumed_step"] in steps
    assert "passed over" not in faulted.stderr
