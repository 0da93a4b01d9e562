import statistics

import pytest
import workloads
from race import race

HIDDEN_SIZES = (128, 256, 512, 1024)


def geometric_mean(stock, switched, report, label, workload, arguments):
    speedups = []
    for hidden in HIDDEN_SIZES:
        result = race(stock, switched, workload, {"hidden": hidden, **arguments}, threads=1)
        report(f"{label}, hidden {hidden}, 1 thread", result)
        assert result.counts["pim_ops"] == 1
        assert result.late_weight_loads == 0
        speedups.append(result.speedup)
    mean = statistics.geometric_mean(speedups)
    report("  geometric mean", mean)
    return mean


@pytest.mark.parametrize(("steps", "target"), [(100, 1.4), (1, 6.0)])
def test_lstm(stock, switched, report, steps, target):
    label = f"nn.LSTM, sequence of {steps}"
    assert geometric_mean(stock, switched, report, label, "lstm", {"steps": steps}) >= target


def test_lstm_cell(stock, switched, report):
    assert geometric_mean(stock, switched, report, "nn.LSTMCell", "lstm_cell", {}) >= 1


def test_silero_vad(stock, switched, report):
    try:
        workloads.assets.silero_vad_file()
        workloads.assets.recording()
    except workloads.assets.UnavailableError as error:
        pytest.skip(str(error))
    result = race(stock, switched, "silero_vad", {}, threads=1)
    report("Silero VAD, 7 s of audio, 1 thread", result)
    assert result.counts["pim_ops"] > 0
    assert result.speedup >= 0.95
