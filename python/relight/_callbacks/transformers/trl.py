"""What TRL's trainers carry from one step to the next, beside the Trainer's own state."""

import json
from typing import Any

# `_buffered_inputs` are generations that later steps are still to train on.
_AS_THEY_ARE = ("_total_train_tokens", "_step", "_buffered_inputs")
_SINCE_THE_LAST_LOG = ("_metrics", "_stored_metrics")  # Lists, by mode and name or by name.


def _attributes(trainer: Any) -> dict[str, Any]:
    is_trl = any(cls.__module__.startswith("trl.") for cls in type(trainer).__mro__)
    return vars(trainer) if is_trl else {}


def state_of(trainer: Any) -> dict[str, Any]:
    attributes = _attributes(trainer)
    state = {name: attributes[name] for name in _AS_THEY_ARE if name in attributes}
    for name in _SINCE_THE_LAST_LOG:
        if name in attributes:
            filled = {mode: lists for mode, lists in attributes[name].items() if lists}
            state[name] = json.dumps(filled, default=lambda value: value.tolist())
    return state


def put(trainer: Any, state: dict[str, Any]) -> None:
    attributes = _attributes(trainer)
    for name in state.keys() & attributes.keys():
        if name in _AS_THEY_ARE:
            attributes[name] = state[name]
            continue
        metrics = attributes[name]
        for key, held in list(metrics.items()):
            held.clear()
            if isinstance(held, list):  # TRL would take the mean of an empty one.
                del metrics[key]
        for key, saved in json.loads(state[name]).items():
            if isinstance(saved, list):
                metrics[key] = saved
            else:
                metrics[key].update(saved)
