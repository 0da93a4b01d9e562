"""Under `auto` the switch may cost at most 5%, at its rule's edges and where it cannot help."""

import pytest
from race import race

CASES = {
    "nn.LSTM, hidden 8, sequence of 100": ("lstm", {"hidden": 8, "steps": 100}, 1),
    "nn.LSTM, hidden 1024, sequence of 20": ("lstm", {"hidden": 1024, "steps": 20}, 2),
    "nn.LSTM, hidden 128, batch 8": ("lstm", {"hidden": 128, "steps": 100, "batch": 8}, 2),
    "nn.LSTM, hidden 512, batch 8": ("lstm", {"hidden": 512, "steps": 50, "batch": 8}, 1),
    "nn.LSTM, hidden 64, batch 64 (aten)": ("lstm", {"hidden": 64, "steps": 10, "batch": 64}, 1),
    "nn.LSTM with gradients (aten)": ("lstm", {"hidden": 32, "steps": 4, "grad": True}, 1),
    "nn.LSTMCell, hidden 1024": ("lstm_cell", {"hidden": 1024}, 2),
    "nn.LSTMCell, hidden 256, batch 8": ("lstm_cell", {"hidden": 256, "batch": 8}, 2),
    "nn.LSTMCell with weight norm": ("lstm_cell", {"hidden": 256, "weight_norm": True}, 1),
    "tiny conv net, eager (aten)": ("tiny_convnet", {"form": "eager"}, 1),
    "tiny conv net, scripted (aten)": ("tiny_convnet", {"form": "scripted"}, 1),
    "tiny conv net, frozen (aten)": ("tiny_convnet", {"form": "frozen"}, 1),
}


@pytest.mark.parametrize("name", CASES)
def test_switch_costs_at_most_five_percent(stock, switched, report, name):
    workload, arguments, threads = CASES[name]
    result = race(stock, switched, workload, arguments, threads=threads, rounds=31)
    report(f"{name}, {threads} thread{'s' * (threads > 1)}", result)
    assert result.speedup >= 1 / 1.05
