"""Parsing, and turning a user's mistake into one line."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import NoReturn

from adc_gym.cli import campaign, compare, pool, predict
from adc_gym.errors import InputError, RunFailed, RunFailedWarning


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="adc", description="Find out which source the next labels should come from.")
    parser.add_argument("--version", action="version", version=version("adc-gym"))
    commands = parser.add_subparsers(required=True, metavar="command")
    compare.add_commands(commands)
    pool.add_commands(commands)
    campaign.add_commands(commands)
    predict.add_commands(commands)
    return parser


def _show_warning(message: object, *where: object, **more: object) -> None:
    print(f"adc: {' '.join(str(message).split())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # So that module:attribute finds the user's files.
    if isinstance(sys.stdout, io.TextIOWrapper):  # Redirected output may have an encoding that lacks a name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = make_parser().parse_args(argv)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RunFailedWarning)  # The report lists them.
            warnings.showwarning = _show_warning
            return arguments.command(arguments)
    except (InputError, RunFailed, OSError) as error:
        print(f"adc: {' '.join(str(error).split())}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("adc: interrupted; what had finished is saved", file=sys.stderr)
        return 130
