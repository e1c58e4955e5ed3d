"""Holds each restore to what was saved. Starting over would give the right digest too."""

from collections import Counter
from typing import Any

from waiting import require

Event = dict[str, Any]


class RestoreCheck:
    def __init__(self) -> None:
        self.tiers: Counter[str] = Counter()
        self.rollbacks = 0
        self.most_steps_lost = 0  # By a restore from memory that was no rollback.
        self._has_saved = False
        self._saved_step = 0  # No restore may go back beyond it.
        self._lineage = 0
        self._suspect_lineage = -1  # A save that is under way in it may turn out abandoned.
        self._failed: Event | None = None
        self._has_snapshots = True

    def forget_newest_checkpoint(self) -> None:
        self._saved_step = 0

    def note_gap(self) -> None:
        """The journal lost events."""
        self._failed = None

    def see(self, event: Event) -> None:
        if "started" in event:
            self._failed, self._has_snapshots, self._suspect_lineage = None, True, -1
        elif "saved" in event:
            self._has_saved = True
            self._lineage = max(self._lineage, event["saved"]["id"]["lineage"])
            if event["saved"]["id"]["lineage"] > self._suspect_lineage:
                self._saved_step = event["saved"]["id"]["step"]
        elif "failed" in event:
            self._see_failure(event["failed"])
        elif "restored" in event:
            self._see_restore(event["restored"])

    def _see_failure(self, failed: Event) -> None:
        self._failed = failed
        if failed["fault"]["kind"].endswith("_oom"):
            self._has_snapshots = False
        if failed["answer"] == "restart_from_older":
            self.rollbacks += 1
            self._saved_step, self._suspect_lineage = 0, self._lineage

    def _see_restore(self, restored: Event) -> None:
        failed, self._failed = self._failed, None
        if not self._has_saved:
            return
        tier, step = restored["tier"], restored["id"]["step"]
        self._lineage = max(self._lineage, restored["id"]["lineage"])
        self.tiers[tier] += 1
        require(step > 0, "the run started over")
        require(step >= self._saved_step, f"resumed at {step} though {self._saved_step} was saved")
        if failed and failed["answer"] == "restart" and self._has_snapshots:
            require(tier in ("device", "host"), f"resumed from {tier} though it had snapshots")
            self.most_steps_lost = max(self.most_steps_lost, failed["fault"]["step"] - step)
