"""Draws docs/streaming.png from what the latest run of test_peers.py has measured."""

import itertools
import json

import matplotlib.pyplot as plt
from test_peers import GATES, RESULTS, STEPS

LINES = {
    "stock": ("stock PyTorch", "#999999"),
    "onnxruntime": ("ONNX Runtime", "#e69f00"),
    "openvino": ("OpenVINO", "#cc79a7"),
    "fp32": ("torch_accel", "#0072b2"),
    "fp16": ("torch_accel, fp16 weights", "#56b4e9"),
}

figure, panels = plt.subplots(
    2, 4, figsize=(11, 5.5), sharex=True, sharey=True, layout="constrained"
)
for panel, (threads, kind, steps) in zip(
    panels.flat, itertools.product((1, 2), GATES, STEPS), strict=True
):
    medians = json.loads((RESULTS / f"{kind}-{steps}-{threads}.json").read_text())
    for name, (label, colour) in LINES.items():
        speeds = [
            min(each["onnxruntime"], each["openvino"]) / each[name] for each in medians.values()
        ]
        panel.plot([*medians], speeds, marker="o", label=label, color=colour)
    panel.set_title(f"{kind}, steps: {steps}, threads: {threads}", fontsize=10)
    panel.grid(alpha=0.3)
figure.supxlabel("hidden size", fontsize=10)
figure.supylabel("speed against the faster peer (median times)", fontsize=10)
figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
figure.savefig(RESULTS.parents[1] / "docs" / "streaming.png", dpi=90)
