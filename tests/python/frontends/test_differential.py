"""A quick sample of random modules, and proof that the tester finds and shrinks a fault."""

import collections
import dataclasses

import numpy as np
import pytest
from child import Child
from differential import comparison, playing
from differential.cases import ROUTES, Step, draw_case
from differential.shrinking import shrink

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CASES_PER_ROUTE = 12


@pytest.fixture(scope="module")
def judge():
    stock = Child(playing.play_stock, seconds=120)
    yield lambda case: comparison.judge(case, playing.play_ours, stock)
    stock.stop()


def shrunk(case, judge):
    return shrink(case, lambda smaller: judge(smaller).kind == "different")


@pytest.mark.parametrize("route", ROUTES)
def test_random_modules_match_stock(route, judge):
    counts = collections.Counter()
    for seed in range(ROUTES.index(route), CASES_PER_ROUTE * len(ROUTES), len(ROUTES)):
        case = draw_case(seed)
        verdict = judge(case)
        assert verdict.kind.startswith("same"), f"{verdict.detail}\n{shrunk(case, judge)}"
        counts += verdict.counts
    assert min(counts[f"{engine}_ops"] for engine in ("pim", "texture", "opencl")) > 0
    assert (counts["fusion_groups"] > 0) == (route != "eager")


def test_a_missed_weight_change_is_found_and_shrunk(monkeypatch, judge):
    def miss_on_accel(model, how, change=playing.change_weights):
        if how != "data" or not any(weight.is_accel for weight in model.parameters()):
            change(model, how)

    monkeypatch.setattr(playing, "change_weights", miss_on_accel)
    layer = Step(2, 1, 0, "{m}({x})", "nn.Linear(4, 3)")
    case = dataclasses.replace(
        draw_case(0),
        shape=(6, 4),
        steps=(Step(1, 0, 0, "{x} + {y}", None), layer, Step(3, 2, 2, "{x}.tanh()", None)),
        results=(1, 3),
        device="accel",
        changes=("in place", "data", "longer"),
    )
    small = shrunk(case, judge)
    assert small.steps == (dataclasses.replace(layer, x=0),)
    assert (small.changes, small.options, small.shape) == (("data",), (), (1, 4))


def test_a_swallowed_or_a_spread_nan_is_a_difference():
    with_nan, without = [("nan", [np.array([np.nan])])], [("nan", [np.zeros(1)])]
    assert comparison.difference(without, with_nan)
    assert comparison.difference(with_nan, without)


def test_only_what_a_spike_reaches_may_differ():
    def call(*values):
        return [("spike", [np.array(values)])]

    want, twin = call(5.0, 1.0), call(-7.0, 1.0)
    assert not comparison.difference(call(6.0, 1.0), want, twin_calls=twin)
    assert comparison.difference(call(5.0, 1.1), want, twin_calls=twin)
