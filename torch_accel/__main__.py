"""`python -m torch_accel`."""

import argparse
import sys

from . import _check, _info, _tune, demo
from ._model_file import UsageError


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m torch_accel")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    info = commands.add_parser("info", help="show the versions and devices")
    info.set_defaults(run=lambda _: _info.run())
    show = commands.add_parser("demo", help="run three models beside stock PyTorch")
    show.set_defaults(run=lambda _: demo.run())
    for name, module, summary in [
        ("check", _check, "compare every texture kernel with ATen on this device"),
        ("tune", _tune, "find and cache the fastest kernels for a model's convs"),
    ]:
        command = commands.add_parser(name, help=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args()
    try:
        status: int = arguments.run(arguments)
    except UsageError as error:
        print(f"torch_accel: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status


if __name__ == "__main__":
    sys.exit(main())
