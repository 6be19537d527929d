"""Mending a command line so that Hydra's grammar reads it as its author meant it."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from rfx._errors import UsageError
from rfx.cli.yaml_files import GROUPS
from rfx.cli.yaml_limits import MOST_DEPTH, bracket_depth

_CONFIG_FLAGS = {
    "--config-dir": "dir",
    "-cd": "dir",
    "--config-path": "dir",
    "-cp": "dir",
    "--config-name": "name",
    "-cn": "name",
}
_FLAGS_WITH_VALUES = {"--cfg", "-c", "--package", "-p"}
_TEXT_KEYS = re.compile(
    r"out|data\.(path|test_path|y|test_x|test_y|target|group|sheet|delimiter|decimal)|cluster\.(partition|account)"
)
_SPACED = re.compile(r"(?<![\w'\"])(?:linspace|logspace|logrange)\([^()]*\)")


@dataclasses.dataclass
class CommandLine:
    flags: list[str] = dataclasses.field(default_factory=list)
    overrides: list[str] = dataclasses.field(default_factory=list)
    folders: list[Path] = dataclasses.field(default_factory=list)
    file: Path | None = None  # an experiment given by its path

    @property
    def multirun(self) -> bool:
        return bool({"-m", "--multirun"} & set(self.flags)) or "hydra.mode=MULTIRUN" in self.overrides


def parse(argv: Sequence[str]) -> CommandLine:
    line, name, assignments = CommandLine(), None, []
    words = iter(argv)
    for word in words:
        flag, _, attached = word.partition("=")
        if flag in _CONFIG_FLAGS:
            if not (value := attached or next(words, "")):
                raise UsageError(f"{flag} needs a value.")
            if _CONFIG_FLAGS[flag] == "dir":
                line.folders.append(Path(value).expanduser())
            else:
                name = value
        elif word.startswith("-") or (line.flags[-1:] in (["--info"], ["-i"]) and "=" not in word):
            line.flags += [word, next(words, "")] if word in _FLAGS_WITH_VALUES else [word]
        elif "=" in word or (word.startswith("~") and not word.lower().endswith((".yaml", ".yml"))):
            # The shell may have split a list at its spaces.
            while re.match(r"[^=]*=(\[|\{|\w+\()", word) and _is_open(word):
                if (more := next(words, None)) is None:
                    raise UsageError(f"The bracket in {word!r} is never closed.")
                word += f" {more}"
            assignments.append(word)
        elif word.lower().endswith((".yaml", ".yml")) and line.file is None:
            line.file = Path(word).expanduser()
        else:
            raise UsageError(
                f"{word!r} is not key=value. Write experiment={word} to choose an experiment, and quote a "
                "value that has spaces."
            )
    if name or any((folder / "manifest.json").exists() for folder in line.folders):
        line.file = _named_file(name or "config", line.folders) or line.file
    line.overrides = [
        _mended(word, line.multirun or "hydra.mode=MULTIRUN" in assignments) for word in assignments
    ]
    return line


def _named_file(name: str, folders: list[Path]) -> Path | None:
    candidates = [
        folder / f"{name}{ending}" for folder in folders or [Path()] for ending in ("", ".yaml", ".yml")
    ]
    found = next((path for path in candidates if path.is_file()), None)
    if found is None and name != "config":
        raise UsageError(
            f"There is no config {name!r} in {', '.join(map(str, folders)) or 'the working folder'}."
        )
    return found


def _is_open(text: str) -> bool:
    text = re.sub(r"'[^']*'|\"[^\"]*\"", "", text)
    return sum(map(text.count, "[({")) > sum(map(text.count, "])}"))


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _mended(word: str, multirun: bool) -> str:
    written, _, value = word.partition("=")
    if written.count(".") + bracket_depth(value) > MOST_DEPTH:
        raise UsageError(
            f"The setting {written[:60]} is nested deeper than the limit of {MOST_DEPTH} levels."
        )
    key = written.lstrip("+")
    if key.startswith(("hydra", "~")) or "/" in key or "@" in key:
        return word
    if key in GROUPS:
        return f"{key}={value if _parses(value) else quoted(value)}"
    if not re.fullmatch(r"[A-Za-z_][\w-]*(\.[\w-]+)*", key, re.ASCII):
        raise UsageError(f"{key!r} in {word!r} is not a key. Keys look like params.n_train.")
    is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    is_text = _TEXT_KEYS.fullmatch(key) and value != "null" and not (multirun and "," in value)
    if not is_quoted and not is_text:
        value = _SPACED.sub(lambda match: quoted(match[0]), value)
        if value.startswith("[") and not _parses(value):  # names with accents, say
            value = re.sub(
                r"[^\[\],\s'\"][^\[\],'\"]*",
                lambda item: item[0] if _parses(item[0]) else quoted(item[0].strip()),
                value,
            )
        if not multirun and _parses(value) and _is_sweep(value):
            raise UsageError(
                f"{word} has several values: write {key}=[{value}] for a list, or add --multirun for a run "
                "of each."
            )
    # Every key is let in here and checked later, when a misspelling can be given a suggestion.
    return f"++{key}={value if is_quoted or (not is_text and _parses(value)) else quoted(value)}"


def _parses(value: str) -> bool:
    try:
        OverridesParser.create().parse_overrides([f"key={value}"])
    except HydraException:
        return False
    return True


def _is_sweep(value: str) -> bool:
    return OverridesParser.create().parse_overrides([f"key={value}"])[0].is_sweep_override()
