"""Batch 1 beside the peers: median / 99th percentile, us a call

"Speed" is against the faster of ONNX Runtime and OpenVINO. "GB/s" counts every weight that a step
uses, and "limit" is what one thread reads from a working set of that size. "compare" is fp32 with
weights="compare", against the faster peer and then against stock.
"""

import importlib.util
import json
import statistics
from pathlib import Path

import pytest
from race import Entry, race

HIDDEN_SIZES = (128, 256, 512, 1024)
GATES = {"LSTM": 4, "GRU": 3}
NAMES = ("stock", "onnxruntime", "openvino", "fp32", "fp16", "compare")
STEPS = (100, 1)
# The goal and the floor of a geometric mean over the hidden sizes, on one thread.
GOALS = {
    ("LSTM", 100): {"fp32": (1.2, 1.05), "fp16": (1.7, 1.25), "stock": (1.4, 1.4)},
    ("GRU", 100): {"fp32": (1.2, 1.1), "fp16": (1.7, 1.1), "stock": (1, 2.5)},
    ("LSTM", 1): {"fp32": (1.2, 1.1), "fp16": (1.8, 1.5), "stock": (6, 7)},
    ("GRU", 1): {"fp32": (1.2, 1.1), "fp16": (1.8, 1.5), "stock": (1, 2)},
}
MEANINGS = {
    "fp32": "fp32 against the faster peer",
    "fp16": "fp16 against the faster peer",
    "stock": "fp32 against stock",
}
RESULTS = Path(__file__).parents[1] / "build" / "benchmarks"


@pytest.fixture
def field(stock, onnxruntime, openvino, switched, switched_fp16, switched_compare):
    for package in ("onnx", "onnxruntime", "openvino"):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}, which `make bench` installs")

    def entries(workload, arguments, threads):
        return {
            "stock": Entry(stock, workload, arguments, threads),
            "onnxruntime": Entry(
                onnxruntime, workload, arguments | {"peer": "onnxruntime"}, threads
            ),
            "openvino": Entry(openvino, workload, arguments | {"peer": "openvino"}, threads),
            "fp32": Entry(switched, workload, arguments, threads),
            "fp16": Entry(switched_fp16, workload, arguments, threads, atol=3e-3),
            "compare": Entry(switched_compare, workload, arguments, threads),
        }

    return entries


def speeds(entries):
    peer = min(entries["onnxruntime"], entries["openvino"], key=lambda entry: entry.percentile(50))
    found = {name: entries[name].speed_against(peer) for name in ("fp32", "fp16", "compare")}
    return found | {
        "stock": entries["fp32"].speed_against(entries["stock"]),
        "compare, stock": entries["compare"].speed_against(entries["stock"]),
    }


def row(label, entries):
    times = (
        f"{entries[n].percentile(50) * 1e6:.0f}/{entries[n].percentile(99) * 1e6:.0f}"
        for n in NAMES
    )
    return f"{label:8}" + "".join(f"{text:>14}" for text in times) + ratios(speeds(entries))


def ratios(found):
    return "".join(f"{speed:8.2f}x" for speed in found.values())


def heading(title):
    columns = (
        "".join(f"{name:>14}" for name in NAMES) + "     fp32     fp16  compare vs stock  compare"
    )
    return f"\n{title}\n{'':8}{columns}    GB/s   limit"


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("kind", GATES)
def test_recurrent_layers(field, probe, report, goals, kind, steps, threads):
    title = f"nn.{kind}, {steps} steps a call, {threads} threads"
    report(heading(title))
    found, medians = [], {}
    for hidden in HIDDEN_SIZES:
        entries = field("recurrent", {"kind": kind, "hidden": hidden, "steps": steps}, threads)
        # In a sequence, only the recurrent matrix is needed on every step.
        size = GATES[kind] * hidden * hidden * 4 * (2 if steps == 1 else 1)
        limit = Entry(probe, "read_memory", {"size": size, "passes": 10}, atol=None)
        race([*entries.values(), limit], rounds=9 if threads == 1 else 5)
        assert entries["fp32"].counts["pim_ops"] == 1
        assert entries["fp32"].contender.ask("late_weight_loads") == 0
        rates = (steps * size / entries["fp32"].percentile(50), 10 * size / limit.percentile(50))
        report(row(hidden, entries) + "".join(f"{rate / 1e9:8.0f}" for rate in rates))
        found.append(speeds(entries))
        medians[hidden] = {name: entry.percentile(50) for name, entry in entries.items()}
    means = {name: statistics.geometric_mean(each[name] for each in found) for name in found[0]}
    report(f"{'geometric mean':92}{ratios(means)}")
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{kind}-{steps}-{threads}.json").write_text(json.dumps(medians))
    lowest = min(each["compare, stock"] for each in found)
    goals.at_least(f"{title}: compare against stock, at the worst size", lowest, goal=1, floor=0.9)
    if threads == 1:
        for name, (goal, floor) in GOALS[kind, steps].items():
            goals.at_least(f"{title}: {MEANINGS[name]}", means[name], goal=goal, floor=floor)


@pytest.mark.parametrize("threads", [1, 2])
def test_silero_vad(field, silero, report, goals, threads):
    entries = field(silero, {}, threads)
    race([*entries.values()], rounds=21)
    title, found = f"Silero VAD, {threads} threads", speeds(entries)
    report(heading(title) + "\n" + row("a chunk", entries))
    assert (entries["fp32"].counts["fusion_groups"], entries["fp32"].counts["aten_ops"]) == (1, 0)
    goals.at_least(f"{title}: compare against stock", found["compare, stock"], goal=1, floor=3)
    if threads == 1:
        goals.at_least(f"{title}: {MEANINGS['fp32']}", found["fp32"], goal=1.25, floor=1)
