"""Reading YAML as people write it, and finding the built-in configs."""

import re
from pathlib import Path
from typing import Any

import yaml

from rfx._errors import UsageError
from rfx._reading import MOST_BYTES, as_utf8, read_bytes
from rfx.cli import yaml_limits

GROUPS = ("experiment", "data", "features", "cluster")
_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds a copy; an editable install sees the checkout's own.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


class _Loader(yaml_limits.LimitedLoader):
    """YAML 1.2's scalars, so that `no`, `010`, `1:30` and `1e3` mean what they say; and no repeated keys."""

    yaml_implicit_resolvers: Any = {}  # noqa: RUF012

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} stands twice: keep one", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?\d[\d_]*",
    "float": r"[-+]?(\.\d+|\d+(\.\d*)?)([eE][-+]?\d+)?|[-+]?\.(inf|Inf)|\.(nan|NaN)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value.replace("_", "")))


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either version of YAML would read as something else."""


_Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d._]+([eE][-+]?\d+)?$"), None)
_Dumper.add_representer(
    list,
    lambda dumper, items: dumper.represent_sequence(
        "tag:yaml.org,2002:seq", items, flow_style=not any(isinstance(item, dict) for item in items)
    ),
)


def read_text(path: Path) -> str:
    path = path.expanduser()
    if path.is_relative_to(CONFIGS) and path.is_file():  # saves every command a tenth of a second
        return path.read_text(encoding="utf-8")
    # A run's own config lists every value of every axis.
    is_stored = any((folder / "manifest.json").exists() for folder in path.absolute().parents[:2])
    content = read_bytes(path, MOST_BYTES if is_stored else yaml_limits.MOST_BYTES)
    return as_utf8(content, str(path))[0].decode()


def read_yaml(path: Path) -> dict[str, Any]:
    return parse_yaml(read_text(path), path)


def parse_yaml(text: str, path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line} cannot be read as YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:  # the last two from a tag, as in !!int x
        raise UsageError(f"{path} cannot be read as YAML: {error}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} must hold keys and values, such as `replicates: 100`.")
    return content


def dump_yaml(content: Any) -> str:
    return yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


def built_in(group: str) -> list[str]:
    return sorted(path.stem for path in (CONFIGS / group).glob("*.yaml"))
