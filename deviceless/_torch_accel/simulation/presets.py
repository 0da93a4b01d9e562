"""Reads presets, and makes a simulator of each."""

import io
import json
import os
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import Any

from .. import _C
from .preset_keys import BUILT_IN, Values, check_together, flattened

MOST_FILE_BYTES = 1 << 16
BURST_BYTES = 32


@dataclass(frozen=True, eq=False)
class Preset:
    """A simulated memory, for `options(pim=...)`. `values` has each key, such as "timing.tRP"."""

    name: str
    values: Mapping[str, Any] = field(repr=False)
    target: int = field(repr=False)

    def __str__(self) -> str:
        return self.name

    @property
    def channels(self) -> int:
        return int(self.values["stacks"] * self.values["channels"])

    @property
    def bytes_per_row(self) -> int:
        """Of one row in every bank."""
        return int(self.channels * self.values["banks"] * self.values["row_bytes"])

    @property
    def bus_bytes_per_cycle(self) -> float:
        return float(self.channels * BURST_BYTES / self.values["timing.tCCD_S"])

    @property
    def ceiling(self) -> float:
        """The units' bandwidth over that of the bus, which no speed-up can pass."""
        values = self.values
        command = values["timing.tCCD_L" if values["reduction"] == "lanes" else "timing.tCCD_S"]
        units = values["banks"] // values["banks_per_unit"]
        return float(units * values["timing.tCCD_S"] / max(command, values["timing.tUNIT"]))

    def seconds(self, cycles: float) -> float:
        """With the time that refresh takes from every interval."""
        interval, refresh = self.values["timing.tREFI"], self.values["timing.tRFC"]
        return float(cycles / self.values["timing.clock_mhz"] / 1e6 / (1 - refresh / interval))


_made: dict[str, Preset] = {}
_making = threading.Lock()


def presets_in_use() -> list[Preset]:
    return [*_made.values()]


def _read(path: Path) -> Values:
    # Not at the top, where `import torch_accel` would pay for it.
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    with path.open("rb") as file:
        data = file.read(MOST_FILE_BYTES + 1)
    if len(data) > MOST_FILE_BYTES:
        raise ValueError(f"it has over {MOST_FILE_BYTES} bytes, so it is no preset's TOML file")
    # JSON's rule tells UTF-8 from UTF-16. What is neither can only be in comments and remarks.
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace").read()
    try:
        return flattened(tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid TOML: {error}") from None


def _built_in(name: str) -> Values:
    return {"base": name} | _read(Path(__file__).with_name(f"{name}.toml"))


def _source(text: str) -> tuple[str, Values]:
    """A file is read anew each time, since it may have been edited."""
    if text.lower() in BUILT_IN:
        return text.lower(), _built_in(text.lower())
    if text in _made:
        return text, dict(_made[text].values)
    path = Path(os.path.expanduser(text))
    own = _read(path)
    if not own:
        raise ValueError("there is no key; set one, such as `stacks = 1`")
    # Not the path itself, which must go on meaning the file.
    name = f"preset {ascii(path.name)[1:-1]}"
    return name, _built_in(own.get("base", BUILT_IN[0])) | own


def _register(name: str, values: Values) -> Preset:
    with _making:
        unique, number = name, 1
        while unique in _made and _made[unique].values != values:
            number += 1
            unique = f"{name} #{number}"
        if unique not in _made:
            target = _C.add_simulator(unique, values)
            _made[unique] = Preset(unique, MappingProxyType(values), target)
        return _made[unique]


def preset(source: str | os.PathLike[str] | Preset = "hbm-sim", /, **changes: object) -> Preset:
    """A built-in preset or a TOML file's, with changes such as `stacks=4, timing={"tRP": 20}`."""
    text = os.fspath(source) if isinstance(source, os.PathLike) else str(source).strip()
    try:
        name, values = _source(text)
        if "base" in changes:
            raise ValueError("base is a key of files; give it as the first argument")
        changed = {key: new for key, new in flattened(changes).items() if new != values[key]}
        check_together(values | changed)
    except OSError as error:
        raise ValueError(
            f"torch_accel: cannot read the preset {text!r} ({error.strerror}); "
            f"give {', '.join(BUILT_IN)} or a TOML file"
        ) from None
    except ValueError as error:
        raise ValueError(f"torch_accel: in the preset {text!r}, {error}") from None
    listed = "".join(f" {key}={new!a}" for key, new in changed.items())
    return _register(name + listed, values | changed)


def find_target(raw: bytes) -> int | None:
    """The settings call this for every value of `pim` but "host"."""
    text = os.fsdecode(raw)
    exists = text.lower() in BUILT_IN or text in _made or os.path.exists(os.path.expanduser(text))
    return preset(text).target if exists else None
