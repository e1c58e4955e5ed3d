"""JAX's arrays and typed keys.

An array is immutable, and the trainer may hold it under other names. So a restore makes a new one,
and has the library fill it before anything else sees it.
"""

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ..._abi import mismatch
from ..._state.protocol import Destination, Form, Kind, Memory, Node, Unstorable
from ..numpy import form_of, layout_of
from .streams import compute_stream, order_before

_BELOW_A_BYTE = re.compile(r"(u?int|float)[1-7](?!\d)")
_DEFAULT_MEMORIES = (None, "device", "unpinned_host")


def _device_of(array: Any) -> Any:
    """None for an array that `_refuse_odd` refuses."""
    if isinstance(array, jax.core.Tracer) or array.is_deleted():
        return None
    devices = array.sharding.device_set
    return next(iter(devices)) if len(devices) == 1 else None


def _refuse_odd(array: Any) -> None:
    if isinstance(array, jax.core.Tracer):
        raise Unstorable("it is a tracer. Assign to run.state outside of jit.")
    if array.is_deleted():
        raise Unstorable("it was donated or deleted. Assign the step's result to it.")
    if (device := _device_of(array)) is None:
        raise Unstorable("it is spread over several devices, and a run has one")
    if device.platform not in ("cpu", "gpu"):
        raise Unstorable(f"it is on a {device.platform}, and neither a CPU nor a GPU")
    if array.dtype.kind == "V" and _BELOW_A_BYTE.match(array.dtype.name):
        raise Unstorable(f"XLA packs its {array.dtype} elements. Keep them in 8 bits.")
    form = array.format  # JAX 0.6, the last for Python 3.10, has the second name.
    layout = form.layout if hasattr(form, "layout") else form.device_local_layout
    order = getattr(layout, "major_to_minor", None)
    if order is not None and list(order) != sorted(order):
        raise Unstorable("it has a layout of its own. Keep tracked arrays row-major.")


def _form(array: Any) -> Form:
    code, shape, odd_dtype, _ = form_of(array)
    # A jitted step is compiled for each of these, and the weak type changes its arithmetic too.
    details = {
        "device": _device_of(array).platform,
        "dtype": odd_dtype,
        "weak": array.weak_type,
        "committed": array.committed,
        "memory": None if (kind := array.sharding.memory_kind) in _DEFAULT_MEMORIES else kind,
    }
    return Form(code, shape, {name: value for name, value in details.items() if value})


def _layout(form: Form) -> tuple[tuple[int, ...], Any]:
    return layout_of(form._replace(details=form.details.get("dtype")))


def _place(form: Form, old: Any) -> tuple[Any, Any]:
    """The device for a saved array, and its sharding if it is committed."""
    platform, memory = form.details["device"], form.details.get("memory")
    device = jax.local_devices()[0]  # Where this machine lacks the platform.
    if old is not None and (before := next(iter(old.sharding.device_set))).platform == platform:
        device = before
        if old.committed and old.ndim == len(_layout(form)[0]) and memory is None:
            return device, old.sharding if form.details.get("committed") else None
    elif device.platform != platform:
        with contextlib.suppress(RuntimeError):
            device = jax.local_devices(backend=platform)[0]
    sharding = jax.sharding.SingleDeviceSharding(device, memory_kind=memory)
    return device, sharding if form.details.get("committed") else None


def _allocate(form: Form, old: Any) -> Any:
    shape, dtype = _layout(form)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise mismatch(f"the saved state holds {dtype} arrays. Set jax_enable_x64.")
    device, sharding = _place(form, old)
    zero = np.zeros((), dtype)
    # Naming the device where it is the default would compile again what the trainer has compiled.
    is_default = jax.config.jax_default_device is None and device == jax.local_devices()[0]
    with contextlib.nullcontext() if is_default else jax.default_device(device):
        array = jax.lax.full(shape, zero.item()) if form.details.get("weak") else None
        if array is None or array.dtype != dtype:
            array = jax.lax.full(shape, zero, dtype)
        if not shape:  # No program has made this one, so its memory may be another's.
            array = array.copy()
    return array if sharding is None else jax.device_put(array, sharding)


class _Array(Kind):
    tag = "jax:array"
    mutable = False
    donatable = True

    def expose(self, array: Any) -> Memory:
        _refuse_odd(array)
        return Memory(array.unsafe_buffer_pointer(), _form(array))

    def receive(self, form: Form, old: Any, *, reuse: bool, fixed: bool) -> Destination:
        if fixed:
            return Destination(old.unsafe_buffer_pointer(), _form(old), lambda: old)
        new = _allocate(form, old).block_until_ready()
        return Destination(new.unsafe_buffer_pointer(), form, lambda: new)

    def on_host(self, form: Form, data: bytearray) -> Any:
        shape, dtype = _layout(form)
        return np.frombuffer(data, dtype).reshape(shape)

    def signature(self, arrays: Sequence[Any]) -> object:
        try:
            return [(a.unsafe_buffer_pointer(), a.aval, a.committed) for a in arrays]
        except (RuntimeError, TypeError, ValueError):
            return None  # `expose` will say what is odd about one.

    def streams(self, arrays: Sequence[Any]) -> Sequence[int]:
        streams = set()
        for array in arrays:
            if (device := _device_of(array)) is None:
                continue
            if device.platform == "gpu":
                streams.add(stream := compute_stream(device))
                order_before(array, stream)
            else:
                array.block_until_ready()  # The library reads host memory at once.
        return tuple(streams)

    def was_donated(self, array: Any) -> bool:
        return bool(array.is_deleted())

    def discard(self, array: Any) -> None:
        if not array.is_deleted():
            array.delete()


class _Key(Node):
    tag = "jax:key"
    mutable = False
    standalone = True

    def split(self, value: Any) -> Any:
        if value.is_deleted():
            raise Unstorable("it was donated or deleted. Assign the step's result to it.")
        return {"impl": str(jax.random.key_impl(value)), "data": jax.random.key_data(value)}

    def join(self, tree: Any, shell: Any) -> Any:
        return jax.random.wrap_key_data(tree["data"], impl=tree["impl"])

    def loaded(self, tree: Any) -> Any:
        return tree["data"]  # A typed key would start JAX's GPU back end.


ARRAY = _Array()
KEY = _Key()
