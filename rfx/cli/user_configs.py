"""Handing a user's YAML to Hydra. Reading it here first avoids the ways in which Hydra would misread it."""

import re
from pathlib import Path

from hydra.core.config_store import ConfigStore
from omegaconf.errors import OmegaConfBaseException

from rfx._errors import UsageError, check_choice, listed
from rfx.cli.overrides import CommandLine, quoted
from rfx.cli.yaml_files import CONFIGS, GROUPS, built_in, parse_yaml, read_text

_FROM_FILE = "_from_file"


def register(line: CommandLine) -> list[str]:
    """Store the user's configs, check the chosen names, and return the overrides that this adds."""
    chosen = {
        key: value.strip("'").split(",")
        for key, _, value in (word.partition("=") for word in line.overrides)
        if key in GROUPS
    }
    known = {group: built_in(group) for group in GROUPS}
    for folder in line.folders:
        if not folder.is_dir():
            raise UsageError(f"The config folder {folder} does not exist.")
        for group, path in _files(folder, chosen.get("experiment", [])):
            if path.stem in known.get(group, []) and not path.resolve().is_relative_to(CONFIGS):
                raise UsageError(
                    f"{path} has the name of another {group} config, built in or your own, and one would "
                    "hide the other: rename it."
                )
            _store(group, path.stem, path)
            known.setdefault(group, []).append(path.stem)
    for group, names in chosen.items():
        for name in names:
            if not name.startswith("glob("):
                check_choice(group, re.sub(r"\.yaml$", "", name), known[group])
    added, stored = [], []
    if line.file:
        if "experiment" in chosen:
            raise UsageError(f"Give either the file {line.file} or experiment=, not both.")
        stored = listed(_store("experiment", _FROM_FILE, line.file).get("import_path"))
        added.append(f"experiment={_FROM_FILE}")
    if folders := [*line.folders, *([line.file.parent] if line.file else [])]:
        own = [str(folder.resolve()) for folder in folders if not (folder / "manifest.json").exists()]
        added.append(f"++import_path=[{','.join(map(quoted, dict.fromkeys([*own, *map(str, stored)])))}]")
    return added


def _files(folder: Path, experiments: list[str]) -> list[tuple[str, Path]]:
    """Each config with its group. One directly in the folder counts as an experiment if it is asked for."""
    if folder.resolve() == CONFIGS:
        return []
    groups = [*GROUPS, *(f"hydra/{path.name}" for path in folder.glob("hydra/*"))]
    found = [(group, path) for group in groups for path in sorted((folder / group).glob("*.y*ml"))]
    return found + [
        ("experiment", path) for path in sorted(folder.glob("*.y*ml")) if path.stem in experiments
    ]


def _store(group: str, name: str, path: Path) -> dict[str, object]:
    text = read_text(path)
    content, header = parse_yaml(text, path), re.search(r"(?m)^#\s*@package\s+(\S+)", text)
    if group == "experiment":
        content.setdefault("name", path.stem)
        if isinstance(content.get("defaults"), list):
            _displace_inherited(content)
            # The root config is there already, and its groups are overridden.
            content["defaults"] = [
                _as_override(entry) for entry in content["defaults"] if entry not in ("config", "/config")
            ]
            content["defaults"] += ["_self_"] * ("_self_" not in content["defaults"])
            content["defaults"].sort(
                key=lambda entry: isinstance(entry, dict) and str(next(iter(entry))).startswith("override")
            )
    try:
        ConfigStore.instance().store(
            name, content, group, header[1] if header else "_global_" if group == "experiment" else None
        )
    except OmegaConfBaseException as error:
        raise UsageError(
            f"{path}: {str(error).splitlines()[0]}. To write ${{ as text, write \\${{."
        ) from None
    return content


def _displace_inherited(content: dict[str, object]) -> None:
    """What a file sweeps is no longer a parameter of the experiment that it builds on, and the reverse."""
    grid, params = (content.get(group) or {} for group in ("grid", "params"))
    if isinstance(grid, dict) and isinstance(params, dict):
        swept = [axis for axis, values in grid.items() if values is not None and not isinstance(values, dict)]
        content["params"] = dict.fromkeys(swept) | params
        single = [name for name, value in params.items() if value is not None and name not in grid]
        content["grid"] = grid | dict.fromkeys(single)


def _as_override(entry: object) -> object:
    if isinstance(entry, dict) and len(entry) == 1:
        ((key, value),) = entry.items()
        if (group := str(key).removeprefix("override").strip(" /")) in GROUPS:
            return value if group == "experiment" else {f"override /{group}": value}
    return entry
