"""From a resolved config to the library's objects."""

import dataclasses
import inspect
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import rfx
from rfx._errors import UsageError, check_choice, check_options, imported
from rfx.cli.yaml_files import CONFIGS, GROUPS, read_yaml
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
        result[key] = {name: value for name, value in (result.get(key) or {}).items() if value is not None}
    for name in set(_PATH_OPTIONS) & set(result["data"]):
        result["data"][name] = os.path.abspath(os.path.expanduser(str(result["data"][name])))
    for name in result["figure"]:
        check_choice("key in figure:", name, ("title", "columns", "panels"))
    result["import_path"] = [os.path.abspath(folder) for folder in _listed(result["import_path"])]
    return result


def extend_import_path(config: Mapping[str, Any]) -> None:
    sys.path[:0] = [
        folder for folder in [*config.get("import_path", []), os.getcwd()] if folder not in sys.path
    ]


def trial_inputs(config: dict[str, Any]) -> dict[str, Any]:
    """The trial, its parameters and its data. Records where the trial was found, for workers and replays."""
    extend_import_path(config)
    if not config["trial"]:
        raise UsageError("The experiment names no trial: add `trial: my_module:my_function` to its YAML.")
    trial = imported("the trial", config["trial"])
    source = getattr(sys.modules.get(getattr(trial, "__module__", "")), "__file__", None)
    if source and not config["trial"].startswith("rfx.") and Path(source).is_relative_to(Path.cwd()):
        config["import_path"] = list(dict.fromkeys([*config["import_path"], os.getcwd()]))
    params = dict(config["params"])
    if config["features"]:
        if "features" not in inspect.signature(trial).parameters:
            raise UsageError(f"The experiment {config['name']} takes no features: leave out features=.")
        _check_features(config)
        params["features"] = config["features"]
    if config["data"] and not {"data", "kwargs"} & set(inspect.signature(trial).parameters):
        raise UsageError(f"The experiment {config['name']} takes no data: leave out data=.")
    return {"trial": trial, "params": params, "data": _data(config["data"]) if config["data"] else None}


def _check_features(config: Mapping[str, Any]) -> None:
    if "features" in config["params"]:
        raise UsageError("params.features would be overridden: write features=relu or features.NAME=value.")
    if "features" in config["grid"]:
        raise UsageError(
            "The features and their options cannot be axes. For a run of each value, write "
            "--multirun features.lengthscale=1,2 or --multirun features=fourier,relu."
        )
    maker, options = _chosen("features", config["features"], rfx.features, ("fourier", "relu", "neural"))
    from_trial = ("key", "dim", "width")
    for name in options:
        if name in from_trial:
            raise UsageError(f"features.{name} is set by the trial: to choose widths, set grid.width.")
        check_choice(
            "key in features:",
            name,
            [key for key in inspect.signature(maker).parameters if key not in from_trial],
        )


def _chosen(group: str, options: Mapping[str, Any], namespace: Any, names: Any) -> tuple[Any, dict[str, Any]]:
    options = dict(options)
    if "kind" not in options:
        raise UsageError(
            f"{group}.{next(iter(options))} is set, but no {group} is chosen: add {group}={names[0]}, say."
        )
    kind = options.pop("kind")
    if group == "data" and ":" in str(kind):
        return imported("data.kind", kind), options
    check_choice(f"kind of {group}", kind, names)
    return getattr(namespace, kind), options


def _data(options: Mapping[str, Any]) -> Any:
    loader, options = _chosen(
        "data", options, rfx.data, [name for name in rfx.data.__all__ if name.islower()]
    )
    check_options("key in data:", loader, options)
    _check_required("data.", loader, options)
    return loader(**options)


def _check_required(prefix: str, function: Any, options: Mapping[str, Any]) -> None:
    for name, parameter in inspect.signature(function).parameters.items():
        if (
            parameter.default is parameter.empty
            and parameter.kind is not parameter.VAR_KEYWORD
            and name not in options
        ):
            raise UsageError(f"{prefix}{name} is needed: set it.")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def reductions(entries: Any, quantities: list[str]) -> list[Reduction]:
    """Each entry is a kind, or a mapping with `kind`, its options, and `quantity` (by default, every one)."""
    built = []
    for entry in _listed(entries):
        options = dict(entry) if isinstance(entry, Mapping) else {"kind": entry}
        kind, label, names = (
            options.pop("kind", None),
            options.pop("label", None),
            options.pop("quantity", quantities),
        )
        if "when" in options and not set(_listed(options.pop("when"))) & set(quantities):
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
        _check_required(f"The {kind} reduction's ", maker, options)
        if "function" in options:
            options["function"] = imported(f"the function of {kind}", options["function"])
        if "baseline" in options:
            options["baseline"] = rfx.load(options["baseline"])
        for name in map(str, _listed(names)):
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
