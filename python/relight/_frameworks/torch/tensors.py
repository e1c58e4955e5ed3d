"""Tensors, by pointer.

A tensor without gaps is stored as it lies in memory; its details then give the `order` of its
dimensions, as for channels-last. Any other goes through a copy, in stream order.
"""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..._abi import DTYPES, mismatch
from ..._state.protocol import SMALL_ARRAY, Destination, Form, Kind, Live, Memory, Place, Unstorable
from . import bnb, dtensors, gpu
from .resharding import Moves, Whole

_CODES = {getattr(torch, name): code for code, name in DTYPES.items() if hasattr(torch, name)}
_PLAIN = frozenset({torch.Tensor, torch.nn.Parameter})
_SHAPE, _DTYPE = operator.attrgetter("shape"), operator.attrgetter("dtype")
_IS_CUDA, _NEEDS_GRAD = operator.attrgetter("is_cuda"), operator.attrgetter("requires_grad")


def dtype_named(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name.removeprefix("torch.")), torch.dtype):
        raise TypeError(f"this PyTorch has no dtype {name}")
    return dtype


def _refuse_odd(tensor: torch.Tensor) -> None:
    if type(tensor) not in _PLAIN:
        if torch.nn.parameter.is_lazy(tensor):
            raise Unstorable("it is not initialized yet. Run one forward pass before the Run.")
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            raise Unstorable(f"a {type(tensor).__name__} has no memory of its own")
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        raise Unstorable("it is sparse, quantized or nested. Track dense tensors.")
    if not tensor.is_cuda and not tensor.is_cpu:
        raise Unstorable(f"it is on the device '{tensor.device}', and neither 'cpu' nor 'cuda'")


def _order(tensor: torch.Tensor) -> list[int] | None:
    """The permutation that makes it contiguous: empty if it is, None if there is none."""
    if tensor.is_conj() or tensor.is_neg():
        return None
    if tensor.is_contiguous():
        return []
    order = sorted(range(tensor.dim()), key=tensor.stride().__getitem__, reverse=True)
    return order if tensor.permute(order).is_contiguous() else None


def _form(tensor: torch.Tensor, order: list[int]) -> Form:
    details: dict[str, Any] = {"device": "cuda" if tensor.is_cuda else "cpu"}
    if tensor.is_cuda and tensor.device.index != torch.cuda.current_device():
        details["gpu"] = tensor.device.index
    if bnb.is_paged(tensor):
        details["paged"] = True
    shape = tuple(tensor.shape)
    if order:
        details["order"] = order
        shape = tuple(shape[dimension] for dimension in order)
    if tensor.requires_grad and tensor.is_leaf:
        details["requires_grad"] = True
    if tensor.dtype in _CODES:
        return Form(_CODES[tensor.dtype], shape, details)
    details["dtype"] = str(tensor.dtype)
    if tensor.dtype.is_complex:
        return Form(_CODES[tensor.dtype.to_real()], (*shape, 2), details)
    return Form("U8", (*shape, tensor.element_size()), details)


def _layout(form: Form) -> tuple[tuple[int, ...], torch.dtype]:
    """The shape and dtype of the contiguous tensor that was saved."""
    if "dtype" in form.details:
        return form.shape[:-1], dtype_named(form.details["dtype"])
    return form.shape, dtype_named(DTYPES[form.dtype])


def _unpermuted(items: Sequence[int], form: Form) -> list[int]:
    order = form.details.get("order") or range(len(items))
    return [items[order.index(dimension)] for dimension in range(len(items))]


def _empty(form: Form, device: str | torch.device) -> torch.Tensor:
    shape, dtype = _layout(form)
    strides = [1] * len(shape)
    for dimension in reversed(range(len(shape) - 1)):
        strides[dimension] = strides[dimension + 1] * max(shape[dimension + 1], 1)
    with torch.inference_mode(False):
        return torch.empty_strided(
            _unpermuted(shape, form), _unpermuted(strides, form), dtype=dtype, device=device
        )


def _whole(form: Form) -> Whole:
    described = form.details.get("dtensor")
    shape = described["shape"] if described else _unpermuted(_layout(form)[0], form)
    return Whole(dtensors.layout_of(described), tuple(shape))


