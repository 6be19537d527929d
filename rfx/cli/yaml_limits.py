"""Limits that keep a short config from growing into a huge one, by nesting, aliases or interpolation."""

import itertools
import re
from collections.abc import Iterator
from typing import IO

import yaml

from rfx._errors import UsageError

MOST_BYTES, MOST_DEPTH, MOST_COPIES = 2**20, 32, 10_000
_REFERENCE = re.compile(r"\$\{(?:oc\.select:)?\s*(\.*)([\w.\[\]-]+)\s*[,}]")

Place = tuple[str, ...]


class LimitedLoader(yaml.SafeLoader):
    def __init__(self, stream: str | IO[str]) -> None:
        super().__init__(stream)
        self._level = self._copies = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # a finished node's count of values, and depth

    def compose_node(self, parent: yaml.Node | None, index: int) -> yaml.Node | None:
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)

        def check(holds: bool, problem: str) -> None:
            if not holds:
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)

        too_deep = f"it is nested deeper than the limit of {MOST_DEPTH} levels"
        check(self._level < MOST_DEPTH, too_deep)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        assert node is not None
        if isinstance(node, yaml.ScalarNode) and "${" in node.value:
            check(bracket_depth(node.value) <= MOST_DEPTH, too_deep)
        if is_alias:
            check(node in self._extents, "an alias stands inside what it names, which makes it endless")
            count, depth = self._extents[node]
            self._copies += count
            check(self._copies <= MOST_COPIES, f"its aliases copy over {MOST_COPIES:,} values, the limit")
            check(self._level + depth <= MOST_DEPTH, too_deep)
        else:
            parts = [self._extents[child] for child in _children(node)]
            self._extents[node] = (
                1 + sum(part[0] for part in parts),
                1 + max([0, *(part[1] for part in parts)]),
            )
        return node


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def bracket_depth(text: str) -> int:
    """Hydra and OmegaConf parse brackets by recursion."""
    steps = (1 if mark in "[({" else -1 for mark in re.findall(r"[][(){}]", text))
    return max(itertools.accumulate(steps), default=0)


def check_interpolations(config: object) -> None:
    """Follow each `${...}` of an unresolved config as OmegaConf will, and give up at the limit."""
    followed = 0
    waiting = [(origin, target, 1) for origin, target in _references(config, ())]
    while waiting:
        origin, target, depth = waiting.pop()
        followed += 1
        if followed > MOST_COPIES or depth > MOST_DEPTH:
            raise UsageError(
                f"The interpolation in {'.'.join(origin)} leads back to itself, or past the limits of "
                f"{MOST_COPIES:,} references and {MOST_DEPTH} levels: write its value out."
            )
        value = config
        for length, key in enumerate(target):
            entries = dict(_entries(value))
            if key not in entries:  # the rest of the path may lie behind another interpolation
                target = target[:length]
                value = value if isinstance(value, str) else None
                break
            value = entries[key]
        waiting += [(origin, onward, depth + 1) for _, onward in _references(value, target)]


def _entries(value: object) -> Iterator[tuple[str, object]]:
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return ((str(key), item) for key, item in items)


def _references(value: object, place: Place) -> Iterator[tuple[Place, Place]]:
    """Where each interpolation within the value stands, and what it names."""
    if isinstance(value, str):
        for dots, path in _REFERENCE.findall(value):
            yield place, (*(place[: -len(dots)] if dots else ()), *re.findall(r"[\w-]+", path))
    for key, item in _entries(value):
        yield from _references(item, (*place, key))
