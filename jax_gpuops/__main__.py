"""The command line: `python -m jax_gpuops doctor`."""

import argparse
import json
import sys

from jax_gpuops._system import doctor


def _main() -> int:
    parser = argparse.ArgumentParser(prog="python -m jax_gpuops")
    commands = parser.add_subparsers(required=True, dest="command")
    command = commands.add_parser("doctor", help="check the installation on every device")
    command.add_argument("--json", action="store_true", help="print the findings as JSON")
    as_json = parser.parse_args().json
    findings = doctor.examine()
    print(json.dumps(findings, indent=1) if as_json else doctor.describe(findings))
    return 1 if findings["problems"] else 0


if __name__ == "__main__":
    sys.exit(_main())
