"""Has XLA reuse the memory of each step's state at once, while the host runs far ahead.

Every element of the state equals the step, so a snapshot that read too early or too late shows.
"""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np

import relight

relight.supervise()
dir, mode, size = sys.argv[1], sys.argv[2], int(sys.argv[3])


def advance(arrays: list[jax.Array], delay: int) -> list[jax.Array]:
    square = arrays[0][: 128 * 128].reshape(128, 128)
    one = jax.lax.fori_loop(0, delay, lambda _, x: jnp.tanh(x @ x), square).min() * 0 + 1
    return [array + one for array in arrays]


@jax.jit
def extremes(arrays: list[jax.Array]) -> jax.Array:
    return jnp.array([[array.min(), array.max()] for array in arrays])


def check(step: int) -> None:
    found = np.array(extremes([*run.state.arrays, run.state.sent]))
    assert (found == step).all(), f"at step {step} the state ranges over {found.tolist()}"
    print("checked step", step)


step_once = jax.jit(advance, static_argnums=1, donate_argnums=0 if mode == "donate" else ())
first = [jnp.zeros(size) for _ in range(8)]
with relight.Run(dir, options={"snapshot-every": 1}) as run:
    run.state.arrays, run.state.sent = first, jnp.zeros(size // 64)
    run.on_restore(check)
    for done, step in enumerate(run.steps(300)):
        if done < 20 and jax.default_backend() == "gpu":
            time.sleep(0.1)  # Slots are prepared in the background.
        # Before a fault, the step is still running when its snapshot is asked for.
        run.state.arrays = step_once(run.state.arrays, 300 if step % 50 == 49 else 1)
        run.state.sent = jax.device_put(np.full(size // 64, step + 1, np.float32))
    check(300)
    if memory := jax.devices()[0].memory_stats():
        print("peak bytes", memory["peak_bytes_in_use"])
