"""Model files and input shapes from the command line."""

import argparse
import math
import re
import warnings
from pathlib import Path

import torch

MOST_INPUT_ELEMENTS = 2**30


class UsageError(Exception):
    """Its message is one sentence for the user."""


def parse_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[1-9][0-9]{0,9}(x[1-9][0-9]{0,9})*", text.strip().lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 1x3x224x224")
    shape = tuple(map(int, text.lower().split("x")))
    if math.prod(shape) > MOST_INPUT_ELEMENTS:
        raise argparse.ArgumentTypeError(f"{text} has more than 2^30 elements")
    return shape


def last_line(error: Exception) -> str:
    """TorchScript puts a traceback before the cause."""
    return (str(error).strip().splitlines() or [type(error).__name__])[-1]


def load_script(path: Path) -> torch.nn.Module:
    """The TorchScript module in the file, on the CPU and in eval mode."""
    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            model: torch.nn.Module = torch.jit.load(file, map_location="cpu")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except (RuntimeError, ValueError) as error:
        raise UsageError(
            f"{path} is not a whole TorchScript file; write one with "
            "torch.jit.save(torch.jit.script(model), path)"
        ) from error
    return model.eval()
