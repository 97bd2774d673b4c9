import pytest
import torch
import torch.nn.functional as F

import aotc

from .dynamic import check

SIZES = [(4, 7), (1, 37), (35, 3)]


def test_losses_and_distances():
    def cases(x, y):
        signs = y.sign()
        return {
            "mse": F.mse_loss(x, y),
            "huber": F.huber_loss(x, y, "none", 0.5),
            "bce": F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), y.abs()),
            "logits": F.binary_cross_entropy_with_logits(x, y.sigmoid(), pos_weight=y[0].abs()),
            "kl": F.kl_div(x.log_softmax(1), y.softmax(1), reduction="sum"),
            "cosine": F.cosine_embedding_loss(x, y, signs[:, 0]),
            "triplet": F.triplet_margin_loss(x, y, signs, p=3, swap=True),
            "similarity": F.cosine_similarity(x, y[:1]),
            "pairwise": F.pairwise_distance(x, y, 1),
            "cdist": torch.cdist(x, y, torch.inf),
        }

    check(cases, lambda n, c: [torch.randn(n, c), torch.randn(n, c)], SIZES)


def test_losses_over_classes():
    def cases(x, labels, w):
        flat = x[:, :, 0]
        return {
            "weighted": F.cross_entropy(x, labels, w, ignore_index=1),
            "smoothed": F.cross_entropy(x[:, :2], labels % 2, w[:2], label_smoothing=0.2),
            "each": F.nll_loss(flat, labels[:, 0], reduction="none"),
            "shares": F.cross_entropy(flat[:, :2], x[:, :2, 1].softmax(1), w[:2]),
            "margin": F.multi_margin_loss(flat, labels[:, 0], 2, weight=w),
            "one_hot": F.one_hot(labels, 37),
        }

    def inputs(n, c):
        return [torch.randn(n, c, 5), torch.randint(c, (n, 5)), torch.rand(c)]

    model = check(cases, inputs, SIZES)
    x, labels, w = inputs(2, 4)
    labels[1, 0] = 4
    with pytest.raises(aotc.Error, match="index 4 is out of range"):
        model([x, labels, w])


def test_bags_of_embeddings():
    table = torch.randn(9, 21)
    table[4, 2] = torch.nan

    def cases(ids, offsets, weights):
        return {
            "sum": F.embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=weights),
            "mean": F.embedding_bag(ids, table, offsets, mode="mean", padding_idx=-2),
            "max": torch.embedding_bag(table, ids, offsets, mode=2),
            "last": F.embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True),
            "gradient": torch.ops.aten.embedding_dense_backward(table[ids], ids, 10, 3, True),
        }

    def inputs(count, bags):
        offsets = torch.randint(count + 1, (bags,)).sort().values
        offsets[0], offsets[-1] = 0, count
        return [torch.randint(9, (count,)), offsets, torch.randn(count)]

    model = check(cases, inputs, [(20, 5), (3, 8), (100, 3)])
    ids, offsets, weights = inputs(10, 4)
    for wrong in ([1, 2, 3, 10], [0, 5, 4, 10], [0, 2, 3, 11]):
        with pytest.raises(aotc.Error, match="offsets of bags must ascend"):
            model([ids, torch.tensor(wrong), weights])
    with pytest.raises(aotc.Error, match="index 9 is out of range"):
        model([torch.full_like(ids, 9), offsets, weights])


def test_bags_of_one_length():
    table = torch.randn(9, 37)
    table[4, 2] = torch.nan

    def cases(ids, weights):
        flat, few = ids.flatten(), ids[:, :2].flatten()

        def starts():
            return torch.arange(0, few.numel(), 2)

        moved = starts()
        moved[1:] -= 1
        return {
            "sum": F.embedding_bag(ids, table, mode="sum", per_sample_weights=weights),
            "mean": F.embedding_bag(ids[:, :2], table, mode="mean", padding_idx=4),
            "narrow": F.embedding_bag(ids[:, :3], table[:, :1].contiguous()),
            "max": F.embedding_bag(ids[:, :2], table, mode="max"),
            "long last": F.embedding_bag(flat, table, starts()),
            "last is the end": F.embedding_bag(
                few, table, torch.arange(0, few.numel() + 1, 2), include_last_offset=True
            ),
            "moved": F.embedding_bag(few, table, moved),
        }

    def inputs(bags):
        return [torch.randint(9, (bags, 5)), torch.randn(bags, 5)]

    model = check(cases, inputs, [(6,), (3,), (70,)])
    with pytest.raises(aotc.Error, match="index 9 is out of range"):
        model([torch.full((3, 5), 9), torch.randn(3, 5)])
