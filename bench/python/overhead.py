"""Measures Python's share of a step and of a snapshot, for the tensors of GPT-2 with AdamW.

That share depends on how many tensors there are and not on their size, so they are tiny here and
no GPU is needed. The figures include the library's own work for each entry.
"""

import statistics
import time

import torch
from torch import nn

import relight

LAYERS, WIDTH, STEPS, SNAPSHOT_EVERY = 12, 2, 10_000, 10


def gpt2() -> nn.Module:
    def block() -> nn.Module:
        def part() -> nn.Module:
            return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH), nn.Dropout())

        return nn.Sequential(nn.LayerNorm(WIDTH), part(), nn.LayerNorm(WIDTH), part())

    embeddings = [nn.Embedding(WIDTH, WIDTH) for _ in range(2)]
    return nn.Sequential(*embeddings, *(block() for _ in range(LAYERS)), nn.LayerNorm(WIDTH))


def main() -> None:
    relight.supervise()
    model = gpt2()
    optimizer = torch.optim.AdamW(model.parameters())
    sum(p.sum() for p in model.parameters()).backward()
    optimizer.step()
    optimizer.zero_grad()

    options = {"snapshot_every": SNAPSHOT_EVERY, "fresh": True}
    times = []
    with relight.Run("runs/overhead", model=model, optimizer=optimizer, options=options) as run:
        left = time.perf_counter()
        for _ in run.steps(STEPS):
            times.append(time.perf_counter() - left)
            left = time.perf_counter()

    times.sort()
    plain = STEPS - STEPS // SNAPSHOT_EVERY
    print(f"{4 * len(list(model.parameters()))} tensors")
    print(f"step with no snapshot: {statistics.median(times[:plain]) * 1e6:.1f} us")
    print(f"step with a snapshot: {statistics.median(times[plain:]) * 1e3:.2f} ms")


if __name__ == "__main__":
    main()
