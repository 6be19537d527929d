"""Reading a table into a data set, against `pandas.read_csv` alone. Each runs in a process of its own."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measure import alone, duration, hardware, peak_megabytes, print_table

import rfx

SHAPES = [(100, 1_000), (100, 10_000), (200_000, 10), (2_000_000, 10)]


def write(path: Path, rows: int, columns: int) -> None:
    """Numbers with all their digits, as pandas writes them."""
    values = np.random.default_rng(0).normal(size=(min(rows, 20_000), columns))
    header, _, body = pd.DataFrame(values).add_prefix("c").to_csv(index=False).partition("\n")
    path.write_text(f"{header}\n{body * (rows // len(values))}")


def read(path: Path, ours: bool) -> tuple[float, float, float]:
    """Seconds, the process's peak megabytes, and the sum of the target."""
    table = rfx.data.table
    started = time.perf_counter()
    target = table(path, target="c0").y if ours else pd.read_csv(path)["c0"].to_numpy()
    return time.perf_counter() - started, peak_megabytes(), float(target.sum())


def compare(path: Path, rows: int, columns: int, rounds: int) -> list[str]:
    write(path, rows, columns)
    ours, theirs = (np.min([alone(read, path, who) for _ in range(rounds)], axis=0) for who in (True, False))
    np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-9)
    return [
        f"{rows:,} × {columns:,}",
        f"{duration(ours[0])}, {ours[1]:.0f} MB",
        f"{duration(theirs[0])}, {theirs[1]:.0f} MB",
        f"{ours[0] / theirs[0]:.1f} ×, {ours[1] / theirs[1]:.1f} ×",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--quick", action="store_true", help="one small table, to see that it works")
    options = parser.parse_args()
    print(f"{hardware()}, pandas {pd.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        print_table(
            ["Table", "rfx", "pandas", "Cost of rfx in time, memory"],
            (
                compare(Path(folder, "t.csv"), *shape, 1 if options.quick else options.rounds)
                for shape in ([(100, 10)] if options.quick else SHAPES)
            ),
        )


if __name__ == "__main__":
    main()
