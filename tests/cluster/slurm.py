"""Slurm, with its controller on head and two partitions. A job in `urgent` preempts the others."""

import os
import re
from pathlib import Path

from hosts import NODES, output, start, wait_for

CONFIGURATION = """
ClusterName=check
SlurmctldHost=head
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
# Nothing here may touch the real machine's cgroups.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none

# By default a node is given up after 300 s, and a requeued job waits for 120 s.
SlurmdTimeout=30
AuthInfo=socket={folder}/munge.socket,cred_expire=10
SchedulerParameters=batch_sched_delay=0,sched_interval=2
ReturnToService=2

SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=normal Nodes=ALL Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2

# The nodes have what the manual's scripts ask for, on paper.
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName={nodes} CPUs=8 Gres=gpu:8
"""


class Slurm:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        text = CONFIGURATION.format(folder=folder, nodes=",".join(NODES))
        (folder / "slurm.conf").write_text(text)
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # It is idle until used.
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-7]\n")
        for number in range(8):
            (folder / f"gpu{number}").symlink_to("/dev/null")
        (folder / "munge.key-file").write_bytes(os.urandom(64))
        (folder / "munge.key-file").chmod(0o600)
        names = ("key-file", "socket", "pid-file", "seed-file")
        files = [f"--{name}={folder}/munge.{name}" for name in names]
        start("head", folder / "munge.log", "munged", "--foreground", "--force", *files)
        wait_for("munge", (folder / "munge.socket").exists)
        start("head", folder / "head.log", "slurmctld", "-D")
        for node in NODES:
            self.join(node)

    def join(self, node: str) -> None:
        """Starts the daemon of a node that has just booted."""
        start(node, self._folder / f"{node}.log", "slurmd", "-D", "-b")


class Job:
    def __init__(self, *arguments: str | Path) -> None:
        self.id = output("sbatch", "--parsable", *arguments)

    def __getitem__(self, field: str) -> str:
        found = re.search(rf"\b{field}=(\S*)", output("scontrol", "show", "job", self.id))
        assert found, field
        return found[1]

    def set_time_limit(self, minutes: int) -> None:
        output("scontrol", "update", f"JobId={self.id}", f"TimeLimit={minutes}")

    def has_ended(self) -> bool:
        return self["JobState"] in ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT")

    def wait(self) -> str:
        """Gives its last state."""
        wait_for("the job's end", self.has_ended)
        return self["JobState"]
