"""Transformers, float32, two threads: ms, tokens a second, ms to the first token, speed"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import geometric_mean

import numpy as np
import pytest
from race import Entry, take_turns
from transformer_models import CAUSAL, MODELS

THREADS = 2
FULL = {"TORCH_ACCEL_ENABLE": "1", "TORCH_ACCEL_CAPTURE": "full"}
OURS = ("the switch", "capture=full")
# `full` traces a module after some calls, and then times it both ways. Encoders get one a job.
SETTLING_CALLS = 24
PACKING_SECONDS = 2  # Weights are packed in a share of the time.


@pytest.fixture(scope="module")
def speeds():
    """Against the fastest peer, for each of ours and by model."""
    return {label: {} for label in OURS}


@pytest.mark.parametrize("name", MODELS)
def test_model(
    stock, ctranslate2, onnxruntime, openvino, switched, fresh, speeds, report, goals, name
):
    def entry(process, peer=None):
        return Entry(process, "transformer", {"name": name, "peer": peer}, THREADS)

    generates, peers = MODELS[name][2] is not None, {}
    if generates:
        peers["CTranslate2"] = entry(ctranslate2, "ctranslate2")
    if name in CAUSAL or not generates:
        peers["ONNX Runtime"] = entry(onnxruntime, "onnxruntime")
        peers["OpenVINO"] = entry(openvino, "openvino")
    # What Dynamo remembers of one model must not count against the next.
    ours = {"the switch": entry(switched), "capture=full": entry(fresh(FULL))}
    entries = {"stock": entry(stock), **peers, **ours}

    def make(each):
        each.contender.ask("make", each.workload, each.arguments, THREADS)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(make, reversed(entries.values())))
    one_token = (1,) if generates else ()
    for each in ours.values():
        each.contender.ask("time", PACKING_SECONDS)
    ours["capture=full"].contender.ask("time_each", [one_token] * SETTLING_CALLS + [()])
    outputs = {label: each.contender.ask("output_and_counts") for label, each in entries.items()}
    want, _ = outputs["stock"]
    for label, (got, counts) in outputs.items():
        assert any(counts.values()) == (label in ours), label
        rtol, atol = (0, 0) if generates else (1e-3, 5e-4)
        np.testing.assert_allclose(got, want, rtol, atol, err_msg=label)

    starts = {label: replace(each, turns=[]) for label, each in entries.items()}
    if generates:
        take_turns([*entries.values()], 5, "time_each", [()])
        take_turns([*starts.values()], 3, "time", 0.03, *one_token)
    else:
        take_turns([*entries.values()], 11, "time", 0.05)

    fastest = min(peers, key=lambda label: peers[label].percentile(50))
    report(f"{name}, against {fastest}")
    for label, each in entries.items():
        seconds, speed = each.percentile(50), each.speed_against(peers[fastest])
        cells = ""
        if generates:
            cells = f"{len(want) / seconds:8.1f}{starts[label].percentile(50) * 1e3:8.1f}"
        report(f"  {label:14}{seconds * 1e3:8.1f}{cells:16}{speed:8.2f}x")
        if label in ours:
            speeds[label][name] = speed
    speed = speeds["capture=full"][name]
    goals.at_least(f"{name}, capture=full: against the fastest peer", speed, goal=0.9, floor=0.75)


def test_geometric_means(speeds, report, goals):
    if len(speeds["the switch"]) < len(MODELS):
        pytest.skip("it needs every model's figures")
    switch, full = (geometric_mean(speeds[label].values()) for label in OURS)
    report(f"geometric means: the switch {switch:.2f}x, capture=full {full:.2f}x")
    name = "transformers, {}: geometric mean against the fastest peer"
    goals.at_least(name.format("the switch"), switch, goal=0.9, floor=0.75)
    goals.at_least(name.format("capture=full"), full, goal=1.15, floor=1)
    goals.at_least(name.format("capture=full, the far goal"), full, goal=1.5, floor=1)
