"""Turns a seed into the commands of each run, and the faults that hit them."""

import random
from dataclasses import dataclass, field

# Each kind has a weight. Those that cost seconds of waiting are rare.
DRILLS = {
    "illegal_address": 4,
    "illegal_instruction": 4,
    "misaligned_address": 4,
    "device_assert": 2,
    "oom": 1,
    "hang": 1,
    "nan": 4,
    "segv": 3,
    "kill": 3,
}
# From outside, at a random moment. The command survives them.
FROM_OUTSIDE = {
    "kill_worker": 5,
    "kill_worker_and_successor": 2,
    "kill_standby": 3,
    "full_disk": 1,
    "kill_worker_on_full_disk": 1,
}
ENDINGS = {
    "kill_supervisor": 3,
    "kill_all": 3,
    "kill_at_start": 1,
    "sigterm": 1,
    "sigterm_on_full_disk": 1,
}
# Between two commands.
DAMAGE = {"flipped_bit": 1, "cut_tensors": 1, "bad_manifest": 1, "torn_journal": 1}
KINDS = DRILLS | FROM_OUTSIDE | ENDINGS | DAMAGE


@dataclass
class Round:
    """One `relight run`. Its faults come in the order of these fields."""

    drills: list[str] = field(default_factory=list)
    from_outside: list[str] = field(default_factory=list)
    measured: bool = False
    ending: str = "sigterm"
    damage: str | None = None

    def add(self, kind: str) -> None:
        (self.drills if kind in DRILLS else self.from_outside).append(kind)


def share_out(rng: random.Random, faults: int, runs: int) -> list[list[str]]:
    """The kinds for each run. Every kind comes once before any comes twice."""
    kinds = rng.sample(list(KINDS), len(KINDS))
    weighted = [kind for kind, weight in KINDS.items() for _ in range(weight)]
    while len(kinds) < faults:
        kinds += rng.sample(weighted, len(weighted))
    return [kinds[run:faults:runs] for run in range(runs)]


def arrange(rng: random.Random, kinds: list[str]) -> list[Round]:
    """Rounds with at least those faults. Growth is measured from the first to the last."""
    training = [Round(ending=kind) for kind in kinds if kind in ENDINGS and kind != "kill_at_start"]
    damage = [kind for kind in kinds if kind in DAMAGE]
    while len(training) < max(1, len(damage)):
        training.append(Round())
    for one, kind in zip(rng.sample(training, len(damage)), damage):
        one.damage = kind

    rounds = training.copy()
    for _ in range(kinds.count("kill_at_start")):
        # Not after damage, which the next restore must be seen to notice.
        places = [0] + [i + 1 for i, one in enumerate(rounds) if one.damage is None]
        rounds.insert(rng.choice(places), Round(ending="kill_at_start"))

    # A leak in the supervisor shows only if one supervisor lives through many faults.
    longest = Round(measured=True)
    # After an out-of-memory a command has no standby and fewer tiers, so that drill comes last.
    for kind in sorted(kinds, key=lambda kind: kind != "oom"):
        if kind in ("oom", "hang"):
            rng.choice(training).add(kind)
        elif kind in DRILLS or kind in FROM_OUTSIDE:
            chosen = rng.choice(training)
            unfit = kind == "kill_standby" and "oom" in chosen.drills
            (longest if unfit or rng.random() < 0.4 else chosen).add(kind)
    for one in training:
        one.drills.sort(key=lambda kind: kind == "oom")
    return [Round(from_outside=["kill_worker"], measured=True), *rounds, longest]
