"""relight.h through ctypes, and where the library and the command are."""

import ctypes
import functools
import os
import signal
from collections.abc import Mapping
from ctypes import POINTER, c_char_p, c_double, c_int, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import NoReturn

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep  # As tracebacks spell it.

USAGE = 64
BAD_CHECKPOINT = 65
STOPPED = 75
ENVIRONMENT = 78
INTERRUPTED = 130

ALLOW_NON_FINITE = 1
FROZEN = 4
MAYBE_FROZEN = 32
SHARD = 0
REPLICATED = 8
RANK_LOCAL = 16

# NumPy's and PyTorch's name for each element type, in the order of relight_dtype.
DTYPES = {
    "U8": "uint8", "I8": "int8", "U16": "uint16", "I16": "int16", "U32": "uint32", "I32": "int32",
    "U64": "uint64", "I64": "int64", "F16": "float16", "BF16": "bfloat16", "F32": "float32",
    "F64": "float64", "BOOL": "bool", "F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2",
}  # fmt: skip
ITEM_SIZES = dict(zip(DTYPES, (1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 1, 1, 1), strict=True))


class Error(Exception):
    """Relight's own errors. Left uncaught, one ends the program with its `exit_code`."""

    def __init__(self, message: str, exit_code: int = USAGE) -> None:
        super().__init__(message)
        self.exit_code = exit_code


Error.__module__ = "relight"


def mismatch(message: str) -> Error:
    """What is saved does not fit this program."""
    return Error(message, BAD_CHECKPOINT)


MinimumFn = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)


class RunOptions(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("dir", c_char_p),
        ("stream", c_void_p),
        ("uses_cuda", c_int32),
        ("fingerprint", c_char_p),
        ("settings", POINTER(c_char_p)),
        ("setting_count", c_size_t),
        ("minimum", MinimumFn),
        ("minimum_user", c_void_p),
        ("rank", c_int32),
        ("ranks", c_int32),
        ("program", c_char_p),
        ("arguments", POINTER(c_char_p)),
        ("argument_count", c_size_t),
    )

    def __init__(
        self,
        dir: str | os.PathLike[str],
        options: Mapping[str, object] | None,
        fingerprint: str = "",
    ) -> None:
        super().__init__(ctypes.sizeof(self), os.fsencode(dir), program=b"")
        settings = [
            os.fsencode(f"{name}={int(value) if isinstance(value, bool) else value}")
            for name, value in (options or {}).items()
            if value is not None
        ]
        self.settings, self.setting_count = (c_char_p * len(settings))(*settings), len(settings)
        self.fingerprint = fingerprint.encode()


class Tensor(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("data", c_void_p),
        ("dtype", c_int32),
        ("flags", ctypes.c_uint32),
        ("shape", POINTER(c_int64)),
        ("rank", c_size_t),
        ("whole_shape", POINTER(c_int64)),
        ("offset", POINTER(c_int64)),
    )


SaveFn = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(c_char_p), POINTER(c_size_t))
LoadFn = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)
HookFn = ctypes.CFUNCTYPE(c_int, c_void_p, c_int64)

