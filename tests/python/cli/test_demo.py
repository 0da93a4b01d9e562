"""The real models."""

import pytest
import torch
from helpers import command, run_python, skip_outside_ci

from torch_accel.demo import assets

SILERO = """
    import sys, torch
    model = torch.jit.load({model!r})
    with torch.no_grad():
        chunks = torch.load({audio!r}).unfold(0, 512, 512).unsqueeze(1)
        torch.save(torch.cat([model(chunk, 16000) for chunk in chunks]), {result!r})
    native = sys.modules.get("_torch_accel._C")
    print(native.stats()["pim_ops"] if native else 0)
"""


def test_silero_vad_by_the_switch_alone(tmp_path):
    try:
        model, audio = assets.silero_vad_file(), assets.recording()
    except assets.UnavailableError as error:
        skip_outside_ci(str(error))
    torch.save(audio, tmp_path / "audio")

    def detect(switch):
        paths = {"model": model, "audio": tmp_path / "audio", "result": tmp_path / "result"}
        script = SILERO.format(**{name: str(path) for name, path in paths.items()})
        pim_ops = int(run_python(script, TORCH_ACCEL_ENABLE=switch).stdout)
        return torch.load(paths["result"]), pim_ops

    (want, stock_ops), (got, pim_ops) = detect("0"), detect("1")
    torch.testing.assert_close(got, want, rtol=0, atol=1e-4)
    assert want.min() < 0.5 < want.max()
    assert stock_ops == 0
    assert pim_ops >= len(got)


def test_offline_demo_says_what_is_missing_and_runs_the_rest(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    _, vision, stream, text = command("demo").stdout.strip().split("\n\n")
    assert "skipped: " in vision
    assert "100 on pim" in stream
    assert "skipped: " in text


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip), ("true", pytest.fail)])
def test_a_missing_recording_fails_in_ci_and_skips_elsewhere(ci, outcome, monkeypatch, tmp_path):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setattr(assets, "RECORDING", tmp_path / "missing.wav")
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception)) as raised:
        test_silero_vad_by_the_switch_alone(tmp_path)
    assert raised.type is outcome.Exception
