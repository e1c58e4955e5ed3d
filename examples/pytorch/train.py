"""Trains a small character-level GPT on Python's own reference manual, and survives faults.

python train.py --dir runs/gpt
RELIGHT_INJECT=illegal_address@30 python train.py --dir runs/faulted    # The same digest.
"""

import argparse
import os
from pydoc_data.topics import topics

import relight

# First, so that the process which becomes the supervisor imports little. With one seed for all
# runs, their digests can be compared.
relight.supervise(seed=0)
os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # For deterministic products.

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

CONTEXT, WIDTH, ACCUMULATED = 32, 48, 2


class Gpt(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(128, WIDTH)
        self.places = nn.Parameter(torch.zeros(CONTEXT, WIDTH))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(WIDTH, 128, bias=False)
        self.head.weight = self.tokens.weight
        nn.init.normal_(self.tokens.weight, std=0.05)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        """The loss in predicting each character from those before it."""
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, text.device)
        hidden = self.tokens(text[:, :-1]) + self.places
        for block in self.blocks:
            hidden = block(hidden, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(hidden).flatten(0, 1), text[:, 1:].flatten())


def passages(count: int) -> TensorDataset:
    text = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")
    return TensorDataset(torch.tensor(list(text)).unfold(0, CONTEXT + 1, CONTEXT)[:count])


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small GPT, and survives faults.")
    parser.add_argument("--dir", default="runs/pytorch")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--passages", type=int, default=4000)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    device = torch.device(arguments.device)
    on_gpu = device.type == "cuda"
    torch.use_deterministic_algorithms(True)  # Only for equal digests; recovery does not need it.

    training, held_out = random_split(passages(arguments.passages), [0.9, 0.1])
    loader = DataLoader(training, batch_size=16, shuffle=True, num_workers=1, pin_memory=on_gpu)
    validation = held_out[:][0].to(device)
    model = Gpt().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)
    scaler = torch.amp.GradScaler(device.type)

    def train_step(text: torch.Tensor, update: bool) -> None:
        with torch.autocast(device.type, torch.float16, enabled=on_gpu):
            loss = model(text.to(device, non_blocking=True))
        scaler.scale(loss / ACCUMULATED).backward()
        if update:
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    state = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "scaler": scaler}
    with relight.Run(arguments.dir, **state) as run:
        run.state.best = float("inf")
        if relight.is_standby():  # A first step is slow. The restore undoes this one.
            train_step(training[:16][0], update=True)

        for epoch in run.epochs(arguments.epochs):
            model.train()
            for (text,) in run.batches(loader):
                train_step(text, update=(run.step + 1) % ACCUMULATED == 0)
            scheduler.step()

            model.eval()
            with torch.no_grad():
                loss = model(validation).item()
            run.state.best = min(run.state.best, loss)
            run.metric("validation_loss", loss)
            print(f"epoch {epoch}: validation loss {loss:.4f}")

        print(f"best validation loss {run.state.best:.4f}")
        print(f"state digest {run.digest()}")


if __name__ == "__main__":
    main()
