"""A run's report, as one self-contained HTML page and as Markdown."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from rfx._files import write_text
from rfx.engine.run import Run
from rfx.reduce._estimate import Estimate

_MOST_ROWS = 200


def _markdown_text(value: Any) -> str:
    """Backslashes make punctuation literal, so that a user's text cannot become markup."""
    if isinstance(value, _Verbatim):
        return value
    return re.sub(r"([\\`*_\[\]<>|&#~$])", r"\\\1", " ".join(str(value).split()))


class _Verbatim(str):
    pass


def _fenced(code: str) -> _Verbatim:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", code))])
    return _Verbatim(f"{fence}\n{code}\n{fence}")


def _settings(params: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} ({_settings(value)})" if isinstance(value, dict) else f"{name} = {value}"
        for name, value in params.items()
    )


def methods(run: Run, estimates: Sequence[Estimate]) -> str:
    manifest, first = run.manifest, estimates[0].contract
    versions = manifest["versions"]
    axes = ", ".join(f"{axis} ({len(values)} values)" for axis, values in manifest["grid"].items())
    params = _settings(manifest["params"])
    sentences = [
        f"We ran {run._stored.counts()} independent replicates"
        + (f" in each cell of a grid over {axes}" if axes else "")
        + (f", with {params}." if params else "."),
        *(f"The axes {' and '.join(tie)} moved together." for tie in manifest["together"]),
        *manifest["doubts"],
        *["The run is incomplete, and the estimates use only the replicates that are done."]
        * (not run.complete),
        *[first.population] * (first.sources["population"] != "undeclared"),
        first.variation,
    ]
    sentences += dict.fromkeys(f"{step.record}." for estimate in estimates for step in estimate._steps)
    for label in dict.fromkeys(estimate.reduction.label for estimate in estimates):
        group = [estimate for estimate in estimates if estimate.reduction.label == label]
        how = group[0].contract.estimator
        sentences.append(
            f"For {', '.join(e.quantity for e in group)} we report the {label.replace('_', ' ')} with a "
            f"{'simultaneous' if group[0]._band else 'pointwise'} {group[0].reduction.level * 100:g}% "
            f"interval ({how[0].lower()}{how[1:-1]})."
        )
    if stopping := re.search(r"Stopping rule: .*?reached\.", first.reduction):
        sentences.append(stopping[0])
    sentences += filter(None, [manifest["claims"].get("validity")])
    nonfinite = sum({e.quantity: int(e.nonfinite.sum()) for e in estimates}.values())
    sentences += [
        f"{nonfinite:,} of the reduced draws were not finite; none of them was skipped or redrawn."
        if nonfinite
        else "All the reduced draws were finite.",
        f"Computations used rfx {versions['rfx']} and JAX {versions['jax']} in {manifest['dtype']}, with "
        f"seed {manifest['seed']}.",
    ]
    return " ".join(sentences)


def _table(estimate: Estimate) -> dict[str, Any]:
    frame = estimate._shown()
    rows = [
        [f"{cell:.5g}" if isinstance(cell, float) else cell for cell in row]
        for row in frame.head(_MOST_ROWS).itertuples(False)
    ]
    return {
        "title": estimate._title(),
        "columns": list(frame),
        "rows": rows,
        "left_out": len(frame) - len(rows),
        "contract": estimate.contract.rows(),
    }


def write_report(
    run: Run, estimates: Sequence[Estimate], folder: Path, *, title: str, description: str, command: str
) -> list[Path]:
    """Write the pages beside `figure.png`."""
    manifest = run.manifest
    provenance = {
        **run._facts(),
        "created": manifest["created"],
        "key scheme": manifest["key_scheme"],
        "git commit": manifest["git_commit"] or "none (not in a repository)",
        "data digest": manifest["data_digest"] or "no data",
        "trial digest": manifest["trial_digest"],
        "versions": "; ".join(
            dict.fromkeys(
                ", ".join(f"{name} {version}" for name, version in one["versions"].items())
                for one in manifest["environments"]
            )
        ),
    }
    context = {
        "title": title,
        "description": description,
        "command": command,
        "methods": methods(run, estimates),
        "warnings": [text for estimate in estimates for text in estimate.warnings],
        "tables": [_table(estimate) for estimate in estimates],
        "provenance": provenance,
        "image": base64.b64encode((folder / "figure.png").read_bytes()).decode(),
        "fenced": _fenced,
    }
    common: dict[str, Any] = {
        "loader": jinja2.PackageLoader("rfx.report"),
        "undefined": jinja2.StrictUndefined,
        "trim_blocks": True,
        "lstrip_blocks": True,
    }
    environments = {
        "html": jinja2.Environment(autoescape=True, **common),
        "md": jinja2.Environment(finalize=_markdown_text, **common),
    }
    for ending, environment in environments.items():
        write_text(folder / f"report.{ending}", environment.get_template(f"report.{ending}").render(context))
    return [folder / f"report.{ending}" for ending in environments]
