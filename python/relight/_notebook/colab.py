"""On Colab, says when a run's state would go with the VM."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path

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


def _flags(dir: Path) -> Mapping[str, str]:
    """The options of the supervisor, which this process learns only from the journal."""
    try:
        with (dir / "journal.jsonl").open(errors="replace") as journal:
            starts = [line for line in journal if '"started":' in line]
        return dict(json.loads(starts[-1])["started"]["options"])
    except (OSError, LookupError, ValueError):
        return {}


def warn_unless_mirrored(dir: str, options: Mapping[str, object]) -> None:
    if not _COLAB.exists() or os.environ.get("RELIGHT_ATTEMPT", "1") != "1":
        return
    dir = os.environ.get("RELIGHT_DIR") or dir
    mirror = _flags(Path(dir)).get("mirror") if os.environ.get("RELIGHT_SOCKET") else None
    mirror = mirror or os.environ.get("RELIGHT_MIRROR") or str(options.get("mirror") or "")
    if _is_lasting(dir) or (mirror and _is_lasting(mirror)):
        return
    lack = f"the mirror {mirror} is not on a mounted Drive" if mirror else "nothing is mirrored"
    print(
        f"relight: {lack}, so this run will be lost with Colab's VM. Mount Drive, and give Run "
        'options={"mirror": "/content/drive/MyDrive/NAME"}.',
        file=sys.stderr,
    )
