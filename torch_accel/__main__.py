"""`python -m torch_accel`."""

import argparse
import sys

from . import _info, demo


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m torch_accel")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("info", help="show the versions and devices").set_defaults(run=_info.run)
    commands.add_parser("demo", help="run three models beside stock PyTorch").set_defaults(
        run=demo.run
    )
    status: int = parser.parse_args().run()
    return status


if __name__ == "__main__":
    sys.exit(main())
