"""Small models with a task each, and a loop that trains them on any device."""

import torch
import torch.nn.functional as F
from torch import nn

TOKENS, CLASSES = 100, 10


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.into, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        heads = self.into(self.first_norm(x)).unflatten(2, (3, self.heads, -1))
        mixed = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.second_norm(x))


class Transformer(nn.Module):
    """With blocks of its own, or PyTorch's."""

    def __init__(self, width, stock_blocks=False):
        super().__init__()
        self.tokens, self.places = nn.Embedding(TOKENS, width), nn.Embedding(64, width)
        self.blocks = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(width, 4, 4 * width, dropout=0, batch_first=True)
                if stock_blocks
                else Block(width, 4)
                for _ in range(2)
            )
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, TOKENS)

    def forward(self, tokens):
        places = torch.arange(tokens.shape[1], device=tokens.device)
        x = self.blocks(self.tokens(tokens) + self.places(places))
        return self.head(self.norm(x)).flatten(0, 1)


class Recurrent(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.tokens, self.head = nn.Embedding(TOKENS, width), nn.Linear(width, TOKENS)
        self.lstm = nn.LSTM(width, width, 2, batch_first=True)

    def forward(self, tokens):
        return self.head(self.lstm(self.tokens(tokens))[0]).flatten(0, 1)


def _cnn(width):
    def stage(inputs, outputs, pool):
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(), pool

    return nn.Sequential(
        *stage(3, width // 4, nn.MaxPool2d(2)),
        *stage(width // 4, width // 2, nn.AvgPool2d(2)),
        *stage(width // 2, width, nn.AdaptiveAvgPool2d(1)),
        nn.Flatten(),
        nn.Linear(width, CLASSES),
    )


class Training:
    """Calling it makes one step and returns the loss. `side` is a length, or an image's side."""

    def __init__(self, name, device, width=64, batch=8, side=32, **optimiser_settings):
        torch.manual_seed(0)
        if name == "cnn":
            self.model = _cnn(width).to(device)
            self.optimiser = torch.optim.SGD(
                self.model.parameters(), 0.02, momentum=0.9, **optimiser_settings
            )
            batches = [(torch.randn(batch, 3, side, side), torch.randint(CLASSES, (batch,)))]
        else:
            model = Recurrent(width) if name == "lstm" else Transformer(width, name == "encoder")
            self.model = model.to(device)
            self.optimiser = torch.optim.Adam(self.model.parameters(), 3e-3, **optimiser_settings)
            texts = torch.randint(TOKENS, (2, batch, side))
            batches = [(text, (text + 1).flatten() % TOKENS) for text in texts]
        self.batches, self.device, self.steps = batches, device, 0

    @torch.enable_grad()
    def __call__(self):
        x, target = self.batches[self.steps % len(self.batches)]
        self.steps += 1
        self.optimiser.zero_grad()
        loss = F.cross_entropy(self.model(x.to(self.device)), target.to(self.device))
        loss.backward()
        self.optimiser.step()
        return loss.detach()
