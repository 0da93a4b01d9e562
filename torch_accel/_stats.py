from ._native import native


def stats() -> dict[str, int]:
    """Count what has run in this process since the last `reset_stats()`."""
    return native.stats()


def reset_stats() -> None:
    """Set every counter to zero, and start `pim.report()` afresh."""
    native.reset_stats()
