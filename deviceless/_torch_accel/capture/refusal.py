"""Why a module is not captured, and at which line."""

import os
from collections.abc import Iterable
from types import CodeType

import torch

_TORCH = os.path.dirname(torch.__file__) + os.sep


class Refusal(BaseException):
    """Ends a rehearsal. It is no Exception, so that the model's own handlers let it pass."""


def located(reason: str, lines: Iterable[tuple[CodeType, int]]) -> str:
    """With the first of the lines, or the first that is not PyTorch's own."""
    places = [(code.co_filename, line) for code, line in lines]
    best = min(places, key=lambda place: place[0].startswith(_TORCH), default=None)
    return f"{best[0]}:{best[1]}: {reason}" if best else reason
