"""A quick sample of the conformance run, and proof that its checks can fail."""

import conformance
import opinfo
import pytest
import torch
import torch.nn.functional as F
from child import Child, ChildLostError
from opinfo_exceptions import EXEMPTIONS, cause_of


def faults_of(name, dtype, mode, samples):
    verdicts = opinfo.judge(name, dtype, mode, samples)
    return {check: verdict.fault for check, verdict in verdicts.items() if verdict.fault}


@pytest.mark.parametrize("name", opinfo.OPS)
def test_an_op_matches_the_cpu(name):
    for mode, samples in (("auto", 2), ("always-separate", 1)):
        for fault in faults_of(name, "float32", mode, samples).values():
            assert cause_of(name, "float32", fault), fault


def test_a_listed_exception_covers_no_other_fault():
    fault = faults_of("to_sparse", "float32", "auto", 1)["forward"]
    assert cause_of("to_sparse", "float32", fault)
    assert not cause_of("to_sparse", "float32", "crash: exit status -11")
    assert not cause_of("to_dense", "float32", fault)


def test_an_in_place_outer_product_does_not_grow_its_tensor():
    vector = torch.ones(3, device="accel")
    with pytest.raises(RuntimeError, match="2D tensor expected"):
        vector.sum().addr_(vector, vector)


def with_wrong_gradient(x):
    return x.sin() + (x - x.detach()) / 100


@pytest.mark.parametrize(
    ("on_accel", "failing"),
    [
        (lambda x: x.sin() * 1.002, {"forward", "gradient"}),
        (lambda x: x.sin().cpu(), {"forward"}),
        (lambda x: (x.sin(), x.detach().zero_())[0], {"forward", "gradient"}),
        (with_wrong_gradient, {"gradient"}),
    ],
    ids=["value", "device", "written input", "gradient"],
)
def test_a_planted_fault_is_found(monkeypatch, on_accel, failing):
    monkeypatch.setattr(opinfo.OPS["sin"], "op", lambda x: x.sin() if x.is_cpu else on_accel(x))
    assert faults_of("sin", "float32", "auto", 1).keys() == failing


def test_statistics_tell_other_random_numbers_from_a_wrong_dropout():
    def draws(p, scale=1):
        return [[F.dropout(torch.ones(20), p) * scale] for _ in range(opinfo.DRAWS)]

    opinfo.assert_same_statistics(draws(0.5), draws(0.5))
    with pytest.raises(AssertionError, match="means"):
        opinfo.assert_same_statistics(draws(0.5, scale=0.5), draws(0.5))
    with pytest.raises(AssertionError, match="variances"):
        opinfo.assert_same_statistics(draws(0.3), draws(0.5))


def test_opencl_s_dropout_is_judged_by_its_statistics(monkeypatch):
    name = "nn.functional.dropout"
    assert faults_of(name, "float32", "always", None) == {}
    monkeypatch.setattr(opinfo, "DROPOUT_OPS", set())
    assert faults_of(name, "float32", "always", None)


def test_a_child_is_replaced_after_a_crash_or_a_hang():
    child = Child(eval, seconds=1)
    with pytest.raises(ChildLostError, match="crash: exit status -9"):
        child("__import__('signal').raise_signal(9)")
    with pytest.raises(ChildLostError, match="hang"):
        child("__import__('time').sleep(60)")
    assert child("1 + 1") == 2
    child.stop()


def test_the_command_fails_only_on_an_unlisted_exception(monkeypatch, capsys):
    monkeypatch.setattr(Child, "__call__", lambda _, *arguments: opinfo.judge(*arguments))
    words = ["--op", "sin", "to_sparse", "--dtype", "float32", "--mode", "auto", "--samples", "1"]
    assert conformance.main(words) == 0
    assert "1 of 2 (0 native)" in capsys.readouterr().out
    monkeypatch.delitem(EXEMPTIONS, "to_sparse")
    assert conformance.main(words) == 1
    assert "FAILED to_sparse (forward, float32, auto)" in capsys.readouterr().out
