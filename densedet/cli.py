"""The ``densedet`` command."""

import argparse
import importlib
import io
import pkgutil
import signal
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from . import __version__, commands, register_projects
from .errors import UserError

_WRONG_PATH = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="densedet", description="Dense RepPoints and DSFPN for Detectron2."
    )
    parser.add_argument(
        "--version", action=_PrintVersions, nargs=0, help="show versions and built kernels"
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for found in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{found.name}")
        summary = str(command.__doc__).splitlines()[0]
        _describe(subparsers.add_parser(found.name, help=summary), command)
    args = parser.parse_args(argv)
    return exit_status(lambda: args.run(args))


def run_command(command: ModuleType, argv: Sequence[str] | None = None) -> int:
    """Run one subcommand as a program of its own."""
    parser = argparse.ArgumentParser()
    _describe(parser, command)
    args = parser.parse_args(argv)
    return exit_status(lambda: args.run(args))


def exit_status(job: Callable[[], int]) -> int:
    """Run ``job``, and turn whatever is not a bug of ours into a message and a status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that it cannot encode
    try:
        register_projects()
    except ImportError as error:
        return _report(error, 2)
    from densedet_common import WeightsUnavailableError

    try:
        return job()
    except (UserError, WeightsUnavailableError, *_WRONG_PATH) as error:
        return _report(error, 2)
    except (OSError, FloatingPointError) as error:  # a full disk, a run that diverged
        return _report(error, 1)
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Interrupted.", file=sys.stderr)
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)


def _report(error: Exception, status: int) -> int:
    print(f"error: {error}", file=sys.stderr)
    return status


def _describe(parser: argparse.ArgumentParser, command: ModuleType) -> None:
    parser.description = command.__doc__
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    command.add_arguments(parser)
    parser.set_defaults(run=command.run)


class _PrintVersions(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(f"densedet {__version__}")
        parser.exit(exit_status(_print_dependencies))


def _print_dependencies() -> int:
    import detectron2
    import torch

    from densedet_common import built_devices

    print(f"torch {torch.__version__}")
    print(f"detectron2 {detectron2.__version__}")
    print(f"kernels: {', '.join(built_devices())}")
    return 0
