"""Tells what a file is from its bytes, without unpickling any of them."""

import re
import zipfile
from pathlib import Path
from typing import Literal

from .usage import UsageError

Format = Literal["TorchScript", "torch.export"]

_HEAD_BYTES = 2**16
_ZIP = b"PK\x03\x04"
_SAVE = "save it with torch.jit.save or torch.export.save"
_WEIGHTS = f"which holds weights but no code; load them into the model and {_SAVE}"
_DAMAGED = "is truncated or damaged; copy or save it again"
# In order, since the length that starts a safetensors file can look like any of the others.
_OTHERS = {
    rb'.{4}\0{4}\{\s*["}]': f"is a safetensors file, {_WEIGHTS}",
    # A small version number, and the tag of another field of a ModelProto.
    rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": (
        f"is an ONNX file; take the PyTorch model that it came from and {_SAVE}"
    ),
    rb"version https://git-lfs": "is a Git LFS pointer; fetch the model with `git lfs pull`",
}
_UNKNOWN = f"is neither a TorchScript nor a torch.export file; build the model and {_SAVE}"


def _pickled(head: bytes) -> str:
    # Every module has this attribute, and a state dict does not.
    if b"_forward_hooks" in head:
        return f"is a pickled module from torch.save; load it in Python and {_SAVE}"
    if b"_rebuild_tensor" in head:
        return f"is a state dict or other tensors from torch.save, {_WEIGHTS}"
    return f"is a pickle, not a model; build the model and {_SAVE}"


def _archive_format(path: Path) -> Format:
    with zipfile.ZipFile(path) as archive:
        entries = archive.infolist()
        # A truncated .pt2 file can end in an archive that it contains.
        if all(entry.header_offset for entry in entries):
            raise zipfile.BadZipFile
        # PyTorch puts all entries in one folder of any name.
        by_name = {entry.filename.split("/", 1)[-1]: entry for entry in entries}
        if "constants.pkl" in by_name:
            return "TorchScript"
        if by_name.keys() & {"models/model.json", "serialized_exported_program.json"}:
            return "torch.export"
        if "archive_format" in by_name:
            raise UsageError(
                f"{path} is a package, such as AOTInductor's, without an exported program named "
                "'model'; save the program with torch.export.save"
            )
        if "data.pkl" not in by_name:
            raise UsageError(f"{path} {_UNKNOWN}")
        with archive.open(by_name["data.pkl"]) as pickle:
            raise UsageError(f"{path} {_pickled(pickle.read(_HEAD_BYTES))}")


def _head(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            kind = "a folder" if path.is_dir() else "a pipe or a device"
            raise UsageError(f"{path} is {kind}; name a TorchScript or .pt2 file")
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error


def format_of(path: Path) -> Format:
    """For any other file, it raises an error that says what that is and what to do."""
    head = _head(path)
    if not head:
        raise UsageError(f"{path} is empty; copy or save it again")
    if _ZIP.startswith(head[: len(_ZIP)]):
        try:
            return _archive_format(path)
        except UsageError:
            raise
        except Exception as error:  # zipfile's errors have no common base.
            raise UsageError(f"{path} {_DAMAGED}") from error
    for pattern, problem in _OTHERS.items():
        if re.match(pattern, head, re.DOTALL):
            raise UsageError(f"{path} {problem}")
    is_pickle = re.match(rb"\x80[\x02-\x05]", head)
    raise UsageError(f"{path} {_pickled(head) if is_pickle else _UNKNOWN}")
