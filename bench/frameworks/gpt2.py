"""GPT-2 124M with AdamW, from random weights, on random tokens."""

import torch
from device import OnDevice
from job import Job
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

HEAD_WIDTH = 64


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.project_out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width),
            nn.GELU("tanh"),
            nn.Linear(4 * width, width),
        )

    def forward(self, hidden: Tensor) -> Tensor:
        batch, length, width = hidden.shape
        query, key, value = (
            part.view(batch, length, -1, HEAD_WIDTH).transpose(1, 2)
            for part in self.project_in(hidden).split(width, dim=2)
        )
        attended = scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self.project_out(attended.transpose(1, 2).reshape(hidden.shape))
        return hidden + self.mlp(hidden)


class Gpt2(nn.Module):
    def __init__(self, vocabulary: int, length: int, width: int, depth: int) -> None:
        super().__init__()
        self.tokens = nn.Parameter(0.02 * torch.randn(vocabulary, width))
        self.positions = nn.Parameter(0.01 * torch.randn(length, width))
        self.layers = nn.Sequential(*(Layer(width) for _ in range(depth)), nn.LayerNorm(width))

    def forward(self, text: Tensor) -> Tensor:
        hidden = nn.functional.embedding(text, self.tokens) + self.positions
        return self.layers(hidden) @ self.tokens.T


class Training(OnDevice):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # The vocabulary is padded from 50257, as is usual, since that makes a step faster.
        self.vocabulary, length, width, depth = (
            (64, 16, 64, 1) if job.tiny else (50304, 1024, 768, 12)
        )
        self.text_shape = (job.batch, length + 1)
        with self.device:
            self.model = Gpt2(self.vocabulary, length, width, depth)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)

    def step(self) -> None:
        """Ends by reading the loss, so no host time between two steps can hide behind the GPU."""
        text = torch.randint(self.vocabulary, self.text_shape, device=self.device)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.on_gpu):
            scores = self.model(text[:, :-1])
            loss = cross_entropy(scores.view(-1, self.vocabulary), text[:, 1:].reshape(-1))
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        loss.item()

    def tensors(self) -> dict[str, Tensor]:
        """All of the state, flat."""
        flat = {}
        for name, parameter in self.model.named_parameters():
            flat[name] = parameter.detach()
            for field, tensor in self.optimizer.state[parameter].items():
                flat[f"{name}:{field}"] = tensor
        return flat
