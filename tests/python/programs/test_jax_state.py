"""JAX's state through a resume, on whatever device JAX finds."""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from cases import Run, both_ways, interrupt, steps
from commands import MISMATCH, MISUSE, refused
from flax import core, nnx

import relight

jax.config.update("jax_num_cpu_devices", 2)
grow = jax.jit(lambda tree: jax.tree.map(lambda x: x * 2 + 1, tree))
grow_in_place = jax.jit(grow, donate_argnums=0)


def described(tree: Any) -> Any:
    def describe(x: Any) -> Any:
        is_key = jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
        data = np.asarray(jax.random.key_data(x) if is_key else x)
        return jax.typeof(x), x.committed, x.sharding, data.tobytes()

    return jax.tree.structure(tree), [describe(leaf) for leaf in jax.tree.leaves(tree)]


@functools.partial(jax.tree_util.register_dataclass, data_fields=["w", "f"], meta_fields=["name"])
@dataclasses.dataclass
class Layer:
    w: Any
    f: Any = None
    name: Any = print


def test_arrays_keep_their_bits_types_and_places(tmp_path: Path) -> None:
    def make() -> Any:
        dtypes = (jnp.bfloat16, jnp.float8_e4m3fn, jnp.float8_e4m3fnuz, jnp.complex64, bool)
        return {
            "dtypes": [jnp.asarray(np.arange(3).astype(dtype)) for dtype in dtypes],
            "weak": (jnp.asarray(2.5), jnp.asarray(7), jnp.full((2,), 1.5)),
            "empty": jnp.zeros((0, 3)),
            "committed": jax.device_put(np.ones(2, np.float32), jax.devices()[0]),
            "on the host": jax.device_put(np.ones(2, np.float32), jax.devices("cpu")[0]),
            "keys": [jax.random.key(1), jax.random.key(2, impl="rbg"), jax.random.PRNGKey(3)],
        }

    def trainer(dir: Path, stop: int | None) -> Any:
        with Run(dir) as run:
            for step in steps(run, 3, stop):
                if step == 0:  # So a resumed run has nothing to go by but the checkpoint.
                    run.state.tree = make()
            return described(run.state.tree), run.digest()

    expected, resumed = both_ways(trainer, tmp_path)
    assert resumed == expected and resumed[0] == described(make())
    loaded = relight.load(tmp_path / "resumed")["state"]["tree"]
    assert type(loaded["weak"][2]) is np.ndarray and loaded["weak"][2].tolist() == [1.5, 1.5]
    assert loaded["keys"][0].tolist() == [0, 1] and loaded["dtypes"][3].dtype == np.complex64


def test_pytrees_keep_their_static_fields_and_functions(tmp_path: Path) -> None:
    def trainer(dir: Path, stop: int | None) -> Any:
        with Run(dir) as run:
            run.state.layer = Layer(core.freeze({"a": {"b": jnp.ones(2)}}), jax.nn.relu)
            for _ in steps(run, 4, stop):
                run.state.layer = dataclasses.replace(run.state.layer, w=grow(run.state.layer.w))
            return run.state.layer

    expected, resumed = both_ways(trainer, tmp_path)
    assert (resumed.f, resumed.name) == (jax.nn.relu, print)
    assert described(resumed.w) == described(expected.w)

    with (
        refused(MISMATCH, "'c' is absent in the saved FrozenDict"),
        Run(tmp_path / "resumed") as run,
    ):
        run.state.layer = Layer(core.freeze({"a": {"b": jnp.ones(2)}, "c": 1}), jax.nn.relu)
        run.restore(9)


def test_a_restore_leaves_the_first_arrays_to_a_trainer_that_does_not_donate(
    tmp_path: Path,
) -> None:
    def trainer(dir: Path, stop: int | None) -> Any:
        host = np.ones(64, np.float32)
        reference = jax.device_put(host)
        with Run(dir) as run:
            run.state.w = run.state.average = reference  # One array, which parts into two.
            for _ in steps(run, 4, stop):
                run.state.w = grow(run.state.w) - reference
                run.state.average = run.state.average + run.state.w
            return described([run.state.w, run.state.average, reference]), host.sum(), run.digest()

    expected, resumed = both_ways(trainer, tmp_path)
    assert resumed == expected


