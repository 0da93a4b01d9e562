"""`capture="full"` hands to Dynamo what a rehearsal cannot take."""

import gc
import io
import re
import sys
import time
import types
import weakref

import pytest
import torch
from _torch_accel.capture import full
from captures import Around, follows_stock, is_whole, row
from helpers import assert_same, counted, stock

import torch_accel


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def terminal(monkeypatch):
    """It also sets the option, and lets no timing end the tracing."""
    torch.compiler.reset()
    monkeypatch.setattr(full, "TIMED_CALLS", 0)
    monkeypatch.setattr(full, "CAPTURED_SHARE", 1)
    terminal = Terminal()
    monkeypatch.setattr(full, "sys", types.SimpleNamespace(stderr=terminal, modules=sys.modules))
    with torch_accel.options(capture="full"):
        yield terminal


LAST = None


def logs(self, x):
    global LAST
    LAST = self.layer(x).tanh()
    return LAST


def test_a_terminal_hears_of_the_tracing(terminal):
    model = Around(logs)
    counts = follows_stock(model, row(), calls=6)
    assert (counts["fusion_groups"], counts["pim_ops"]) == (1, 2)
    assert model(row()) is LAST
    assert re.fullmatch(
        r"torch_accel: tracing Around, .*\ntorch_accel: traced Around in \d+\.\d s\n",
        terminal.getvalue(),
    )


def test_what_a_rehearsal_takes_is_not_traced(terminal):
    assert is_whole(follows_stock(Around(lambda self, x: self.layer(x).tanh()), row()))
    follows_stock(torch.nn.ReLU(), row())
    assert terminal.getvalue() == ""


def test_a_module_whose_time_is_in_plans_is_not_traced(terminal, monkeypatch):
    monkeypatch.setattr(full, "CAPTURED_SHARE", 0.7)
    blocks = torch.nn.ModuleList(torch.nn.Linear(1024, 1024) for _ in range(3))
    model = Around(lambda self, x: print(end="") or [f(x) for f in self.blocks], blocks=blocks)
    counts = follows_stock(model, torch.randn(1, 1024), calls=full.WATCHED_CALLS + 8)
    assert (counts["captured_calls"], terminal.getvalue()) == (3, "")


def test_a_new_hook_is_noticed(terminal):
    model, x = Around(logs), row()
    assert follows_stock(model, x, calls=6)["fusion_groups"] == 1
    model.layer.register_forward_hook(lambda _, args, y: y + 1)
    assert follows_stock(model, x, calls=2)["fusion_groups"] == 1


def test_a_growing_cache_is_traced_once(terminal):
    def body(self, x, cache):
        return torch.cat([cache, logs(self, x)])

    model, cache = Around(body), torch.zeros(2, 8)
    for _ in range(10):
        want = stock(model, x := row(), cache)
        cache, counts = counted(model, x, cache)
        assert_same(cache, want)
    assert (counts["fusion_groups"], terminal.getvalue().count("traced")) == (1, 1)


def test_a_module_that_keeps_being_traced_goes_back(terminal):
    def body(self, x, name):
        return logs(self, x) * len(name)

    model = Around(body)
    for length in range(12):
        counts = follows_stock(model, row(), "x" * length, calls=1)
    assert (counts["fusion_groups"], counts["captured_calls"]) == (0, 1)
    assert 'goes back to capture="auto": it keeps being traced' in terminal.getvalue()


def test_a_module_that_is_slower_goes_back(terminal, monkeypatch):
    run = full.Compiled._run
    monkeypatch.setattr(full, "TIMED_CALLS", 2)
    monkeypatch.setattr(full.Compiled, "_run", lambda *args: time.sleep(0.05) or run(*args))
    assert follows_stock(Around(logs), row(), calls=16)["fusion_groups"] == 0
    assert "it is slower" in terminal.getvalue()


def test_a_module_that_dynamo_fails_on_goes_back(terminal, monkeypatch):
    monkeypatch.setattr("_torch_accel.dynamo.fuse", lambda _: 1 / 0)
    model = Around(logs)
    counts = follows_stock(model, row(), calls=8)
    assert (counts["fusion_groups"], counts["captured_calls"]) == (0, 1)
    assert "goes back" in terminal.getvalue()


def test_a_traced_model_is_collected(terminal):
    model = Around(logs)
    assert follows_stock(model, row(), calls=6)["fusion_groups"] == 1
    gone = weakref.ref(model.layer.weight)
    del model
    gc.collect()
    assert gone() is None
