"""The commands of `python -m torch_accel`. Each has an `add_arguments` and a `run`."""
