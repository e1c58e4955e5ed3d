"""The GPU that holds the tracked tensors, which need not be PyTorch's current one."""

import torch

_seen: int | None = None


def note(index: int) -> None:
    global _seen
    _seen = index


def other() -> int | None:
    """Its index, if it is not the current device."""
    return None if _seen is None or _seen == torch.cuda.current_device() else _seen


def for_restore(saved: int | None) -> torch.device:
    """Where the script has put its tensors, or else where the saved ones were."""
    if _seen is None and saved is not None and saved < torch.cuda.device_count():
        note(saved)
    return torch.device("cuda", torch.cuda.current_device() if _seen is None else _seen)


def trim_cache(wanted: int) -> None:
    """Frees PyTorch's cache, if even its peak leaves `wanted` bytes of the GPU unused."""
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return
    usable = torch.cuda.mem_get_info(_seen)[0] + torch.cuda.memory_reserved(_seen)
    if usable - torch.cuda.max_memory_allocated(_seen) >= wanted:
        torch.cuda.empty_cache()
