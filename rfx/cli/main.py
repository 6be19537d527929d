"""Commands, and the exit status: 0 when done, 2 for the user's mistake, 1 for a failed run."""

import argparse
import errno
import gc
import importlib
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Any, NoReturn

from rfx._errors import RunError, UsageError, check_choice
from rfx._version import __version__


def _parser() -> tuple[argparse.ArgumentParser, list[str]]:
    parser = argparse.ArgumentParser(
        "rfx", description="Random-features experiments and Monte Carlo sweeps, with honest error bars."
    )
    parser.add_argument("--version", action="version", version=f"rfx {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, handler: str, text: str, *, of_run: bool = False, estimates: bool = False) -> Any:
        sub = commands.add_parser(name, help=text, description=text)
        sub.set_defaults(handler=handler)
        if of_run:
            sub.add_argument("run", help="the run's folder")
        if estimates:
            sub.add_argument(
                "--partial", action="store_true", help="accept an incomplete run, and mark the result so"
            )
            sub.add_argument(
                "--reductions",
                metavar="YAML",
                help="a file whose reductions and figure replace the run's own",
            )
            sub.add_argument("--memory", metavar="SIZE", help="a bound such as 2GB (default: the run's own)")
        return sub

    commands.add_parser("sweep", help="run an experiment (see: rfx sweep --help)")
    command("list", "catalogue:list_experiments", "describe the built-in experiments")
    command("new", "catalogue:new", "write a trial and its YAML to start from").add_argument("name")
    command("status", "status:show_status", "show what a run has done, lacks and failed at", of_run=True)
    for name, text in (
        ("plot", "draw a stored run's figure"),
        ("report", "write a run's report as HTML and Markdown"),
    ):
        sub = command(name, f"stored:{name}", text, of_run=True, estimates=True)
        sub.add_argument("--out", metavar="DIR", help="a new folder to write to (default: the run's)")
        if name == "plot":
            sub.add_argument("--all", action="store_true", help="print every cell and every warning")
    sub = command(
        "replay",
        "stored:replay",
        "recompute one replicate; exit 1 if it differs from the stored one",
        of_run=True,
    )
    sub.add_argument("--replicate", type=int, required=True, metavar="K")
    sub = command(
        "export", "stored:export", "write a run's raw draws, with the contracts", of_run=True, estimates=True
    )
    sub.add_argument(
        "--format", choices=("csv", "parquet", "netcdf"), help="default: by the ending of --out, else csv"
    )
    sub.add_argument("--out", metavar="FILE", help="default: draws.csv, .parquet or .nc in the run's folder")

    sub = command(
        "summarize", "summarize:summarize", "estimate bias, MSE, coverage and more from a table of replicates"
    )
    sub.add_argument(
        "file", help="delimited text, Parquet or Excel, with a row for each replicate and setting"
    )
    sub.add_argument("--estimate", required=True, metavar="COLUMN")
    sub.add_argument(
        "--se", metavar="COLUMN", help="each estimate's own standard error: adds model SE, coverage and power"
    )
    sub.add_argument("--truth", metavar="NUMBER|COLUMN", help="adds bias and MSE")
    sub.add_argument(
        "--by",
        nargs="+",
        action="extend",
        default=[],
        metavar="COLUMN",
        help="the columns that name a setting",
    )
    sub.add_argument(
        "--replicate",
        metavar="COLUMN",
        help="pairs rows across settings: adds precision gain and differences",
    )
    sub.add_argument(
        "--reference",
        metavar="VALUE",
        help="the value of the first --by column to compare with (default: its first)",
    )
    sub.add_argument(
        "--df", metavar="NUMBER|COLUMN", help="use t intervals for coverage and power, not normal ones"
    )
    sub.add_argument(
        "--nominal",
        type=float,
        help="the level of the estimator's own intervals (default: 0.95)",
    )
    sub.add_argument(
        "--bounds",
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="the columns of the estimator's own interval, in place of one from --se",
    )
    sub.add_argument("--level", type=float, help="the level of the Monte Carlo intervals (default: 0.95)")
    sub.add_argument(
        "--missing",
        choices=("refuse", "drop", "keep"),
        default="refuse",
        help="keep counts them as non-finite",
    )
    sub.add_argument(
        "--reductions", metavar="YAML", help="a file of reductions to use in place of the usual ones"
    )
    sub.add_argument("--out", metavar="DIR", help="default: a new folder under runs/")
    sub.add_argument("--all", action="store_true", help="print every cell and every warning")
    reading = sub.add_argument_group("where the file is ambiguous")
    for option in ("delimiter", "decimal", "encoding", "sheet"):
        reading.add_argument(f"--{option}")
    reading.add_argument("--header", type=int, metavar="LINE", help="the header's line, or 0 for none")
    return parser, list(commands.choices)


def run(argv: Sequence[str]) -> int:
    """Carry out a command, and return its exit status."""
    try:
        parser, commands = _parser()
        if argv and not argv[0].startswith("-"):
            check_choice("command", argv[0], commands)
        if argv and argv[0] == "sweep":
            from rfx.cli.hydra_app import sweep

            sweep(argv[1:])
            return 0
        options = parser.parse_args(argv or ["--help"])
        module, function = options.handler.split(":")
        return getattr(importlib.import_module(f"rfx.cli.{module}"), function)(options) or 0
    except BrokenPipeError:  # as in `rfx list | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (UsageError, RunError, OSError) as error:
        return _report(error)


def _report(error: Exception) -> int:
    if isinstance(error, RunError) and error.__cause__:
        traceback.print_exception(error.__cause__)
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    advice = ". Finished blocks are kept: make room, then run the same command again." * full
    print(f"error: {error}{advice}", file=sys.stderr)
    bad_path = isinstance(
        error, FileNotFoundError | FileExistsError | NotADirectoryError | IsADirectoryError | PermissionError
    )
    return 2 if isinstance(error, UsageError) or bad_path else 1


def _stop(number: int, _: object) -> NoReturn:
    """Every finished block is already on disk, and a chunk in flight cannot be interrupted, so just leave."""
    os.write(
        2,
        b"\x1b[?25h" * os.isatty(2)
        + b"\nStopped. Finished blocks are kept: run again with the same out= to go on.\n",
    )
    os._exit(128 + number)


def main() -> NoReturn:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Importing and tracing make millions of objects that stay, and collecting them takes a tenth of the time.
    gc.set_threshold(100_000)
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
