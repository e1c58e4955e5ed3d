"""A PyTorch or JAX script with checkpoints of its own, which knows nothing of Relight."""

import argparse
import hashlib
import os

import numpy as np

parser = argparse.ArgumentParser()
parser.add_argument("framework", choices=["torch", "jax"])
parser.add_argument("--resume", help="a checkpoint to start from")
parser.add_argument("--fault-at", type=int, help="an illegal access here, unless resumed")
parser.add_argument("--bad-shape-at", type=int, help="a batch of the wrong width here")
args = parser.parse_args()

if args.framework == "torch":
    os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
    import torch

    def train_step(weights, batch):
        weights, batch = torch.tensor(weights).cuda().requires_grad_(), torch.tensor(batch).cuda()
        (torch.tanh(batch[None] @ weights[:, None]) - batch[0]).square().mean().backward()
        return (weights - 0.05 * weights.grad).detach().cpu().numpy()
else:
    import jax

    assert jax.default_backend() == "gpu", "JAX found no GPU"

    @jax.jit
    def train_step(weights, batch):
        # No matrix product, whose algorithm XLA would pick by timing, anew in each process.
        slope = jax.grad(lambda w: ((jax.numpy.tanh(batch * w) - 0.5 * batch) ** 2).mean())
        return weights - 0.5 * slope(weights)


saved = np.load(args.resume) if args.resume else {"step": 0, "weights": np.full(32, 0.1, "f")}
first, weights = int(saved["step"]), saved["weights"]
print("first step", first, flush=True)
os.makedirs("out", exist_ok=True)

for step in range(first, 40):
    if step == args.fault_at and not args.resume:
        import illegal_access

        illegal_access.cause()
    width = 33 if step == args.bad_shape_at else 32
    batch = np.random.default_rng(step).standard_normal(width, np.float32)
    weights = np.asarray(train_step(weights, batch))
    if step % 10 == 9:
        np.savez(f"out/step-{step + 1}.npz", step=step + 1, weights=weights)

print("state digest", hashlib.sha256(weights.tobytes()).hexdigest())
