"""Runs jobs under the real torchrun, on loopback."""

import contextlib
import random
import re
import socket
import sys
from pathlib import Path

from commands import Command, status

from relight import _abi

RANK = Path(__file__).with_name("rank.py")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}


def forking(module="torch._dynamo"):
    """The same agent, whose ranks are forked with `module` loaded. That saves most of the time."""
    agent = f"import gc, {module}, torch.distributed.run as torchrun; gc.freeze(); torchrun.main()"
    return [sys.executable, "-c", agent, "--start-method=fork", "--run-path"]


def alone(ranks):
    return ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]


def supervised(options, *command, **variables):
    return Command(_abi.command(), "run", *options.split(), "--", *command, **LOOPBACK | variables)


def one_machine(dir, options="", arguments="", ranks=4, **loaded):
    launcher = [*forking(**loaded), *alone(ranks)]
    return supervised(f"--snapshot-every=2 {options}", *launcher, RANK, dir, *arguments.split())


def free_port():
    """Below those that the kernel hands out, so that it is still free for a later launch."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", random.SystemRandom().randrange(20000, 29000)))
            return probe.getsockname()[1]


def digests(output):
    return dict(re.findall(r"rank (\d+) .*?digest (\w+)", output))


def faults(dir):
    """From the first machine's journal: step, rank, and the tier and step that it resumed from."""
    keys = ("step", "rank", "tier", "resumed_step")
    # A machine that is slow to hear the cause records the lost peer too.
    causes = [fault for fault in status(dir)["faults"] if fault["kind"] != "communication"]
    return [tuple(fault.get(key) for key in keys) for fault in causes]


def damage(dir, step, rank):
    [path] = dir.glob(f"checkpoints/step-{step:09}*/rank-{rank}.safetensors")
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
