"""From a resolved config to the library's objects."""

import dataclasses
import inspect
import os
import sys
from collections.abc import Mapping
from typing import Any

import rfx
from rfx._errors import UsageError, check_choice, imported, listed
from rfx.cli.yaml_files import CONFIGS, GROUPS, read_yaml
from rfx.engine.axes import axis_values
from rfx.engine.settings import flattened
from rfx.reduce import Reduction

_MAPPINGS = ("grid", "params", "data", "features", "cluster", "claims", "figure", "until")
_PATH_OPTIONS = ("path", "test_path", "y", "test_x", "test_y")


def checked(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config with every key present, its unset entries removed, and its paths absolute."""
    defaults = {
        key: value
        for key, value in read_yaml(CONFIGS / "config.yaml").items()
        if key not in ("defaults", "hydra")
    }
    for key in config:
        check_choice("key", key, [*defaults, *GROUPS])
    result = {**defaults, **config}
    for key in _MAPPINGS:
        if not isinstance(result.get(key), Mapping | None):
            raise UsageError(f"{key} must hold keys and values, as in {key}.name=value, not {result[key]!r}.")
        entries = flattened(result[key] or {}) if key == "grid" else result.get(key) or {}
        result[key] = {name: value for name, value in entries.items() if value is not None}
    for name in _PATH_OPTIONS:
        if name in result["data"]:
            result["data"][name] = _absolute(result["data"][name])
        if (axis := f"data.{name}") in result["grid"]:
            result["grid"][axis] = list(
                map(_absolute, axis_values(axis, result["grid"][axis], distinct=False))
            )
    for name in result["figure"]:
        check_choice("key in figure:", name, ("title", "columns", "panels"))
    result["import_path"] = [os.path.abspath(folder) for folder in listed(result["import_path"])]
    return result


def _absolute(path: object) -> str:
    return os.path.abspath(os.path.expanduser(str(path)))


def extend_import_path(config: Mapping[str, Any]) -> None:
    sys.path[:0] = [
        folder for folder in [*config.get("import_path", []), os.getcwd()] if folder not in sys.path
    ]


def check_required(prefix: str, function: Any, options: Mapping[str, Any]) -> None:
    for name, parameter in inspect.signature(function).parameters.items():
        if (
            parameter.default is parameter.empty
            and parameter.kind is not parameter.VAR_KEYWORD
            and name not in options
        ):
            raise UsageError(f"{prefix}{name} is needed: set it.")


def reductions(entries: Any, quantities: list[str]) -> list[Reduction]:
    """Each entry is a kind, or a mapping with `kind`, its options, and `quantity` (by default, every one)."""
    built = []
    for entry in listed(entries):
        options = dict(entry) if isinstance(entry, Mapping) else {"kind": entry}
        kind, label, names = (
            options.pop("kind", None),
            options.pop("label", None),
            options.pop("quantity", quantities),
        )
        if "when" in options and not set(listed(options.pop("when"))) & set(quantities):
            continue
        check_choice("kind of reduction", kind, [name for name in rfx.reduce.__all__ if name.islower()])
        maker = getattr(rfx.reduce, kind)
        for option in options:
            check_choice(
                f"option of {kind}:",
                option,
                [
                    name
                    for name in ("quantity", "label", "when", *inspect.signature(maker).parameters)
                    if name != "name"
                ],
            )
        check_required(f"The {kind} reduction's ", maker, options)
        if "function" in options:
            options["function"] = imported(f"the function of {kind}", options["function"])
        if "baseline" in options:
            options["baseline"] = rfx.load(options["baseline"])
        for name in map(str, listed(names)):
            if not name.endswith("?") or name[:-1] in quantities:
                one = maker(name=name.removesuffix("?"), **options)
                built.append(dataclasses.replace(one, label=str(label)) if label else one)
    names = [f"{one.label} of {one.quantity}" for one in built]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(
            f"The reductions hold the {repeated[0]} twice: remove one, or give it another label."
        )
    if not built:
        raise UsageError("There are no reductions: give at least one, as in reductions=[mean].")
    return built


def precision(options: Mapping[str, Any]) -> Any:
    if not options:
        return None
    options = dict(options)
    if absent := [name for name in ("quantity", "se", "max_replicates") if name not in options]:
        raise UsageError(f"until needs {', '.join(absent)}; it has {', '.join(options)}.")
    se, cap = options.pop("se"), options.pop("max_replicates")
    (reduction, *_) = reductions([{"kind": "mean", **options, "quantity": str(options["quantity"])}], [])
    return rfx.Precision(reduction, se=se, max_replicates=cap)
