"""Small models to train, each with a function that makes a batch."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

Batch = tuple[torch.Tensor, torch.Tensor]


class Transformer(nn.Module):
    def __init__(self, width: int, layers: int, words: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 4, 4 * width, 0.0, "gelu", batch_first=True)
            for _ in range(layers)
        )
        self.head = nn.Linear(width, words)

    def forward(self, ids: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        x = self.embedding(ids)
        for layer in self.layers:
            x = layer(x)
        return F.cross_entropy(self.head(x).flatten(0, 1), targets.flatten())


class ConvNet(nn.Module):
    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        blocks: list[nn.Module] = []
        for n in range(layers):
            blocks += [nn.Conv2d(width if n else 3, width, 3, padding=1, bias=False)]
            blocks += [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
            blocks += [nn.MaxPool2d(2)] if n % 2 else []
        self.features = nn.Sequential(*blocks)
        self.head = nn.Linear(width, 10)

    def forward(self, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(self.head(self.features(images).mean((2, 3))), labels)


def transformer(scale: int) -> tuple[nn.Module, Callable[[], Batch]]:
    def batch() -> Batch:
        ids = torch.randint(100, (8, 32 * scale))
        return ids, ids.roll(1, 1)

    return Transformer(64 * scale, 2 * scale, 100), batch


def conv_net(scale: int) -> tuple[nn.Module, Callable[[], Batch]]:
    def batch() -> Batch:
        return torch.randn(8 * scale, 3, 16 * scale, 16 * scale), torch.randint(10, (8 * scale,))

    return ConvNet(16 * scale, 2 + scale), batch


TRAINEES = {"transformer": transformer, "conv net": conv_net}
