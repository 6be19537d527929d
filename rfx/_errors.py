"""The two errors that rfx raises, and the checks shared by every layer."""

import difflib
import importlib.util
import inspect
import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any


class UsageError(ValueError):
    """Input that rfx refuses. The message names the cause and the remedy; the command line exits 2."""


class RunError(RuntimeError):
    """A run that did not finish. The message names every failure; the command line exits 1.

    Attributes:
        run: for a sweep with no `out`, the cells that did finish, as a partial run.
    """

    run: Any = None


def unknown(kind: str, name: Any, known: Iterable[Any]) -> UsageError:
    """The error for a name that is not among `known`, with the nearest match."""
    names = [str(item) for item in known]
    close = difflib.get_close_matches(str(name), names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    choices = f"Choose from: {listed}." if names else "There are none to choose from."
    return UsageError(f"Unknown {kind} {name!r}.{hint} {choices}")


def check_choice(kind: str, name: Any, known: Iterable[Any]) -> None:
    known = list(known)
    if name not in known:
        raise unknown(kind, name, known)


def whole_number(name: str, value: Any, low: int = 1, high: int | None = None) -> int:
    """`value` as an int. Whole floats pass, because YAML reads `1e5` as a float."""
    if getattr(value, "shape", None) == ():
        try:
            value = value.item()
        except TypeError:
            raise UsageError(f"{name} sets a shape, so it cannot be traced: make it static.") from None
    if is_number(value) and value == int(value) and value >= low and (high is None or value <= high):
        return int(value)
    allowed = f"from {low} to {high}" if high is not None else f"of at least {low}"
    raise UsageError(f"{name} must be a whole number {allowed}, not {value!r}.")


def real_number(name: str, value: Any, above: float = -math.inf, below: float = math.inf) -> float:
    """`value` as a finite float strictly between the bounds."""
    if is_number(value) and above < value < below:
        return float(value)
    bounds = [f"{word} {end:g}" for word, end in (("above", above), ("below", below)) if math.isfinite(end)]
    raise UsageError(f"{name} must be a finite number {' and '.join(bounds)}".strip() + f", not {value!r}.")


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{name} must be true or false, not {value!r}.")
    return value


def listed(given: object) -> list[Any]:
    """One value, several or none, as a list."""
    return list(given) if isinstance(given, list | tuple) else [] if given is None else [given]


def is_number(value: Any) -> bool:
    return type(value) is int or (
        isinstance(value, numbers.Real) and type(value) is not bool and math.isfinite(value)
    )


def check_options(kind: str, function: Callable[..., Any], given: Iterable[str]) -> None:
    """Refuse names that `function` does not take."""
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in given:
            check_choice(kind, name, parameters)


def imported(kind: str, path: Any) -> Any:
    """The object that `module:name` or `module.name` names."""
    module, _, name = str(path).rpartition(":" if ":" in str(path) else ".")
    if not module or not name:
        raise UsageError(f"{kind} must be an import path such as my_module:my_function, not {path!r}.")
    try:
        found: Any = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise UsageError(
            f"Cannot import {module!r} for {kind}: put it in the working folder or in --config-dir, or "
            "install it."
        ) from None
    for part in name.split("."):
        if not hasattr(found, part):
            raise unknown(f"{kind} in {module}:", part, [item for item in dir(found) if item[0] != "_"])
        found = getattr(found, part)
    return found


def needs_extra(extra: str, *modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            packages = " ".join(modules).replace("sklearn", "scikit-learn")
            raise UsageError(f"This needs {module}, from rfx's {extra!r} extra: pip install {packages}")
