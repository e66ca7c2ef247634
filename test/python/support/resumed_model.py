"""A small model with each kind of weight that a checkpoint must hold."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self, words=11, dropout=0.2, scale=None):
        super().__init__()
        self.table = nn.Embedding(words, 16)
        self.qkv = nn.Linear(16, 48)
        self.frozen = nn.Linear(16, 16, bias=False).requires_grad_(False)
        self.gain = nn.Parameter(torch.ones(1))
        self.norm = nn.BatchNorm1d(5)
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(16, words, bias=False)
        self.head.weight = self.table.weight
        scale = torch.linspace(0.5, 1.5, 80) if scale is None else scale
        self.register_buffer("scale", scale, persistent=False)

    def forward(self, ids):
        x = self.frozen(self.table(ids)) * self.scale.view(5, 16)
        q, k, v = self.qkv(x).unflatten(-1, (3, 4, 4)).unbind(2)
        logits = self.head(self.dropout(self.norm((q * k + v).flatten(2))) * self.gain)
        return nn.functional.cross_entropy(logits.flatten(0, 1), ids.flatten())


def make_optimizer(model, kind=torch.optim.AdamW):
    groups = [{"params": [x for x in model.parameters() if x.ndim == n]} for n in (1, 2)]
    return kind(groups, lr=1e-2, eps=1e-4)


def draw(step):
    return torch.randint(11, (7, 5), generator=torch.Generator().manual_seed(step))
