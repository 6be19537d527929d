"""The command line: `python -m rfx COMMAND`."""

from rfx.cli.main import main

__all__ = ["main"]
