"""Trains a Flax classifier with Optax, and survives faults.

python train.py
RELIGHT_INJECT=illegal_address@150 python train.py --dir runs/drill   # The same digest.
"""

import argparse
import functools
import os

import flax.linen as nn
import jax
import optax
from flax.training.train_state import TrainState

import relight

FEATURES, CLASSES, BATCH = 64, 10, 256


class Classifier(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array, training: bool) -> jax.Array:
        x = nn.gelu(nn.Dense(256)(x))
        x = nn.Dropout(0.1, deterministic=not training)(x)
        return nn.Dense(CLASSES)(x)


def make_batch(key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Random points, labelled by the largest of their first coordinates."""
    x = jax.random.normal(key, (BATCH, FEATURES))
    return x, x[:, :CLASSES].argmax(axis=1)


@jax.jit
def make_state(key: jax.Array) -> TrainState:
    model = Classifier()
    params = model.init(key, jax.numpy.zeros((1, FEATURES)), training=False)
    return TrainState.create(apply_fn=model.apply, params=params, tx=optax.adamw(3e-3))


@functools.partial(jax.jit, donate_argnums=(0, 1))
def train_step(state: TrainState, key: jax.Array) -> tuple[TrainState, jax.Array, jax.Array]:
    key, data_key, dropout_key = jax.random.split(key, 3)
    x, labels = make_batch(data_key)

    def loss_of(params: optax.Params) -> jax.Array:
        logits = state.apply_fn(params, x, training=True, rngs={"dropout": dropout_key})
        return optax.softmax_cross_entropy(logits, jax.nn.one_hot(labels, CLASSES)).mean()

    loss, gradients = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=gradients), key, loss


@jax.jit
def accuracy_of(state: TrainState, key: jax.Array) -> jax.Array:
    x, labels = make_batch(key)
    return (state.apply_fn(state.params, x, training=False).argmax(axis=1) == labels).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a Flax classifier.")
    parser.add_argument("--dir", default="runs/jax")
    parser.add_argument("--steps", type=int, default=300)
    flags = parser.parse_args()

    relight.supervise(seed=0)  # One seed for all runs, so that their digests can be compared.
    # Only for the same bits: a new process's autotuner may pick other kernels.
    os.environ.setdefault("XLA_FLAGS", "--xla_gpu_deterministic_ops --xla_gpu_autotune_level=0")

    state, key = make_state(jax.random.key(0)), jax.random.key(1)
    with relight.Run(flags.dir) as run:
        run.state.train, run.state.key = state, key
        for step in run.steps(flags.steps):
            run.state.train, run.state.key, loss = train_step(run.state.train, run.state.key)
            if step % 100 == 0:
                print(f"step {step}: loss {loss:.4f}")

        print(f"test accuracy {accuracy_of(run.state.train, jax.random.key(2)):.3f}")
        print("state digest", run.digest())


if __name__ == "__main__":
    main()