def _as_piece(form: Form, whole: Whole) -> Form | None:
    """The form, with the shape and the place of this rank's piece. None if it has no place."""
    own = [*map(range, whole.shape)]
    elements = dtensors.own_elements(whole.layout, whole.shape) if whole.layout else own
    if elements is None:
        return None
    order = form.details.get("order") or range(len(elements))
    parts = form.shape[-1:] if "dtype" in form.details else ()  # Of one element.
    stored = [*(elements[dimension] for dimension in order), *map(range, parts)]
    whole_shape = (*(whole.shape[dimension] for dimension in order), *parts)
    place = Place(whole_shape, tuple(each.start for each in stored)) if whole.layout else None
    return form._replace(shape=tuple(map(len, stored)), place=place)


def _placed(form: Form, dtensor: Any) -> Form:
    """Every rank must give its dimensions in one order, which a thin piece does not show."""
    strides = dtensor.stride()
    order = sorted(range(len(strides)), key=strides.__getitem__, reverse=True)
    order = [] if dtensor.is_contiguous() else order
    piece = dtensors.piece(dtensor)
    details = {key: item for key, item in form.details.items() if key != "order"}
    alike = form._replace(details=details | ({"order": order} if order else {}))
    if (placed := _as_piece(alike, _whole(form))) is None:
        return form
    if not piece.numel():  # It may have any shape.
        return placed if 0 in placed.shape else form
    if piece.dim() != dtensor.dim() or list(piece.shape) != _unpermuted(_layout(placed)[0], placed):
        return form
    is_in_order = piece.permute(order).is_contiguous() if order else "order" not in form.details
    return placed if is_in_order else form


def _moved(form: Form, now: Whole) -> Form | None:
    details = {key: item for key, item in form.details.items() if key != "dtensor"}
    if now.layout:
        then = form.details.get("dtensor")
        stride = then["stride"] if then else list(_empty(form, "meta").stride())
        mesh, placements = now.layout
        details["dtensor"] = {
            "mesh": mesh,
            "placements": list(placements),
            "shape": list(now.shape),
            "stride": stride,
        }
    return _as_piece(form._replace(details=details), now)


def _cannot_move(form: Form, array: Any) -> bool:
    """Whether its placements have changed to or from some with no place, such as Partial."""
    then, now = _whole(form).layout, None
    if dtensors.is_one(array):
        now = dtensors.layout_of(dtensors.describe(array))
    if (then and then.placements) == (now and now.placements):
        return False
    return bool(then and not form.place or now and dtensors.own_elements(now, array.shape) is None)


def _new(form: Form) -> torch.Tensor:
    paged = form.details.get("paged")
    if (form.details["device"] != "cuda" and not paged) or not torch.cuda.is_available():
        return _empty(form, "cpu")
    device = gpu.for_restore(form.details.get("gpu"))
    made = bnb.new_paged(*_layout(form), device) if paged else None
    return _empty(form, device) if made is None else made


