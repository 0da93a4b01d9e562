"""Helpers for the tests of capture."""

import copy

import torch
from helpers import assert_same, counted, stock
from torch import nn

import torch_accel

# A change must be captured again within so many calls.
CALLS = 20


class Around(nn.Module):
    """Runs `body(self, *arguments)` as its forward."""

    def __init__(self, body, **attributes):
        super().__init__()
        self.layer, self.body = nn.Linear(8, 8), body
        for name, value in attributes.items():
            setattr(self, name, value)
        self.eval()

    def forward(self, *args, **kwargs):
        return self.body(self, *args, **kwargs)


def row():
    return torch.randn(1, 8)


def is_whole(counts):
    """Whether the outermost module ran as a plan; a lone layer has no light ops beside it."""
    return counts["captured_calls"] == 1 and counts["pim_ops"] + counts["texture_ops"] > 1


def follows_stock(model, *args, calls=CALLS, **kwargs):
    """For a model without state. Returns the last call's counters."""
    want = stock(lambda: model(*args, **kwargs))
    for _ in range(calls):
        got, counts = counted(lambda: model(*args, **kwargs))
        assert_same(got, want)
    return counts


def streams_like_stock(model, make_input=row, calls=CALLS):
    """Returns the last call's counters, and a twin that has run on stock."""
    twin = copy.deepcopy(model)
    for _ in range(calls):
        x = make_input()
        got, counts = counted(model, x.clone())
        assert_same(got, stock(twin, x.clone()))
    assert_same([*model.buffers()], [*twin.buffers()])
    return counts, twin


def reason_for(model, *args):
    """Why the model itself is not captured."""
    return next(c.reason for c in torch_accel.explain(model, *args).captures if c.module == "")
