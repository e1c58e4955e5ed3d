"""The trainers that the soak can run, and what it must know about each."""

from dataclasses import dataclass, field

CPU_TRAINER = "tests/trainer/trainer"
# Its tensor is just large enough to be written past the page cache.
CPU_MODEL = ["dir=run", "width=66000", "frozen=3", "fill_once"]

# How each drill is reported: the failure's kind, and a part of its error.
ANYWHERE = {
    "hang": ("hang", ""),
    "nan": ("non_finite", ""),
    "segv": ("crash", "SIGSEGV"),
    "kill": ("killed", "SIGKILL"),
}
ON_CPU = ANYWHERE | {
    "illegal_address": ("crash", "SIGSEGV"),
    "illegal_instruction": ("crash", "SIGILL"),
    "misaligned_address": ("crash", "SIGBUS"),
    "device_assert": ("crash", "SIGABRT"),
    "oom": ("host_oom", ""),
}
ON_GPU = ANYWHERE | {
    "illegal_address": ("context_fault", ""),
    "illegal_instruction": ("context_fault", ""),
    "misaligned_address": ("context_fault", ""),
    "device_assert": ("device_assert", ""),
    "oom": ("device_oom", ""),
}


@dataclass(frozen=True)
class Device:
    trainer: str
    soaked: list[str]  # The trainer's arguments.
    undisturbed: list[str]  # Those for the same bits, on the CPU and at full speed.
    failures: dict[str, tuple[str, str]]
    first_tier: str
    # A trainer that has printed step N + margin has a snapshot beyond any that printed only N.
    margin: int
    start_seconds: float  # About how long a worker takes to start.
    hang_seconds: float
    patience_seconds: float = 120
    libraries: list[str] = field(default_factory=list)
    has_gpu: bool = False


DEVICES = {
    "cpu": Device(
        trainer=CPU_TRAINER,
        soaked=[*CPU_MODEL, "chatty", "step_us=1000"],
        undisturbed=CPU_MODEL,
        failures=ON_CPU,
        first_tier="host",
        margin=10,
        start_seconds=0.02,
        hang_seconds=1,
    ),
    "fake-gpu": Device(
        trainer=CPU_TRAINER,
        soaked=[*CPU_MODEL, "chatty", "step_us=1000", "gpu"],
        undisturbed=CPU_MODEL,
        failures=ON_GPU,
        first_tier="device",
        margin=40,
        start_seconds=0.02,
        hang_seconds=1,
        libraries=["tests/runtime/fake_gpu"],
    ),
    "gpu": Device(
        trainer="tests/trainer/trainer_cuda",
        soaked=["weights=20003", "frozen", "tied", "two_streams", "step_us=200", "chatty"],
        undisturbed=["weights=20003", "frozen", "tied", "two_streams", "cpu"],
        failures=ON_GPU,
        first_tier="device",
        margin=40,
        start_seconds=0.5,
        hang_seconds=3,
        patience_seconds=25,
        has_gpu=True,
    ),
}
