"""Compares all that a user could see of a case with what a process without torch_accel sees."""

import collections
import dataclasses

import numpy as np
import torch

from .cases import BACKWARD, NOT_FINITE

PROMISED = {"rtol": 1e-3, "atol": 1e-4}
# Stock's float32 must be this close to its float64 for the data to count as well scaled.
WELL_SCALED = {"rtol": 5e-5, "atol": 5e-6}


@dataclasses.dataclass(frozen=True)
class Verdict:
    """`kind` is "different", a way of being the same, or why the case says nothing."""

    kind: str
    detail: str = ""
    counts: collections.Counter = dataclasses.field(default_factory=collections.Counter)


def _array_difference(got, want, twin, tolerance):
    if got.shape != want.shape or (got.dtype != want.dtype and tolerance is PROMISED):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    close = np.isclose(got, want, equal_nan=True, **tolerance)
    # What a spike reaches may cancel to any digits. The rest must not feel it.
    close |= (want != twin) & ~np.isnan(want)
    if close.all():
        return None
    return f"is off in {(~close).sum()} of {close.size}: {got[~close][:3]}, not {want[~close][:3]}"


def difference(got_calls, want_calls, tolerance=PROMISED, twin_calls=None):
    """`twin_calls` are stock's with other spikes."""
    has_met_nan = False
    calls = zip(got_calls, want_calls, twin_calls or want_calls, strict=True)
    for number, ((change, got), (_, want), (_, twin)) in enumerate(calls):
        where = f"call {number}, after {change!r}:"
        has_met_nan |= change in NOT_FINITE and tolerance is PROMISED
        if isinstance(want, str):
            # Whether a tensor that is written in place was saved depends on the op's kernel.
            if not isinstance(got, str) and change not in BACKWARD:
                return f"{where} stock raises {want}"
            continue
        if isinstance(got, str):
            return f"{where} raises {got}"
        if has_met_nan and change in BACKWARD:
            continue  # Stock's gradient of a clamp at NaN depends on the element's position.
        # A frozen module has no gradients of weights.
        for position, arrays in enumerate(zip(got, want, twin, strict=False)):
            if found := _array_difference(*arrays, tolerance):
                return f"{where} tensor {position} {found}"
    return None


def _twin_of(case, route, play_stock):
    if "spike" not in case.changes:
        return None
    changes = tuple("other spike" if change == "spike" else change for change in case.changes)
    return play_stock(dataclasses.replace(case, changes=changes), route, torch.float32)


def judge(case, play_ours, play_stock):
    want = play_stock(case, "eager", torch.float32)
    if isinstance(want[0][1], str):
        return Verdict("invalid")
    got, counts = play_ours(case)
    twin = _twin_of(case, "eager", play_stock)
    counts, detail = collections.Counter(counts), difference(got, want, PROMISED, twin)
    if detail is None:
        return Verdict("same", counts=counts)
    # A trace keeps its example's branch, for one.
    by_route = play_stock(case, case.route, torch.float32)
    if difference(by_route, want, PROMISED, twin):
        detail = difference(got, by_route, PROMISED, _twin_of(case, case.route, play_stock))
        if not detail:
            return Verdict("same as stock by that route", counts=counts)
    all_used = dataclasses.replace(case, results=tuple(step.number for step in case.steps))
    if "stock raises" in detail and case.route != "eager" and all_used != case:
        # A compiler may drop unused code with its errors, and traces differ between devices.
        verdict = judge(all_used, play_ours, play_stock)
        if verdict.kind != "different":
            return Verdict("same but for an error in unused code", counts=counts)
    exact = play_stock(case, "eager", torch.float64)
    if "is off" in detail and difference(exact, want, WELL_SCALED, twin):
        return Verdict("badly scaled", detail, counts)
    return Verdict("different", detail, counts)
