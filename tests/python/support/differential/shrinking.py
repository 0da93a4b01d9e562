"""Makes a failing case as small as it can be while it still fails."""

from dataclasses import replace


def _without_step(case, gone):
    def renumber(number):
        return gone.x if number == gone.number else number

    steps = [replace(s, x=renumber(s.x), y=renumber(s.y)) for s in case.steps if s is not gone]
    return replace(case, steps=(*steps,), results=(*sorted({*map(renumber, case.results)}),))


def _smaller(case):
    for field in ("changes", "results", "options"):
        items = getattr(case, field)
        for position in reversed(range(len(items))):
            if field != "results" or len(items) > 1:
                yield replace(case, **{field: items[:position] + items[position + 1 :]})
    for step in reversed(case.steps):
        yield _without_step(case, step)
    if case.route != "eager":
        yield replace(case, route="eager")
    for axis, size in enumerate(case.shape):
        if size > 1:
            yield replace(case, shape=(*case.shape[:axis], size // 2, *case.shape[axis + 1 :]))


def shrink(case, fails):
    while smaller := next(filter(fails, _smaller(case)), None):
        case = smaller
    return case
