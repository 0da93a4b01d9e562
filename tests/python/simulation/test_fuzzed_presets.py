"""Any preset file is refused by name, or simulates. `--runs` multiplies the examples."""

from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from _torch_accel.simulation import presets
from helpers import assert_same, counted, seeded
from hypothesis import given, seed
from hypothesis import strategies as st

import torch_accel
from torch_accel import pim

FILES = [path.read_bytes() for path in sorted(Path(presets.__file__).parent.glob("*.toml"))]
KEYS = sorted(pim.preset().values)
NUMBERS = st.integers(0, 16).map(lambda power: 2**power) | st.integers(-1, 40)
ODD = ["nan", "-inf", "1e400", "2.5", "true", "[]", "[1]", "{}", "1979-05-27", "9" * 5000, '""']
WORDS = ['"tree"', '"lanes"', '"bf16"', '"reference"', '"aim-sim"']


@st.composite
def damaged_files(draw):
    data = bytearray(draw(st.sampled_from(FILES)))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.integers(0, 40))] = draw(st.binary(max_size=6))
    return bytes(data)


def written_files(values):
    tables = st.dictionaries(st.sampled_from(KEYS), values, min_size=1, max_size=4)
    bases = st.sampled_from(["hbm-sim", "aim-sim"]).map(lambda name: {"base": f'"{name}"'})
    lines = st.builds(lambda a, b: [f"{key} = {v}" for key, v in (a | b).items()], bases, tables)
    return lines.map(lambda each: "\n".join(each).encode())


ANY_FILE = st.one_of(
    st.binary(max_size=30),
    damaged_files(),
    written_files(NUMBERS),
    written_files(NUMBERS | st.sampled_from(ODD + WORDS)),
)


def problem_with(path):
    try:
        pim.preset(path)
    except ValueError as error:
        return str(error)
    return None


@pytest.mark.usefixtures("no_grad")
def test_a_preset_is_refused_by_name_or_simulates(tmp_path, run):
    path = tmp_path / f"fuzzed{run}.toml"
    # Small whole numbers are exact in every format.
    x, weight = torch.randint(-2, 3, (1, 40)).float(), torch.randint(-2, 3, (24, 40)).float()

    @seed(run)
    @seeded(200)
    @given(ANY_FILE)
    def check(data):
        path.write_bytes(data)
        if problem := problem_with(path):
            assert path.name in problem
            return
        with torch_accel.options(pim=path):
            got, counts = counted(F.linear, x.to("accel"), weight.to("accel"))
        assert_same(got, x @ weight.t())
        report = pim.report()
        assert counts["pim_ops"] == (report.cycles > 0)
        assert "nan" not in str(report).split()

    check()
