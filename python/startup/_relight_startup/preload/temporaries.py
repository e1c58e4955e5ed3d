"""The temporary files and folders that imports make, as PyTorch's did before 2.10.

A worker may remove them as it exits, so the next one gets them back from a copy.
"""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator

_paths: list[str] = []


@contextlib.contextmanager
def noted(tell: Callable[[str], object]) -> Iterator[None]:
    """`tell` gets each path before it is made. An audit hook would stay, and slow each worker."""
    audit = sys.audit

    def note(event: str, *arguments: object) -> None:
        audit(event, *arguments)
        if event in ("tempfile.mkdtemp", "tempfile.mkstemp"):
            path = os.path.abspath(os.fsdecode(arguments[0]))  # type: ignore[arg-type]
            if not os.path.lexists(path):
                _paths.append(path)
                tell(path)

    sys.audit = note
    yield
    sys.audit = audit


def copy() -> Callable[[], None]:
    """Gives the function that brings back what is missing of them."""
    if not (paths := list(filter(os.path.lexists, _paths))):
        return lambda: None
    import tarfile

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path in paths:
            archive.add(path)

    def bring_back() -> None:
        with tarfile.open(fileobj=io.BytesIO(packed.getvalue())) as archive:
            archive.extraction_filter = lambda member, _: member
            archive.extractall("/", [m for m in archive if not os.path.lexists("/" + m.name)])

    return bring_back
