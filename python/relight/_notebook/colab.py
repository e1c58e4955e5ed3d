"""On Colab, says when a run's state would go with the VM."""

import os
from pathlib import Path

from .._abi import RunOptions, process

_MOUNTS = Path("/proc/self/mounts")
_COLAB = Path("/var/colab/hostname")  # Kaggle has Colab's variables too, but not this.


def _is_lasting(place: str) -> bool:
    """Whether it is on a mount of another machine's storage, as Drive's is."""
    path, kind = Path(os.path.realpath(place)), ""
    longest = -1
    for line in _MOUNTS.read_text(errors="replace").splitlines():
        _, point, its_kind, *_ = line.split()
        if len(point) >= longest and path.is_relative_to(point.replace("\\040", " ")):
            longest, kind = len(point), its_kind
    return kind.startswith(("fuse", "nfs", "cifs"))


def warn_unless_mirrored(options: RunOptions) -> None:
    if not _COLAB.exists() or process.is_a_restart():
        return
    dir, mirror, _ = process.preview(options)
    is_address = mirror and not os.path.isabs(mirror)  # A folder's path is absolute by now.
    if is_address or _is_lasting(dir) or (mirror and _is_lasting(mirror)):
        return
    lack = f"the mirror {mirror} is not on a mounted Drive" if mirror else "nothing is mirrored"
    process.say(
        f"{lack}, so this run will be lost with Colab's VM. Mount Drive, and give Run "
        'options={"mirror": "/content/drive/MyDrive/NAME"}.'
    )
