"""Lays out blocks of memory over time, for the picture of a plan."""

import heapq
from collections import Counter
from itertools import accumulate, islice

from .data import Block

_HOLES_TRIED = 32  # Bounds the work for each block, however fragmented the stack is.


def stack(blocks: list[Block]) -> list[tuple[Block, int]]:
    """A place for each block, given in order of birth, such that no two live ones overlap."""
    space = _Space()
    live: list[tuple[int, int, int]] = []
    placed = []
    for block in blocks:
        while live and live[0][0] < block.first_step:
            space.release(*heapq.heappop(live)[1:])
        start = space.take(block.bytes)
        if block.bytes:
            heapq.heappush(live, (block.last_step, start, start + block.bytes))
        placed.append((block, start))
    return placed


class _Space:
    """Bytes from zero up to `top`, with holes that are found from either end so as to merge."""

    def __init__(self) -> None:
        self.top = 0
        self.end_of: dict[int, int] = {}
        self.start_of: dict[int, int] = {}

    def take(self, size: int) -> int:
        holes = islice(reversed(self.end_of.items()), _HOLES_TRIED)
        start = min((start for start, end in holes if end - start >= size), default=self.top)
        if start == self.top:
            self.top += size
        elif (end := self._fill(start)) > start + size:
            self.release(start + size, end)
        return start

    def release(self, start: int, end: int) -> None:
        if end in self.end_of:
            end = self._fill(end)
        if start in self.start_of:
            start = self.start_of[start]
            self._fill(start)
        if end == self.top:
            self.top = start
        else:
            self.end_of[start], self.start_of[end] = end, start

    def _fill(self, start: int) -> int:
        end = self.end_of.pop(start)
        del self.start_of[end]
        return end


def peak(blocks: list[Block]) -> tuple[int, int]:
    """The most bytes that are live at once, and the first step at which they are."""
    changes: Counter[int] = Counter()
    for block in blocks:
        changes[block.first_step] += block.bytes
        changes[block.last_step + 1] -= block.bytes
    steps = sorted(changes)
    totals = accumulate(changes[step] for step in steps)
    return max(zip(totals, steps, strict=True), key=lambda pair: pair[0], default=(0, 0))
