"""Small models that several test files share."""

import torch
from helpers import with_statistics
from torch import nn


class Reader(nn.Module):
    """Convs, then an op that no engine has, then an LSTM and a linear layer."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1),
            nn.BatchNorm2d(8),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
            nn.Conv2d(8, 8, 3, padding=1),
        )
        self.lstm = nn.LSTM(32, 16, batch_first=True)
        self.head = nn.Linear(16, 5)
        with_statistics(self)

    def forward(self, x):
        columns = self.features(x).permute(0, 3, 1, 2).flatten(2)
        y, _ = self.lstm(torch.cumsum(columns, 1))
        return self.head(y[:, -1])

    @staticmethod
    def example(width=12):
        return torch.randn(1, 3, 8, width)
