"""The claims that an experiment declares: a nested dict, the same in YAML and in Python."""

from collections.abc import Mapping
from typing import Any

from rfx._errors import UsageError, check_choice

Claims = dict[str, Any]

_OBJECTIVE = {
    "kind": ("per_example_mean", "function_of_mean", "batch_defined"),
    "convexity": ("convex", "concave"),
}
# `str` is free text, a tuple lists choices, and the key "*" stands for any name.
SCHEMA: dict[str, Any] = {
    "population": str,
    "boundary": str,
    "validity": str,
    "quantities": {"*": {"meaning": str, "within": str, "label": str, "objective": _OBJECTIVE}},
    "streams": {"*": str},
    "held": str,
    "objective": _OBJECTIVE,
    "distributions": dict.fromkeys(("training", "validation", "test", "deployment", "transformations"), str),
    "construct": str,
    "measurement": str,
    "threats": dict.fromkeys(("statistical", "internal", "external", "construct"), str),
    "datasheet": dict.fromkeys(("origin", "licence", "composition", "preprocessing", "limits"), str),
}


def checked(claims: Mapping[str, Any] | None) -> Claims:
    return _checked(claims or {}, SCHEMA, "claims")


def _checked(value: Any, schema: Any, where: str) -> Any:
    if schema is str:
        if not isinstance(value, str):
            raise UsageError(f"{where} must be text, not {value!r}: put it in quotes.")
        return " ".join(value.split())
    if isinstance(schema, tuple):
        check_choice(where, value, schema)
        return value
    if isinstance(value, str) and "*" not in schema and next(iter(schema)) in ("meaning", "kind"):
        value = {next(iter(schema)): value}  # the short form gives just the first field
    if not isinstance(value, Mapping):
        raise UsageError(f"{where} must be a mapping, not {value!r}.")
    result = {}
    for key, item in value.items():
        if "*" not in schema:
            check_choice(f"key in {where}", key, schema)
        if item is not None:
            result[key] = _checked(item, schema.get(key, schema.get("*")), f"{where}.{key}")
    if schema is _OBJECTIVE and (result.get("kind") != "function_of_mean" and set(result) != {"kind"}):
        raise UsageError(f"{where} needs a kind, and only kind=function_of_mean takes a convexity.")
    return result


def merged(first: Claims, second: Claims) -> Claims:
    """Both sets of claims. Where both give text for one field, both texts stand."""
    result = dict(first)
    for key, value in second.items():
        if key not in result or result[key] == value:
            result[key] = value
        else:
            result[key] = merged(result[key], value) if isinstance(value, dict) else f"{result[key]} {value}"
    return result
