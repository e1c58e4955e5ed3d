"""Describes a map-style dataset without calling code of the user's, which may open files."""

from typing import Any

import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from ..._data.samples import checksum
from ..._data.sources import length_of

_SAMPLES = 8


def _peek(dataset: Any, index: int) -> Any:
    """The sample, if it lies ready in a stock container."""
    cls = type(dataset)
    if cls is Subset:
        return _peek(dataset.dataset, int(dataset.indices[index]))
    if cls is ConcatDataset:
        for part in dataset.datasets:
            if index < len(part):
                return _peek(part, index)
            index -= len(part)
    if cls is TensorDataset:
        return [_peek(tensor, index) for tensor in dataset.tensors]
    if cls in (list, tuple, range, torch.Tensor) or cls.__name__ == "ndarray":
        return dataset[index]
    if cls.__module__ == "datasets.arrow_dataset":
        if dataset._indices is not None:
            index = dataset._indices.fast_slice(index, 1).column(0)[0].as_py()
        return dataset.data.fast_slice(index, 1).to_pylist()
    return None


def describe(dataset: Any) -> dict[str, Any]:
    if not (length := length_of(dataset)):
        return {}
    places = sorted({(length - 1) * n // (_SAMPLES - 1) for n in range(_SAMPLES)})
    split = [int(dataset.indices[at]) for at in places] if isinstance(dataset, Subset) else None
    samples = [_peek(dataset, at) for at in places]
    return {
        "number of samples": length,
        "checksum of the split": split and checksum(split),
        "checksum of the samples": checksum(samples),
        "checksum of the values": checksum(samples, floats=True),
    }