_RUN = c_void_p
_SIGNATURES = {
    "last_error": (c_char_p,),
    "choose_in_place": (c_int, c_char_p, POINTER(c_int)),
    "supervise": (c_int, c_int, POINTER(c_char_p)),
    "will_resume": (c_int, c_char_p, POINTER(c_int)),
    "is_standby": (c_int,),
    "suspend_hang_timeout": (None,),
    "resume_hang_timeout": (None,),
    "note_source": (None, c_char_p),
    "refuse": (None, c_int, c_char_p),
    "go_unprotected": (None,),
    "program_ended": (c_int, c_int),
    "return_stop": (None, _RUN),
    "settle_seed": (c_int, _RUN, ctypes.c_uint32, c_int64),
    "run_open": (c_int, POINTER(RunOptions), POINTER(_RUN)),
    "run_preview": (
        c_int,
        POINTER(RunOptions),
        POINTER(c_char_p),
        POINTER(c_char_p),
        POINTER(c_int),
    ),
    "run_close": (None, _RUN),
    "add_stream": (c_int, _RUN, c_void_p),
    "track": (c_int, _RUN, POINTER(Tensor)),
    "track_blob": (c_int, _RUN, c_char_p, SaveFn, LoadFn, c_void_p),
    "untrack": (c_int, _RUN, c_char_p),
    "saved_count": (c_int, _RUN, POINTER(c_size_t)),
    "saved_entry": (c_int, _RUN, c_size_t, POINTER(Tensor)),
    "saved_read": (c_int, _RUN, c_char_p, c_void_p, c_size_t),
    "saved_move": (c_int, _RUN, c_char_p),
    "on_trim_cache": (c_int, _RUN, HookFn, c_void_p),
    "on_restore": (c_int, _RUN, HookFn, c_void_p),
    "on_skip": (c_int, _RUN, HookFn, c_void_p),
    "on_refresh": (c_int, _RUN, HookFn, c_void_p),
    "digest": (c_int, _RUN, POINTER(ctypes.c_uint64)),
    "restore": (c_int, _RUN, c_int64, c_void_p, c_void_p),
    "step_done": (c_int, _RUN, c_void_p, c_void_p),
    "finish": (c_int, _RUN, c_int),
    "leave_loop": (c_int, _RUN, c_int),
    "ranks": (c_int, _RUN, POINTER(c_int32), POINTER(c_int32), POINTER(c_int32)),
    "allows_changes": (c_int, _RUN),
    "next_epoch": (c_int, _RUN, c_int64, c_void_p, c_void_p),
    "next_batch": (c_int, _RUN, c_int64, c_void_p, c_void_p),
    "leave_batches": (c_int, _RUN),
    "abandon_batches": (None, _RUN),
    "inner_loops": (c_int64, _RUN),
    "loop_to_reenter": (c_int64, _RUN),
    "step": (c_int64, _RUN),
    "before_update": (c_int, _RUN),
    "still_reads": (c_int, _RUN),
    "save": (c_int, _RUN),
    "metric": (c_int, _RUN, c_char_p, c_double),
    "is_repeat": (c_int,),
    "reject_step": (c_int, c_char_p),
    "give_up": (None,),
    "audits": (c_int, _RUN),
    "audit_begin": (c_int, _RUN, c_int, POINTER(c_int)),
    "audit_end": (c_int, _RUN, POINTER(c_int)),
    "audit_changed": (c_int, _RUN, c_char_p),
    "audit_go_back": (c_int, _RUN),
    "audit_ignore": (c_int, _RUN, c_char_p),
    "audit_loss": (c_int, _RUN, c_double),
    "log_open": (c_int, _RUN, c_char_p, POINTER(c_void_p)),
    "log_write": (c_int, c_void_p, c_char_p, c_size_t),
    "log_close": (None, c_void_p),
    "probe": (None, c_char_p),
}


@functools.cache
def prefix() -> Path:
    """The folder with bin/ and lib/: RELIGHT_PREFIX, or the wheel's, tarball's or checkout's."""
    package = Path(__file__).resolve().parents[1]
    given = os.environ.get("RELIGHT_PREFIX")
    own = [package / each for each in ("_native", "../../dist/relight", "../../..")]
    places = [Path(given)] if given else own
    for place in places:
        if (place / "lib/librelight.so").is_file() and (place / "bin/relight").is_file():
            return place.resolve()
    raise Error(
        f"found no lib/librelight.so and bin/relight in {places[0]}. Install the wheel that "
        "`make dist` builds, or set RELIGHT_PREFIX to its dist/relight.",
        ENVIRONMENT,
    )


def command() -> str:
    return str(prefix() / "bin/relight")


def exec_command(*arguments: str) -> NoReturn:
    path = command()
    # Python ignores these, and an ignored signal would stay so in every supervised command.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(path, ["relight", *arguments])


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(prefix() / "lib/librelight.so"))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, f"relight_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


def check(code: int) -> None:
    if code:
        raise Error(library().relight_last_error().decode(errors="replace"), code)
