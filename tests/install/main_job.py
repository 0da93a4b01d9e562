"""An unchanged script. It prints which engines ran, having checked their numbers."""

import sys

import torch

torch.manual_seed(0)
lstm, conv = torch.nn.LSTM(8, 8), torch.nn.Conv2d(3, 4, 3)
with torch.no_grad():
    for model, x in [(lstm, torch.randn(5, 1, 8)), (conv, torch.randn(1, 3, 8, 8))]:
        got = model(x)[0]
        # No engine takes float64.
        assert (got - model.double()(x.double())[0]).abs().max() < 1e-4

native = sys.modules.get("_torch_accel._C")
counts = native.stats() if native else {}
print(*(engine for engine in ("pim", "texture") if counts.get(f"{engine}_ops")))
