"""The command line that both training scripts take."""

import argparse


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--resume", help="a checkpoint to start from")
    parser.add_argument("--fault-at", type=int, help="an illegal access here, unless resumed")
    parser.add_argument("--bad-shape-at", type=int, help="a batch of the wrong width here")
    return parser.parse_args()
