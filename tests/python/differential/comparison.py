"""Compares all that a user could see of a case with what a process without torch_accel sees."""

import collections
import dataclasses

import numpy as np
import torch

from .cases import NOT_FINITE

PROMISED = {"rtol": 1e-3, "atol": 1e-4}
# Stock's float32 must be this close to its float64 for the data to count as well scaled.
WELL_SCALED = {"rtol": 5e-5, "atol": 5e-6}


@dataclasses.dataclass(frozen=True)
class Verdict:
    """`kind` is "different", a way of being the same, or why the case says nothing."""

    kind: str
    detail: str = ""
    counts: collections.Counter = dataclasses.field(default_factory=collections.Counter)


def _array_difference(got, want, may_spread, tolerance):
    if got.shape != want.shape or (got.dtype != want.dtype and tolerance is PROMISED):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    close = np.isclose(got, want, equal_nan=True, **tolerance) | (may_spread & np.isnan(got))
    if close.all():
        return None
    return f"is off in {(~close).sum()} of {close.size}: {got[~close][:3]}, not {want[~close][:3]}"


def difference(got_calls, want_calls, tolerance=PROMISED):
    may_spread = False
    for number, ((change, got), (_, want)) in enumerate(zip(got_calls, want_calls, strict=True)):
        where = f"call {number}, after {change!r}:"
        # Over a Winograd tile, and from there into the state. Stock must agree with itself, which
        # oneDNN's gelu of an infinity does not.
        may_spread |= change in NOT_FINITE and tolerance is PROMISED
        if isinstance(want, str):
            # Whether a tensor that is written in place was saved depends on the op's kernel.
            if not isinstance(got, str) and change != "backward":
                return f"{where} stock raises {want}"
            continue
        if isinstance(got, str):
            return f"{where} raises {got}"
        if may_spread and change == "backward":
            continue  # Stock's gradient of a clamp at NaN depends on the element's position.
        # A frozen module has no gradients of weights.
        for position, arrays in enumerate(zip(got, want, strict=False)):
            if found := _array_difference(*arrays, may_spread, tolerance):
                return f"{where} tensor {position} {found}"
    return None


def judge(case, play_ours, play_stock):
    want = play_stock(case, "eager", torch.float32)
    if isinstance(want[0][1], str):
        return Verdict("invalid")
    got, counts = play_ours(case)
    counts, detail = collections.Counter(counts), difference(got, want)
    if detail is None:
        return Verdict("same", counts=counts)
    # A trace keeps its example's branch, for one.
    by_route = play_stock(case, case.route, torch.float32)
    if difference(by_route, want) and not (detail := difference(got, by_route)):
        return Verdict("same as stock by that route", counts=counts)
    all_used = dataclasses.replace(case, results=tuple(step.number for step in case.steps))
    if "stock raises" in detail and case.route != "eager" and all_used != case:
        # A compiler may drop unused code with its errors, and traces differ between devices.
        verdict = judge(all_used, play_ours, play_stock)
        if verdict.kind != "different":
            return Verdict("same but for an error in unused code", counts=counts)
    exact = play_stock(case, "eager", torch.float64)
    if "is off" in detail and difference(want, exact, WELL_SCALED):
        return Verdict("badly scaled", detail, counts)
    return Verdict("different", detail, counts)