def _copy_into(tensor: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        # An expanded tensor holds each element once, and refuses to be written more often.
        once = tuple(slice(0, 1) if stride == 0 else slice(None) for stride in tensor.stride())
        tensor[once].copy_(source[once])
    return tensor


def _as_saved(tensor: torch.Tensor, trained: bool) -> torch.Tensor:
    """An earlier epoch may have frozen a parameter, or thawed it."""
    if isinstance(tensor, torch.nn.Parameter) and tensor.requires_grad != trained:
        tensor.requires_grad_(trained)
    return tensor


class _Tensor(Kind):
    tag = "torch:tensor"

    def expose(self, array: torch.Tensor) -> Memory:
        if type(array) not in _PLAIN and dtensors.is_one(array):
            memory = self.expose(dtensors.piece(array).detach())
            memory.form.details["dtensor"] = dtensors.describe(array)
            if array.requires_grad and array.is_leaf:
                memory.form.details["requires_grad"] = True
            return memory._replace(form=_placed(memory.form, array))
        _refuse_odd(array)
        if (order := _order(array)) is not None:
            return Memory(array.data_ptr(), _form(array, order))
        copy = array.detach().resolve_conj().resolve_neg().contiguous()
        return Memory(copy.data_ptr(), _form(array, _order(copy) or []), copy)

    def receive(self, form: Form, old: Any, *, reuse: bool, fixed: bool) -> Destination:
        if not fixed and _cannot_move(form, old):
            old, reuse = None, False
        piece = dtensors.piece(old)
        if reuse and piece is not old and not piece.numel() and self.expose(old).form == form:
            return Destination(0, form, lambda: old)  # Its shape need not be the form's.
        destination = self._receive_plain(form, piece, reuse, fixed)

        def finish() -> Any:
            trained = form.details.get("requires_grad", False)
            if (filled := destination.finish()) is piece:
                # An earlier release recorded neither a DTensor's place nor whether it is trained.
                return _as_saved(old, trained) if form.place else old
            if described := form.details.get("dtensor"):
                return dtensors.assemble(filled.detach(), described).requires_grad_(trained)
            return filled

        return destination._replace(finish=finish)

    def _receive_plain(self, form: Form, old: Any, reuse: bool, fixed: bool) -> Destination:
        trained = form.details.get("requires_grad", False)
        # An optimizer may hold what needs a gradient, wherever else it is kept.
        if old is not None and (reuse or (trained and old.requires_grad and old.is_leaf)):
            shape, dtype = _layout(form)
            fits = old.dtype == dtype and list(old.shape) == _unpermuted(shape, form)
            if fits and _order(old) == form.details.get("order", []):
                return Destination(old.data_ptr(), form, lambda: _as_saved(old, trained))
            if fits:
                staged = _empty(form, "cpu")  # On the GPU it would need more than training does.
                return Destination(
                    staged.data_ptr(), form, lambda: _as_saved(_copy_into(old, staged), trained)
                )
            if fixed:
                address, own_form, keep = self.expose(old)
                return Destination(address, own_form, lambda: (old, keep)[0])
        new = _new(form)
        return Destination(new.data_ptr(), form, lambda: new.requires_grad_(trained))

    def on_host(self, form: Form, data: bytearray) -> torch.Tensor:
        if not data:
            return _empty(form, "cpu")
        shape, dtype = _layout(form)
        stored = torch.frombuffer(data, dtype=dtype).view(shape)
        return stored.permute(_unpermuted(range(len(shape)), form))

    def signature(self, arrays: Sequence[torch.Tensor]) -> object:
        tensor = torch.Tensor
        if not _PLAIN.issuperset(map(type, arrays)):
            arrays = list(map(dtensors.piece, arrays))
        try:
            reads = (tensor.data_ptr, _SHAPE, tensor.stride, _DTYPE, _NEEDS_GRAD)
            return [list(map(read, arrays)) for read in reads]
        except (RuntimeError, ValueError):
            return None  # `expose` will say what is odd about one.

    def memory_of(self, arrays: Sequence[torch.Tensor]) -> object:
        return [dtensors.piece(array).untyped_storage() for array in arrays]

    def scratch_copy(self, array: torch.Tensor) -> torch.Tensor | None:
        if dtensors.is_one(array):
            return None
        small = array.numel() <= SMALL_ARRAY
        made = array.data.clone() if small else torch.empty_like(array.data, device="meta")
        return torch.Tensor._make_subclass(type(array), made, array.requires_grad)

    def is_shard(self, form: Form) -> bool:
        return "dtensor" in form.details

    def resharded(self, forms: Mapping[str, Form], live: Live) -> dict[str, Form]:
        if not any(map(self.is_shard, forms.values())) and not any(
            map(dtensors.is_one, live.arrays.values())
        ):
            return {}
        for name in sorted(forms.keys() & live.fixed):
            if _cannot_move(forms[name], array := live.arrays[name]):
                had = forms[name].details.get("dtensor", {}).get("placements", [])
                has = list(map(repr, getattr(array, "placements", ())))
                raise mismatch(
                    f"'{name}' was saved with the placements {had}, but the trainer's has {has}, "
                    "and one cannot be made from the other. Shard the model as before."
                )
        saved = {
            n: _whole(form) for n, form in forms.items() if form.place or not self.is_shard(form)
        }
        moves, changed = Moves(saved, live), {}
        for name, then in saved.items():
            now = moves.now(name)
            if not now.layout and not then.layout:
                continue
            if now.shape == then.shape and (moved := _moved(forms[name], now)):
                changed[name] = moved
            elif name in live.fixed:  # The library then names the difference.
                changed[name] = self.expose(live.arrays[name]).form
        return changed

    def joined(self, form: Form, pieces: dict[int, torch.Tensor]) -> torch.Tensor | None:
        return dtensors.joined(pieces, form.details["dtensor"]) if self.is_shard(form) else None

    def streams(self, arrays: Sequence[torch.Tensor]) -> Sequence[int]:
        if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            return ()
        if (first := next(filter(_IS_CUDA, arrays), None)) is None:
            return ()
        gpu.note(first.device.index)
        return (torch.cuda.current_stream(first.device).cuda_stream,)


TENSOR = _Tensor()
