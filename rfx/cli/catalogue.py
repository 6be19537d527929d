"""`rfx list` and `rfx new`."""

import argparse
import importlib.util
import keyword
from importlib import resources
from pathlib import Path

from rfx._errors import UsageError
from rfx._files import write_text
from rfx.cli.yaml_files import CONFIGS, GROUPS, built_in, read_yaml


def list_experiments(_: argparse.Namespace) -> None:
    print("experiment=")
    for name in built_in("experiment"):
        print(f"  {name:<28}{read_yaml(CONFIGS / 'experiment' / f'{name}.yaml')['description']}")
    for group in GROUPS[1:]:
        print(f"{group + '=':<12}{', '.join(built_in(group))}")


def new(options: argparse.Namespace) -> None:
    name = options.name
    if not name.isidentifier() or not name.isascii() or keyword.iskeyword(name):
        raise UsageError(
            f"{name!r} cannot name a Python module: use letters, digits and underscores, as in my_study."
        )
    paths = {ending: Path(f"{name}.{ending}") for ending in ("py", "yaml")}
    if taken := [str(path) for path in paths.values() if path.exists()]:
        raise UsageError(f"{taken[0]} exists already: choose another name.")
    if name in built_in("experiment") or getattr(importlib.util.find_spec(name), "origin", None):
        raise UsageError(
            f"{name} is the name of a built-in experiment or an installed module: choose another."
        )
    for ending, path in paths.items():
        starter = (resources.files("rfx.cli") / f"starter.{ending}.txt").read_text(encoding="utf-8")
        write_text(path, starter.replace("NAME", name), overwrite=False)
    print(f"Wrote {paths['py']} and {paths['yaml']}. Run them with:\n  python -m rfx sweep {paths['yaml']}")
