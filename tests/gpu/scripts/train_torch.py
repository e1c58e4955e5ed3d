"""A PyTorch script with checkpoints of its own, which knows nothing of Relight."""

import hashlib
import os

import arguments
import torch

args = arguments.parse()
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
os.makedirs("out", exist_ok=True)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)).cuda()

first = 0
if args.resume:
    saved = torch.load(args.resume)
    model.load_state_dict(saved["model"])
    first = saved["step"]
print("first step", first, flush=True)

for step in range(first, 40):
    if step == args.fault_at and not args.resume:
        import illegal_access

        illegal_access.cause()
    torch.manual_seed(step)
    batch = torch.randn(16, 33 if step == args.bad_shape_at else 32).cuda()
    model.zero_grad()
    (model(batch) - batch[:, :1]).square().mean().backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.05 * parameter.grad
    if step % 10 == 9:
        torch.save({"model": model.state_dict(), "step": step + 1}, f"out/step-{step + 1}.pt")

weights = b"".join(p.detach().cpu().numpy().tobytes() for p in model.parameters())
print("state digest", hashlib.sha256(weights).hexdigest())
