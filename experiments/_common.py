"""The options and the last steps that the scripts share."""

import argparse
from pathlib import Path
from typing import Any

import rfx


def parser(description: str | None, name: str) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    options.add_argument("--quick", action="store_true", help="a small version that takes under a minute")
    options.add_argument(
        "--out", type=Path, help=f"where to keep the run and its figure (default: runs/{name})"
    )
    options.add_argument("--seed", type=int, default=0)
    options.set_defaults(name=name)
    return options


def folder(options: argparse.Namespace) -> Path:
    return options.out or Path("runs") / (options.name + "-quick" * options.quick)


def finish(estimates: list[rfx.Estimate], run: rfx.Run, out: Path, **figure: Any) -> None:
    rfx.plot.save(rfx.plot.figure(estimates, theory=run.theory, **figure), out / "figure")
    print(estimates[0], f"\nWrote {out / 'figure.png'} and {out / 'figure.pdf'}", sep="\n")
