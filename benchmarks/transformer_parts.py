"""Jobs that each show one limit of a transformer's speed."""

import time
from types import SimpleNamespace

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from transformer_models import inputs_of, load

# SmolLM2's sizes.
LAYERS, WIDTH, KEY_WIDTH, MLP_WIDTH, VOCABULARY = 30, 576, 192, 1536, 49152
DECODER_WEIGHTS = WIDTH * (LAYERS * (2 * WIDTH + 2 * KEY_WIDTH + 3 * MLP_WIDTH) + VOCABULARY)


def _linear(inputs, outputs):
    layer = nn.Linear(inputs, outputs, bias=False)
    layer.weight.data /= 4  # Keeps the values near 1 through all the layers.
    return layer


class _Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.out = (_linear(WIDTH, WIDTH) for _ in "ab")
        self.key, self.value = (_linear(WIDTH, KEY_WIDTH) for _ in "ab")
        self.gate, self.up = (_linear(WIDTH, MLP_WIDTH) for _ in "ab")
        self.down = _linear(MLP_WIDTH, WIDTH)

    def forward(self, x):
        query, key, value = self.query(x), self.key(x), self.value(x)
        x = x + self.out(query + torch.cat([key, value, key], -1))
        return x + self.down(self.gate(x) * self.up(x))


def decoder_products(dtype):
    """A step's products and little else. The weights are float32, with values that fit `dtype`."""
    model = nn.Sequential(*(_Layer() for _ in range(LAYERS)), _linear(WIDTH, VOCABULARY))
    model, x = model.to(getattr(torch, dtype)).float().eval(), torch.randn(1, WIDTH)
    return lambda: model(x)


def sentences():
    """A job takes its sentence's length in tokens."""
    model, tokens = load("MiniLM"), torch.randint(1000, 20000, (1, 512))

    def embed(length):
        ids = tokens[:, :length].clone()
        types, mask = torch.zeros_like(ids), torch.ones_like(ids)
        return model(input_ids=ids, token_type_ids=types, attention_mask=mask).last_hidden_state

    return embed


def decode_steps(longest):
    """A job is a step after so many cached tokens. Unless it follows on, its cache is made up."""
    from transformers import DynamicCache

    model, token, cache = load("SmolLM2"), torch.tensor([[100]]), DynamicCache()
    made_up = torch.randn(LAYERS, 2, 1, model.config.num_key_value_heads, longest, 64)

    def step(cached=longest):
        nonlocal cache
        if cache.get_seq_length() != cached:
            cache = DynamicCache((keys, values) for keys, values in made_up[..., :cached, :])
        return model(token, cache=cache).logits

    return step


def token_times(count):
    """A job gives the seconds that each of SmolLM2's tokens took."""
    model, inputs = load("SmolLM2"), inputs_of("SmolLM2")

    def generate():
        stamps = []  # The prompt's is the first.
        clock = SimpleNamespace(put=lambda _: stamps.append(time.perf_counter()), end=lambda: None)
        model.generate(
            **inputs, min_new_tokens=count, max_new_tokens=count, do_sample=False, streamer=clock
        )
        return np.diff(stamps)

    return generate


def attention(queries, keys, heads, key_heads):
    query, (key, value) = torch.randn(1, heads, queries, 64), torch.randn(2, 1, key_heads, keys, 64)
    return lambda: F.scaled_dot_product_attention(query, key, value, enable_gqa=heads != key_heads)
