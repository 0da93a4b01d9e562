import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from ._native import native
from .pim import Preset

OptionValue = str | bool | int | os.PathLike[str] | Preset | None


def options(**values: OptionValue) -> AbstractContextManager[None]:
    """Change settings for the length of a `with` block.

    The names are `enable`, `capture`, `placement`, `fallback`, `queue`, `storage`, `kernels`,
    `gemm`, `precision`, `weights`, `pim`, `copies` and `log`. They take the same strings as the
    TORCH_ACCEL_* variables; None means unset, and `pim` also takes a path or a `pim.preset()`. A
    change holds for the whole process, from the next call on, also in warmed-up modules.
    """
    _with_values(native.settings(), values)  # A mistake is reported where it is written.
    return _applied(values)


def _with_values(settings: native.Settings, values: dict[str, OptionValue]) -> native.Settings:
    for name, value in values.items():
        if name not in native.option_names():
            raise TypeError(
                f"torch_accel: there is no option {name!r}; "
                f"the options are: {', '.join(native.option_names())}"
            )
        settings = settings.with_option(name, "" if value is None else str(value))
    return settings


@contextmanager
def _applied(values: dict[str, OptionValue]) -> Iterator[None]:
    before = native.settings()
    native.set_settings(_with_values(before, values))
    try:
        yield
    finally:
        native.set_settings(before)
