"""What Relight costs a PyTorch trainer, and what a fault costs it, beside the usual tools.

The table goes to stdout, and the workers' output to stderr.
"""

import argparse
import json
import sys
import tempfile
import time
import traceback
from pathlib import Path

import full_card
import parts
import recovery
from job import FULL_LAYERS, Job
from report import Report

# The first two share a process, since one takes a quarter of a minute to start.
MEASURES = [
    (["throughput", "checkpoint"], parts.steady),
    (["restart"], recovery.restart),
    (["standby"], recovery.standby),
    (["torchrun"], recovery.torchrun),
    (["trainer"], recovery.trainer),
    (["trainer-torchrun"], recovery.trainer_under_torchrun),
    (["start"], recovery.first_start),
    *(([name], full_card.measure) for name in full_card.WINDOWS),
]
PARTS = [name for names, _ in MEASURES for name in names]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python bench/frameworks", description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; default: all")
    parser.add_argument("--json", type=Path, help="write the figures here too")
    parser.add_argument("--scratch", type=Path, default=".", help="a folder on the disk to time")
    parser.add_argument("--repeats", type=int, default=2, help="of each fault and checkpoint")
    parser.add_argument("--batch", type=int, default=16, help="sequences in a step")
    parser.add_argument(
        "--seconds", type=float, default=0, help="of timed training in each full-card part"
    )
    parser.add_argument(
        "--layers", type=int, default=FULL_LAYERS, help="on the full card; ballast fills the rest"
    )
    parser.add_argument("--tiny", action="store_true", help="try every part on the CPU")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is named {unknown.pop()}; there are {', '.join(PARTS)}")
    if min(arguments.repeats, arguments.batch, arguments.layers) < 1:
        parser.error("--repeats, --batch and --layers must be at least 1")
    if not arguments.seconds >= 0:
        parser.error("--seconds must not be negative")
    if not arguments.scratch.is_dir():
        parser.error(f"--scratch {arguments.scratch} is no folder")
    return arguments


def main() -> int:
    arguments = parse()
    report = Report()
    for names, measure in MEASURES:
        chosen = [name for name in names if name in (arguments.parts or PARTS)]
        if not chosen:
            continue
        began = time.monotonic()
        with tempfile.TemporaryDirectory(prefix="relight-bench-", dir=arguments.scratch) as folder:
            job = Job(
                Path(folder).resolve(),
                chosen,
                arguments.tiny,
                arguments.batch,
                arguments.repeats,
                arguments.layers,
                arguments.seconds,
            )
            try:
                measure(job, report)
            except Exception as error:  # noqa: BLE001 - The other parts go on.
                traceback.print_exc()
                report.errors.append(f"{', '.join(chosen)}: {error}")
            job.show_logs()
        # After each part, in case the benchmark is cut short.
        print(
            report.table(),
            f"{chosen} took {time.monotonic() - began:.0f} s",
            sep="\n",
            file=sys.stderr,
        )
        if arguments.json:
            arguments.json.write_text(json.dumps(report.json(), indent=2) + "\n")
    print(report.table())
    return 1 if report.errors else 0


sys.exit(main())
