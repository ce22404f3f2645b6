"""Small PyTorch models of three kinds, each with an example, its open sizes, and inputs of other sizes."""

import torch
from torch import nn
from torch.export import Dim


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU())
        self.block, self.drop, self.head = nn.Conv2d(6, 6, 3, padding=1, groups=2), nn.Dropout(), nn.Linear(6, 4)
        self.stem[1].running_mean.normal_()

    def forward(self, image):
        x = self.stem(image)
        return self.head(self.drop((x + self.block(x)).mean((2, 3))))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.encoder = nn.Embedding(50, 16), nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)

    def forward(self, tokens, padding):
        hidden = self.encoder(self.embed(tokens), src_key_padding_mask=padding)
        return {"hidden": hidden, "pooled": hidden[:, 0]}


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(3, 4, batch_first=True, bidirectional=True), nn.GRU(8, 5, batch_first=True)

    def forward(self, steps):
        y, last = self.gru(self.lstm(steps)[0])
        return y.flatten(1).sum(1) / y.shape[1], last


def _text(batch, length):
    return {"tokens": torch.randint(50, (batch, length)), "padding": torch.arange(length).repeat(batch, 1) > length - 3}


def make(kind):
    """The module, its example, its dynamic shapes, and other inputs."""
    torch.manual_seed(0)
    module, example, other, axes = {
        "cnn": (Cnn(), {"image": torch.randn(2, 3, 8, 9)}, {"image": torch.randn(3, 3, 11, 5)}, (0, 2, 3)),
        "transformer": (Transformer(), _text(2, 6), _text(3, 9), (0, 1)),
        # torch.export.export cannot leave a recurrent layer's steps open.
        "recurrent": (Recurrent(), {"steps": torch.randn(2, 6, 3)}, {"steps": torch.randn(5, 6, 3)}, (0,)),
    }[kind]
    return module.eval(), tuple(example.values()), {name: dict.fromkeys(axes, Dim.DYNAMIC) for name in example}, other
