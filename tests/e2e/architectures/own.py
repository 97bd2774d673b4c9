"""Common architectures that no library here publishes. Each can make its own inputs."""

import torch
from torch import nn

WORDS = 100


class Tagger(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.words = nn.Embedding(WORDS, 24)
        self.recurrent = layer(24, 20, num_layers=2, bidirectional=True, batch_first=True)
        self.tags = nn.Linear(40, 9)

    def forward(self, words):
        return self.tags(self.recurrent(self.words(words))[0]).log_softmax(-1)

    def inputs(self, batch):
        return {"words": torch.randint(WORDS, (batch, 11))}


class Recommender(nn.Module):
    """Bags of embeddings and dense features, which interact in pairs, as in DLRM."""

    def __init__(self):
        super().__init__()
        self.dense = nn.Sequential(nn.Linear(13, 32), nn.ReLU(), nn.Linear(32, 16))
        self.history = nn.EmbeddingBag(WORDS, 16, mode="mean", padding_idx=0)
        self.bags = nn.ModuleList(nn.EmbeddingBag(WORDS, 16, mode=m) for m in ("sum", "max"))
        self.top = nn.Sequential(nn.Linear(22, 32), nn.ReLU(), nn.Linear(32, 1), nn.Sigmoid())

    def forward(self, dense, history, ids, offsets):
        own = self.dense(dense)
        bags = [bag(ids, offsets) for bag in self.bags]
        features = torch.stack([own, self.history(history), *bags], 1)
        rows, columns = torch.triu_indices(4, 4, 1)
        return self.top(torch.cat([own, (features @ features.mT)[:, rows, columns]], 1))

    def inputs(self, batch):
        lengths = torch.arange(batch) * 5 % 4 + torch.eye(batch, dtype=torch.int64)[0] * 7
        return {
            "dense": torch.randn(batch, 13),
            "history": torch.randint(5, (batch, 6)),
            "ids": torch.randint(WORDS, (int(lengths.sum()),)),
            "offsets": lengths.cumsum(0) - lengths,
        }


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.core = nn.Transformer(32, 4, 2, 2, 48, batch_first=True)
        self.core.encoder.use_nested_tensor = False

    def forward(self, source, target, padding):
        causal = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        return self.core(source, target, tgt_mask=causal, tgt_is_causal=True, **masks)

    def inputs(self, batch):
        return {
            "source": torch.randn(batch, 9, 32),
            "target": torch.randn(batch, 6, 32),
            "padding": torch.arange(9) > 7 - torch.arange(batch)[:, None],
        }


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            convolution = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="reflect")
            return nn.Sequential(convolution, nn.InstanceNorm2d(outputs, affine=True), nn.PReLU())

        self.down = nn.ModuleList([block(3, 8), block(8, 16)])
        self.bottom = block(16, 32)
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 4, 2, 1) for n in (16, 8))
        self.up = nn.ModuleList([block(32, 16), block(16, 8)])

    def forward(self, x):
        skipped = []
        for block in self.down:
            skipped.append(block(x))
            x = nn.functional.max_pool2d(skipped[-1], 2)
        x = self.bottom(x)
        for grow, block in zip(self.grow, self.up, strict=True):
            x = block(torch.cat([grow(x), skipped.pop()], 1))
        return nn.functional.pixel_shuffle(x, 2)

    def inputs(self, batch):
        return {"x": torch.randn(batch, 3, 24, 20)}


MODELS = {
    "lstm_tagger": lambda: Tagger(nn.LSTM),
    "gru_tagger": lambda: Tagger(nn.GRU),
    "recommender": Recommender,
    "transformer": Transformer,
    "unet": UNet,
}
