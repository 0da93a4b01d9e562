"""Under `auto`, at its rule's edges and where it cannot help: stock us, our us, speed"""

import pytest
from race import duel, middle_of_five


def recurrent(kind, hidden, steps, batch, threads=1, **more):
    return (
        "recurrent",
        {"kind": kind, "hidden": hidden, "steps": steps, "batch": batch, **more},
        threads,
    )


def linear(inputs, outputs, rows, threads=1, **more):
    return "linear", {"inputs": inputs, "outputs": outputs, "rows": rows, **more}, threads


SIZES = ((8, 100), (64, 100), (256, 20), (2048, 3))
CASES = [
    *(
        recurrent(kind, hidden, steps, batch, threads)
        for kind in ("LSTM", "GRU")
        for hidden, steps in SIZES
        for batch, threads in ((1, 2), (8, 2), (16, 1), (16, 2))
    ),
    *(
        recurrent(kind, hidden, 1, 256)
        for kind in ("LSTM", "LSTMCell", "RNNCell")
        for hidden in (8, 512)
    ),
    *(
        recurrent(kind, hidden, 1, 16, 2)
        for kind in ("LSTMCell", "RNNCell")
        for hidden in (8, 1024)
    ),
    *(
        recurrent(kind, hidden, 50, batch, 2)
        for kind, hidden, batch in (
            ("LSTM", 8, 256),
            ("LSTM", 8, 64),
            ("LSTM", 32, 64),
            ("RNN", 32, 256),
        )
    ),
    recurrent("RNNCell", 32, 1, 256),
    *(recurrent("RNNCell", 128, 1, batch, 2) for batch in (17, 128, 129)),
    recurrent("GRU", 64, 20, 170, 2),
    recurrent("LSTMCell", 64, 1, 128, 2),
    recurrent("LSTMCell", 256, 1, 1, weight_norm=True),
    *(
        recurrent(kind, 128, 4, 1, grad=grad)
        for kind in ("LSTM", "GRUCell")
        for grad in ("forgotten", "used")
    ),
    *(
        linear(size, size, rows, threads)
        for size in (16, 256, 2048)
        for rows, threads in ((1, 1), (8, 2))
    ),
    linear(16, 16, 256),
    linear(128, 128, 32, 2),
    linear(128, 128, 33),
    *(linear(128, 128, rows, form="scripted") for rows in (33, 128, 129)),
    linear(16, 16, 256, form="scripted"),
    linear(512, 512, 8, form="scripted"),
    *(("conv1d", {"channels": channels, "positions": 32}, 2) for channels in (4, 256)),
    *(("tiny_convnet", {"form": form}, 1) for form in ("eager", "scripted", "frozen")),
]


def label(case):
    workload, arguments, threads = case
    named = (
        f"{name} {value}" if type(value) is not str else value for name, value in arguments.items()
    )
    return f"{workload}: {', '.join(named)}, threads {threads}".removeprefix("recurrent: ")


@pytest.mark.parametrize("case", CASES, ids=label)
@pytest.mark.parametrize("contender", ["switched", "switched_compare"])
def test_switch_costs_at_most_five_percent(stock, request, report_duel, goals, case, contender):
    switched = request.getfixturevalue(contender)
    entries = duel(stock, switched, *case, rounds=7)
    if entries[1].speed_against(entries[0]) < 1.2:  # Too close to call from a few rounds.
        entries = duel(stock, switched, *case, rounds=41)
    if entries[1].speed_against(entries[0]) < 0.97:
        entries = middle_of_five(*entries)
    name = label(case) + contender.removeprefix("switched")
    goals.at_least(f"{name}: against stock", report_duel(name, *entries), goal=1 / 1.05, floor=0.88)