def test_a_resumed_run_holds_no_more_arrays_than_a_fresh_one(tmp_path: Path) -> None:
    shape, most = (33, 7), []

    def count(_: int = 0) -> None:
        most.append(len({a.unsafe_buffer_pointer() for a in jax.live_arrays() if a.shape == shape}))

    def trainer(dir: Path, stop: int | None) -> Any:
        weights = [jnp.ones(shape) for _ in range(3)]  # The name outlives their donation.
        with Run(dir) as run:
            run.state.weights = weights
            run.on_restore(count)
            for _ in steps(run, 6, stop):
                run.state.weights = grow_in_place(run.state.weights)
                count()
            result = np.sum([np.array(w.copy()) for w in run.state.weights]), run.digest()
            del run.state.weights
            return result

    expected = trainer(tmp_path / "undisturbed", None)
    for stop in (2, 4):  # The second resume knows of the donation only through the first.
        interrupt(trainer, tmp_path / "resumed", stop)
        for array in jax.live_arrays():
            if array.shape == shape:
                array.delete()
    assert trainer(tmp_path / "resumed", None) == expected
    assert set(most) == {3} and len(most) == 6 + 6 + 2, most


def test_nnx_objects_resume_in_place_and_in_mid_epoch(tmp_path: Path) -> None:
    @nnx.jit
    def train_step(model: Any, optimizer: Any) -> None:
        optimizer.update(model, nnx.grad(lambda m: (m(jnp.ones((4, 2))) ** 2).sum())(model))

    adam = optax.adam(0.1)

    def trainer(dir: Path, stop: int | None, width: int = 3) -> Any:
        rngs = nnx.Rngs(0)
        model = nnx.Sequential(nnx.Linear(2, width, rngs=rngs), nnx.Dropout(0.5, rngs=rngs))
        optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)
        with Run(dir, model=model, optimizer=optimizer) as run:
            for _ in run.epochs(2):
                for _ in run.batches(2):
                    run.interrupt_at(stop)
                    train_step(model, optimizer)
            return described(nnx.to_pure_dict(nnx.state((model, optimizer)))), run.digest()

    expected, resumed = both_ways(trainer, tmp_path, stop=3)
    assert resumed == expected
    with refused(
        MISMATCH, re.escape("is of shape (3,) in the saved Sequential, but of shape (2,)")
    ):
        trainer(tmp_path / "resumed", None, width=2)


def test_frozen_arrays_stay_where_they_are(tmp_path: Path) -> None:
    def trainer(dir: Path, stop: int | None) -> Any:
        base = jnp.arange(5.0)
        with Run(dir) as run:
            run.state.base, run.state.w = base, jnp.ones(5)
            run.freeze([base])
            for _ in steps(run, 4, stop):
                run.state.w = run.state.w + run.state.base
            assert run.state.base is base
            return described(run.state.w), run.digest()

    expected, resumed = both_ways(trainer, tmp_path)
    assert resumed == expected


def test_what_would_go_stale_or_be_garbled_is_refused(tmp_path: Path) -> None:
    for value in (jnp.ones(2), {"w": jnp.ones(2)}, jax.random.key(0), Layer(1)):
        with refused(MISUSE, "run.state.params"):
            Run(tmp_path / "keyword", params=value)

    with refused(MISUSE, "'state/w': it was donated"), Run(tmp_path / "donated") as run:
        run.state.w = jnp.ones(2)
        for _ in run.steps(3):
            grow_in_place(run.state.w)

    with refused(MISUSE, "XLA packs its int4"), Run(tmp_path / "packed") as run:
        run.state.w = jax.device_put(np.zeros(4, jnp.int4))
        run.restore(1)

    mesh = jax.sharding.Mesh(jax.devices("cpu"), "all")
    spread = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("all"))
    with refused(MISUSE, "several devices"), Run(tmp_path / "spread") as run:
        run.state.w = jax.device_put(np.zeros(4), spread)
        run.restore(1)


def test_an_audit_goes_back_over_donated_arrays(tmp_path: Path) -> None:
    runs = []
    with relight.Run(tmp_path / "run", options={"audit": 100}) as run:
        run.state.tree = {"w": jnp.zeros(3)}
        for step in run.steps(4):
            runs.append(step)
            run.state.tree = grow_in_place(run.state.tree)
            if step == 2 and runs.count(2) == 1:
                run.state.tree = grow(run.state.tree)
        assert run.state.tree["w"].tolist() == [15] * 3
    assert runs == [0, 0, 1, 1, 2, 2, 2, 3, 3]
