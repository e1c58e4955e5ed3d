"""The doctor's probe of a Python environment. It is built into the relight command.

Usage: python - python|torch|jax|tensorflow look|compute
Prints Facts (cli/doctor/facts.proto) as JSON before each step that can hang or crash.
"""

from __future__ import annotations

import sys

# The working folder, where a file of the user's could pass for a module that we import.
sys.path[:] = [folder for folder in sys.path if folder]

import contextlib
import glob
import importlib
import importlib.util
import json
import os
import platform
import re
from collections.abc import Callable
from typing import Any

SIDE = 64
CHANNELS = 8
MAX_EXTENSIONS = 1000

facts: dict[str, Any] = {}


def print_facts() -> None:
    print("\nrelight-facts " + json.dumps(facts), flush=True)


def text(value: object) -> str:
    """On one line, and valid UTF-8."""
    return " ".join(str(value).split())[:400].encode(errors="replace").decode()


def find(*patterns: str) -> list[str]:
    """Matching files in the folders of installed packages."""
    folders = [glob.escape(f) for f in sys.path if f.endswith("-packages")]
    paths = [p for f in folders for end in patterns for p in glob.glob(f"{f}/{end}")]
    return sorted({text(os.path.realpath(path)) for path in paths})


def loaded_libraries() -> list[str]:
    with open("/proc/self/maps", errors="replace") as maps:
        return sorted(set(re.findall(r"(?m) (/.*/libcu[^/\n]*)$", maps.read())))


def cuda_number(version: str) -> int:
    major, minor = (version.split(".") + ["0"])[:2]
    return int(major) * 1000 + int(minor) * 10


def describe_environment() -> None:
    facts["python"] = {
        "version": platform.python_version(),
        "frameworks": [name for name in FRAMEWORKS if is_installed(name)],
        "extensions": find("*.so", "*.egg/*.so", "*/*.so")[:MAX_EXTENSIONS],
    }
    copies = find("nvidia/*/lib/libcublas.so.*", "nvidia/*/lib/libcudnn.so.*")
    facts["copies"] = [{"path": path, "source": "PYTHON"} for path in copies]


def is_installed(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None  # Not a mere leftover folder.


# Each of these fills in `program`. For a CUDA build it returns a product and a convolution
# of arrays of ones, to be run later.
def describe_torch(torch: Any, program: dict[str, Any]) -> list[Callable[[], Any]]:
    if not torch.version.cuda:
        return []
    program["cuda_version"] = cuda_number(torch.version.cuda)
    # Private calls: the public ones need a GPU, or raise on the very mismatch that we look for.
    with contextlib.suppress(AttributeError):
        program["targets"] = torch._C._cuda_getArchFlags().split()
    with contextlib.suppress(AttributeError):
        built = torch._C._cudnn.getCompileVersion()
        found = torch._C._cudnn.getRuntimeVersion()
        program["cudnn_built"] = built[0] * 100 + built[1]
        program["cudnn_loaded"] = found[0] * 100 + found[1]

    def ones(*shape: int) -> Any:
        return torch.ones(shape, device="cuda")

    return [
        lambda: (ones(SIDE, SIDE) @ ones(SIDE, SIDE)).cpu(),
        lambda: torch.nn.functional.conv2d(
            ones(1, CHANNELS, SIDE, SIDE), ones(CHANNELS, CHANNELS, 3, 3)
        ).cpu(),
    ]


def describe_jax(jax: Any, program: dict[str, Any]) -> list[Callable[[], Any]]:
    plugins = find("jax_plugins/xla_cuda*/*.so")
    majors = re.findall(r"/xla_cuda(\d+)/", " ".join(plugins))
    if not majors and not find("jaxlib/cuda/*.so"):
        return []
    program["kernel_files"] = plugins
    program["cuda_version"] = 1000 * min(map(int, majors), default=0)

    def ones(*shape: int) -> Any:
        array = importlib.import_module("numpy").ones(shape, "float32")
        return jax.device_put(array, jax.devices("gpu")[0])

    return [
        lambda: jax.device_get(ones(SIDE, SIDE) @ ones(SIDE, SIDE)),
        lambda: jax.device_get(
            jax.lax.conv(
                ones(1, CHANNELS, SIDE, SIDE),
                ones(CHANNELS, CHANNELS, 3, 3),
                (1, 1),
                "VALID",
            )
        ),
    ]


def describe_tensorflow(tf: Any, program: dict[str, Any]) -> list[Callable[[], Any]]:
    build = tf.sysconfig.get_build_info()
    if not build.get("is_cuda_build"):
        return []
    program["cuda_version"] = cuda_number(build["cuda_version"])
    program["targets"] = list(build.get("cuda_compute_capabilities", []))
    # To TensorFlow, compute_80 means machine code as well as PTX.
    program["targets"] += [
        target.replace("compute_", "sm_")
        for target in program["targets"]
        if target.startswith("compute_")
    ]
    tf.config.set_soft_device_placement(False)  # It would quietly use the CPU.

    def on_gpu(operation: Any, first: list[int], second: list[int], *more: Any) -> Any:
        with tf.device("/GPU:0"):
            return operation(tf.ones(first), tf.ones(second), *more).numpy()

    image, kernel = [1, SIDE, SIDE, CHANNELS], [3, 3, CHANNELS, CHANNELS]
    return [
        lambda: on_gpu(tf.matmul, [SIDE, SIDE], [SIDE, SIDE]),
        lambda: on_gpu(tf.nn.conv2d, image, kernel, 1, "VALID"),
    ]


FRAMEWORKS = {
    "torch": ("PyTorch", describe_torch),
    "jax": ("JAX", describe_jax),
    "tensorflow": ("TensorFlow", describe_tensorflow),
}


def run_trial(trial: dict[str, Any], work: Callable[[], Any], expected: int) -> None:
    facts.setdefault("trials", []).append(trial)
    print_facts()
    try:
        # Winograd and FFT convolutions round.
        if not float(abs(work() - expected).max()) < 0.5:
            raise ArithmeticError("the result is wrong")
        trial["result"] = "PASSED"
    except Exception as error:  # noqa: BLE001 - whatever it is, it is the finding.
        full = re.search("out of memory|OUT_OF_MEMORY|RESOURCE_EXHAUSTED", str(error))
        trial.update(result="BUSY" if full else "FAILED", detail=text(error))


def probe_framework(name: str, compute: bool) -> None:
    title, describe = FRAMEWORKS[name]
    program: dict[str, Any] = {"name": title, "framework": True}
    facts["programs"] = [program]
    try:
        module = importlib.import_module(name)
        program["name"] = f"{title} {module.__version__}"
        works = describe(module, program)
    except Exception as error:  # noqa: BLE001 - likewise.
        program["error"] = text(f"{type(error).__name__}: {error}")
        return
    program["cpu_only"] = not works
    program["loaded"] = loaded_libraries()
    trials = [("PRODUCT", SIDE), ("CONVOLUTION", CHANNELS * 3 * 3)]
    for (kind, expected), work in zip(trials if compute else [], works):
        run_trial({"kind": kind, "subject": program["name"]}, work, expected)
        program["loaded"] = loaded_libraries()


def main() -> None:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"
    if sys.argv[1] == "python":
        describe_environment()
    else:
        probe_framework(sys.argv[1], compute=sys.argv[2] == "compute")
    print_facts()
    os._exit(0)  # A framework's tear-down is slow, and can crash.


main()
