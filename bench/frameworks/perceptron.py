"""Linear layers with AdamW, enough of them to fill an 80 GB card."""

import random
import time
from collections.abc import Callable

import torch
from device import OnDevice
from job import Job
from torch import nn


class Training(OnDevice):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.width, self.batch, layers = (128, 256, 4) if job.tiny else (8192, 4096, job.layers)
        self.micro_batches = 1 if job.parts == ["full"] else 8
        torch.zeros(1, device=self.device)
        self.context_made = time.monotonic()
        with self.device:
            self.model = nn.ModuleList(nn.Linear(self.width, self.width) for _ in range(layers))
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-6)
        self._draw_weights()

    def _draw_weights(self) -> None:
        torch.manual_seed(0)
        for layer in self.model:
            nn.init.normal_(layer.weight, std=self.width**-0.5)  # Nothing vanishes with depth.
            nn.init.zeros_(layer.bias)
        self.wait()

    def reset(self) -> None:
        """Leaves the state and the allocator as in a process that has not trained yet."""
        self.optimizer.state.clear()
        if self.on_gpu:
            torch.cuda.empty_cache()
        self._draw_weights()

    def step(self, in_forward_pass: Callable[[], None] | None = None) -> str:
        """Gives the loss, exactly. `in_forward_pass` is called once, at a random layer."""
        draw = random.SystemRandom().randrange
        place = (draw(self.micro_batches), draw(len(self.model))) if in_forward_pass else None
        total = torch.zeros((), device=self.device)
        for micro_batch in range(self.micro_batches):
            hidden = torch.randn(self.batch, self.width, device=self.device)
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.on_gpu):
                for depth, layer in enumerate(self.model):
                    if in_forward_pass and (micro_batch, depth) == place:
                        in_forward_pass()
                    hidden = layer(hidden)
            loss = hidden.float().square().mean() / self.micro_batches
            loss.backward()
            total += loss.detach()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return total.item().hex()

    def write_wildly(self) -> None:
        self.model[len(self.model) // 2].weight.data[3, 5].fill_(1.0)

    def tensors(self) -> list[torch.Tensor]:
        """The weights and their moments."""
        states = [self.optimizer.state.get(weight, {}) for weight in self.model.parameters()]
        moments = [state[name] for state in states if state for name in ("exp_avg", "exp_avg_sq")]
        return [weight.detach() for weight in self.model.parameters()] + moments

    def fingerprint(self) -> int:
        """Over every bit of `tensors`."""
        sums = [tensor.view(torch.int64).sum() for tensor in self.tensors()]
        return hash(tuple(torch.stack(sums).tolist()))

    def link_rate(self) -> float:
        """Bytes a second from pinned memory."""
        source = torch.zeros(1 << (29 if self.on_gpu else 20), dtype=torch.uint8)
        source = source.pin_memory() if self.on_gpu else source
        target, seconds = torch.empty(source.shape, dtype=source.dtype, device=self.device), []
        for _ in range(5):
            began = time.perf_counter()
            target.copy_(source, non_blocking=True)
            self.wait()
            seconds.append(time.perf_counter() - began)
        return source.nbytes / min(seconds)

    def memory(self) -> dict[str, int]:
        if not self.on_gpu:
            return {}
        return {
            "reserved": torch.cuda.memory_reserved(),
            "free": torch.cuda.mem_get_info()[0],
            "retries": torch.cuda.memory_stats().get("num_alloc_retries", 0),
        }
