"""The streams of Hugging Face's `datasets`."""

import sys
from typing import Any


def within(data: Any) -> Any:
    """The stream that `data` is or loads, or None."""
    module = sys.modules.get("datasets.iterable_dataset")
    for each in (data, getattr(data, "dataset", None)):
        if module and isinstance(each, module.IterableDataset):
            return each
    return None


def state_loses_samples(data: Any) -> bool:
    """A stream's state_dict leaves out what is in its shuffle buffer."""
    stream = within(data)
    stages = [] if stream is None else [stream._ex_iterable]
    while stages:
        stage = stages.pop()
        if hasattr(stage, "buffer_size"):
            return True
        stages += getattr(stage, "ex_iterables", ())
        stages += [stage.ex_iterable] if hasattr(stage, "ex_iterable") else []
    return False
