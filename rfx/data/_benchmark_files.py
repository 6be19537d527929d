"""LIBSVM and ARFF files, through scikit-learn and SciPy."""

import html
import io
import re

import numpy as np
import pandas as pd

from rfx._errors import UsageError, needs_extra
from rfx._reading import check_cells
from rfx._tables.delimited import read_delimited
from rfx._tables.read import from_frame
from rfx._tables.table import Options, Table

LABEL = "label"
_ARFF = re.compile(rb"(?:\s|%.*)*+@relation\s", re.IGNORECASE)
# A row with no entries is its label alone. A lone time of day, as in "1 12:30", is not taken for an entry.
_LIBSVM = re.compile(
    rb"(?:\s|#.*|[-+\d.eE]+[ \t]*\n)*+[-+\d.eE,]+(?![ \t]+[0-2]\d:[0-5]\d\s*\n[^:\n]*\d\d:\d\d\s*\n)"
    rb"(?:[ \t]+(?:qid|\d+):[-+\w.]+)++[ \t]*(?:#|\n|\Z)"
)


def read_any_text(content: bytes, name: str, options: Options) -> Table:
    if _ARFF.match(content):
        return from_frame(_arff(content, name), name, options)
    if options.delimiter is None and _LIBSVM.match(content, 0, 2**24):
        return _libsvm(content, name)
    return read_delimited(content, name, options)


def _arff(content: bytes, name: str) -> pd.DataFrame:
    from scipy.io import arff

    # SciPy takes only ASCII names, and guesses the quoting of every row from the first.
    text = content.decode().replace("&", "&amp;").encode("ascii", "xmlcharrefreplace").decode()
    text = re.sub(r"(?m)(^|[,{\s])'([^'\"\n]*)'(?=[,}\s]|$)", r'\1"\2"', text)
    text = re.sub(r'(?mi)^\s*(@attribute\s+)"(.*?)"', r"\1'\2'", text)
    head, *rest = re.split(r"(?mi)^\s*@data\b.*\n?", text, maxsplit=1)
    width, rows = len(re.findall(r"(?mi)^\s*@attribute\s", head)), "".join(rest).splitlines()
    for row in rows:  # SciPy would pass over extra cells
        cells = re.sub(r'"[^"]*"', "", row).strip().rstrip(",").count(",") + 1
        if row.lstrip().startswith("{") or (cells > width and not row.startswith("%")):
            raise UsageError(
                f"{name}: the row {row[:60]!r} is sparse, or has more cells than there are attributes. Mend "
                "it, or save the data as CSV."
            )
    try:
        records, about = arff.loadarff(io.StringIO(text.lstrip()))
    except (arff.ArffError, ValueError, IndexError, NotImplementedError, StopIteration) as error:
        problem = "a row has too few cells" if isinstance(error, IndexError) else error
        raise UsageError(f"{name} cannot be read as ARFF ({problem}): mend it, or save it as CSV.") from None
    columns = {}
    for column, kind in zip(about.names(), about.types(), strict=True):
        cells = records[column]
        if kind == "nominal":
            labels = pd.Categorical(cells.astype(str))
            cells = labels.remove_categories({"?"} & set(labels.categories)).rename_categories(html.unescape)
        columns[html.unescape(column)] = cells
    return pd.DataFrame(columns)


def _libsvm(content: bytes, name: str) -> Table:
    needs_extra("sklearn", "sklearn")
    from sklearn.datasets import load_svmlight_file

    try:
        x, y = load_svmlight_file(io.BytesIO(content), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise UsageError(f"{name} cannot be read as LIBSVM with one label a row: {error}") from None
    check_cells(name, *x.shape)
    first = min(1, x.indices.min(initial=1))  # most files count from 1, and scikit-learn's from 0
    names = [LABEL, *map(str, range(first, x.shape[1]))]
    notes = [f"{name}: the query ids (qid) are not used."] if b"qid:" in content else []
    return Table(name, "row", range(1, len(y) + 1), names, [y, *x.toarray().T[first:]], notes, kind="sparse")


def fill_absent_columns(tables: list[Table]) -> None:
    """A LIBSVM file leaves out zeros, so a column of the training file may be absent from the test file."""
    if all(table.kind == "sparse" for table in tables):
        names = [LABEL, *sorted({name for table in tables for name in table.columns} - {LABEL}, key=int)]
        for table in tables:
            zeros = np.zeros(len(table.lines))
            table.columns = {name: table.columns.get(name, zeros) for name in names}
