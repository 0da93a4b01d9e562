"""Training and lone ops on accel tensors: stock CPU us, our us, speed"""

import statistics
from contextlib import ExitStack, closing

import pytest
from race import Contender, Entry, race

SIZES = {"tiny": {"width": 32, "batch": 4, "side": 16}, "small": {}, "wider": {"width": 256}}
REPEATS = 100


def against_stock(stock, workload, arguments, *variables, threads=2, rounds=21):
    """Stock on CPU tensors, and a process on accel tensors for each set of variables."""
    ours = [Contender(**each) for each in variables]
    entries = [Entry(stock, workload, arguments, threads)]
    entries += [Entry(each, workload, arguments | {"device": "accel"}, threads) for each in ours]
    try:
        return race(entries, rounds, seconds_per_turn=0.05)
    finally:
        for each in ours:
            each.close()


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", ["transformer", "encoder", "cnn", "lstm"])
def test_a_step_under_auto_takes_at_most_a_quarter_longer(stock, report_duel, goals, name, size):
    theirs, auto, always = against_stock(
        stock, "training", {"name": name, **SIZES[size]}, {}, {"TORCH_ACCEL_PLACEMENT": "always"}
    )
    assert always.counts["opencl_ops"] > 20 * always.counts["aten_ops"]
    speed = report_duel(f"{name}, {size}: auto", theirs, auto)
    report_duel(f"{name}, {size}: always", theirs, always)
    goals.at_least(f"training {name}, {size}: auto against stock", speed, goal=1 / 1.25, floor=0.7)


@pytest.mark.parametrize("hidden", [16, 128])
def test_a_backward_pass_through_4000_cell_calls(report, goals, hidden):
    # Stock is in the middle, so that it runs next to each of the others.
    variables = {
        "the switch": {"TORCH_ACCEL_ENABLE": "1"},
        "stock": {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"},
        "accel": {},
    }

    def first_passes(names):
        """The seconds of three passes in each of some new processes, which take turns."""
        job = {"kind": "LSTMCell", "hidden": hidden, "calls": 4000}
        with ExitStack() as stack:
            fresh = {
                name: stack.enter_context(closing(Contender(**variables[name]))) for name in names
            }
            for name, each in fresh.items():
                device = "accel" if name == "accel" else "cpu"
                each.ask("make", "backward_through_cells", job | {"device": device})
            return [{name: each.ask("time_once") for name, each in fresh.items()} for _ in range(3)]

    rounds = [first_passes([*variables][:: (-1) ** index]) for index in range(12)]
    ratios = {
        name: [statistics.median(r[i][name] / r[i]["stock"] for r in rounds) for i in range(3)]
        for name in ("the switch", "accel")
    }
    for name, by_pass in ratios.items():
        shown = ", ".join(f"{ratio:.2f}x" for ratio in by_pass)
        report(f"backward through 4,000 cells of {hidden}, {name}: {shown} stock's time")
    label = f"backward through 4,000 cells of {hidden}: time with the switch over stock's"
    goals.at_most(label, max(ratios["the switch"]), goal=1.1, ceiling=1.3)


@pytest.mark.parametrize(
    "statement",
    [
        "x + y",
        "x * 2",
        "x.copy_(y)",
        "x.mul_(1)",
        "x.sum()",
        "x.cumsum(0)",
        "x.sort()[0]",
        "x.tan()",
    ],
)
def test_a_small_op_that_falls_back_costs_under_3_us(stock, report, goals, statement):
    arguments = {"statement": statement, "repeats": REPEATS}
    theirs, ours = against_stock(stock, "small_op", arguments, {}, threads=1)
    assert ours.counts["opencl_ops"] == 0
    micros = theirs.percentile(50) * 1e6 / REPEATS
    extra = micros * (1 / ours.speed_against(theirs) - 1)
    report(f"{statement:64}{micros:12.2f}{micros + extra:12.2f}")
    goals.at_most(f"{statement} on accel: time beyond stock's, us", extra, goal=3, ceiling=5)


@pytest.mark.parametrize("size", [128, 1024])
def test_our_product_beats_clblast_on_a_cpu_runtime(stock, report_duel, goals, size):
    native = {"TORCH_ACCEL_ENABLE": "opencl", "TORCH_ACCEL_PLACEMENT": "always"}
    choices = [native | {"TORCH_ACCEL_GEMM": gemm} for gemm in ("own", "clblast")]
    theirs, own, clblast = against_stock(stock, "product", {"size": size}, *choices, rounds=7)
    assert own.counts["opencl_ops"] == clblast.counts["opencl_ops"] == 1
    speeds = [
        report_duel(f"product of side {size}: {label}", theirs, entry)
        for label, entry in (("own kernel", own), ("CLBlast", clblast))
    ]
    name = f"product of side {size}: own kernel against CLBlast"
    goals.at_least(name, speeds[0] / speeds[1], goal=1, floor=2)
