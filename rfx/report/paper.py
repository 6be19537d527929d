"""Tables and paragraphs as LaTeX and as Markdown, to go straight into a paper."""

import functools
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from rfx._files import write_text
from rfx.reduce._phrases import rounded, with_se
from rfx.report.latex import escaped
from rfx.report.layout import Entry, Layout, Row
from rfx.report.pages import markdown_text

# What one tabular holds, so that it fits the page of a plain article.
_MOST_ROWS, _MOST_CHARACTERS, _HEADING_WIDTH = 36, 72, 16

Escape = Callable[[str], str]


def write_for_a_paper(
    folder: Path, tables: Sequence[Layout], paragraphs: Mapping[str, str], *, math: bool
) -> list[Path]:
    escape = functools.partial(escaped, math=math)
    files = {
        "estimates.tex": "% Needs \\usepackage{booktabs}.\n"
        + "\n".join(_latex(table, escape) for table in tables),
        "estimates.md": "\n".join(map(_markdown, tables)),
        **{f"{name}.tex": f"{escape(text)}%\n" for name, text in paragraphs.items()},
    }
    for name, text in files.items():
        write_text(folder / name, text)
    return [folder / name for name in files]


def _plain(entry: Entry | None) -> str:
    return "" if entry is None else with_se(entry.value, entry.se) + "†" * bool(entry.warning)


def _markdown(table: Layout) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |"

    headings = [f"{table.across} = {name}" if table.across else name for name in table.columns]
    lines = [f"**{markdown_text(table.title)}**", ""] if table.title else []
    lines += [line([*table.stub, *headings]), line(["---"] * len(table.stub) + ["---:"] * len(headings))]
    lines += [line([*row.labels, *map(_plain, row.entries)]) for row in table.rows]
    return "\n".join([*lines, "", markdown_text(" ".join(table.notes)), ""])


def _number(entry: Entry | None) -> str:
    if entry is None:
        return ""
    value, se, power = rounded(entry.value, entry.se)
    if math.isnan(entry.value):
        text = r"\mathrm{NaN}"
    elif math.isinf(entry.value):
        text = value.replace("inf", r"\infty")
    else:
        text = f"{value} \\pm {se}" if math.isfinite(entry.se) and "e" not in se else value
        text = f"({text}) \\times 10^{{{power}}}" if power else text
    return f"${text}$" + r"\rlap{$^\dagger$}" * bool(entry.warning)


def _column_groups(table: Layout) -> Iterator[range]:
    """As few, and as even, as the page's width allows."""
    stub = sum(
        max(len(text) for text in texts) + 3
        for texts in zip(table.stub, *(row.labels for row in table.rows), strict=True)
    )
    entries = [len(_plain(entry)) for row in table.rows for entry in row.entries]
    widest = max([*entries, *(min(len(name), _HEADING_WIDTH) for name in table.columns)]) + 3
    count = len(table.columns)
    groups = -(-count // max(1, (_MOST_CHARACTERS - stub) // widest))
    return (range(count * place // groups, count * (place + 1) // groups) for place in range(groups))


def _latex(table: Layout, escape: Escape) -> str:
    parts = [
        _tabular(table, table.rows[start : start + _MOST_ROWS], columns, escape)
        for start in range(0, len(table.rows), _MOST_ROWS)
        for columns in _column_groups(table)
    ]
    note = f"{{\\footnotesize {escape(' '.join(table.notes))}\\par}}"
    return (
        "\\begin{center}\\small\n"
        + "\\par\\medskip\n".join(parts)
        + f"\\par\\smallskip\n{note}\n\\end{{center}}\n"
    )


def _stacked(text: str, width: int, escape: Escape) -> str:
    lines = [text] if "$" in text else textwrap.wrap(text, width, break_long_words=False) or [""]
    return (
        escape(text)
        if len(lines) == 1
        else "\\shortstack{" + "\\\\".join(f"\\strut {escape(line)}" for line in lines) + "}"
    )


def _tabular(table: Layout, rows: Sequence[Row], columns: range, escape: Escape) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(cells) + r" \\"

    stub, total = len(table.stub), len(table.stub) + len(columns)
    lines = [f"\\begin{{tabular}}{{{'l' * stub}{'r' * len(columns)}}}"]
    if table.title:
        lines.append(
            line([f"\\multicolumn{{{total}}}{{c}}{{{_stacked(table.title, _MOST_CHARACTERS, escape)}}}"])
        )
    lines.append(r"\toprule")
    if table.across:
        lines.append(line([""] * stub + [f"\\multicolumn{{{len(columns)}}}{{c}}{{{escape(table.across)}}}"]))
        lines.append(f"\\cmidrule(l){{{stub + 1}-{total}}}")
    headings = [
        f"\\multicolumn{{1}}{{c}}{{{_stacked(table.columns[place], _HEADING_WIDTH, escape)}}}"
        for place in columns
    ]
    lines += [line([*map(escape, table.stub), *headings]), r"\midrule"]
    before: list[str] = []
    for row in rows:
        same = 0  # an outer label is written once, at the head of its group
        while same < stub - 1 and before[: same + 1] == row.labels[: same + 1]:
            same += 1
        if before and stub > 1 and not same:
            lines.append(r"\addlinespace")
        before = row.labels
        labels = [""] * same + list(map(escape, row.labels[same:]))
        lines.append(line([*labels, *(_number(row.entries[place]) for place in columns)]))
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
