"""A pytest plugin that prints each figure beside its goal, and fails only beyond its limit.

A goal is what the product aims for, and some machines miss it. A limit (a floor or a ceiling) is
what every measured machine reaches with room for noise, so a figure beyond it is a regression.
Where the product is far ahead of a goal, the limit is the stricter of the two.
"""

from dataclasses import dataclass

import pytest

# The closing table has this order, so that the worst news comes last.
VERDICTS = ("met", "missed", "FAILED")
RESULTS = pytest.StashKey[list]()


@dataclass(frozen=True)
class Result:
    name: str
    figure: float
    goal: float
    limit: float
    higher_is_better: bool

    def reaches(self, bound):
        return self.figure >= bound if self.higher_is_better else self.figure <= bound

    @property
    def verdict(self):
        if not self.reaches(self.limit):
            return "FAILED"
        return "met" if self.reaches(self.goal) else "missed"

    def __str__(self):
        sign, limit = (">=", "floor") if self.higher_is_better else ("<=", "ceiling")
        return (
            f"{self.verdict:6} {self.figure:8.3f}  goal {sign} {self.goal:<6.3g}"
            f"{limit:>7} {self.limit:<6.3g}{self.name}"
        )


class Goals:
    """Records one test's figures. A name ends with the figure's unit, unless that is a ratio."""

    def __init__(self):
        self.results = []

    def at_least(self, name, figure, *, goal, floor):
        self.results.append(Result(name, figure, goal, floor, higher_is_better=True))

    def at_most(self, name, figure, *, goal, ceiling):
        self.results.append(Result(name, figure, goal, ceiling, higher_is_better=False))


@pytest.fixture
def goals(request):
    recorded = Goals()
    yield recorded
    request.config.stash.setdefault(RESULTS, []).extend(recorded.results)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fail once the test has ended, so that one bad figure does not hide the later ones."""
    outcome = yield
    results = item.funcargs.get("goals", Goals()).results
    if failed := [str(result) for result in results if result.verdict == "FAILED"]:
        pytest.fail("\n".join(failed), pytrace=False)
    return outcome


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    results = config.stash.get(RESULTS, [])
    if not results:
        return
    terminalreporter.section("Goals")
    for result in sorted(results, key=lambda result: VERDICTS.index(result.verdict)):
        terminalreporter.line(str(result))
    verdicts = [result.verdict for result in results]
    terminalreporter.line(", ".join(f"{verdicts.count(each)} {each}" for each in VERDICTS))
