"""A JAX script with checkpoints of its own, which knows nothing of Relight."""

import hashlib
import os

import arguments
import jax
import jax.numpy as jnp
import numpy as np


def loss(weights: jax.Array, batch: jax.Array) -> jax.Array:
    # No matrix product, whose algorithm XLA would pick by timing, anew in each process.
    return jnp.mean((jnp.tanh(batch * weights) - 0.5 * batch) ** 2)


@jax.jit
def train_step(weights: jax.Array, batch: jax.Array) -> jax.Array:
    return weights - 0.5 * jax.grad(loss)(weights, batch)


args = arguments.parse()
assert jax.default_backend() == "gpu", "JAX found no GPU"
os.makedirs("out", exist_ok=True)

saved = np.load(args.resume) if args.resume else {"step": 0, "weights": np.ones(32, np.float32)}
first, weights = int(saved["step"]), jax.device_put(saved["weights"])
print("first step", first, flush=True)

for step in range(first, 40):
    if step == args.fault_at and not args.resume:
        import illegal_access

        illegal_access.cause()
    width = 33 if step == args.bad_shape_at else 32
    batch = np.random.default_rng(step).standard_normal(width, np.float32)
    weights = train_step(weights, batch).block_until_ready()
    if step % 10 == 9:
        np.savez(f"out/step-{step + 1}.npz", step=step + 1, weights=np.asarray(weights))

print("state digest", hashlib.sha256(np.asarray(weights).tobytes()).hexdigest())
