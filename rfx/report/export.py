"""Raw draws in formats that other tools read."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from rfx._errors import UsageError, needs_extra
from rfx._files import atomic, plain, write_json
from rfx.engine.run import Run
from rfx.reduce._estimate import Estimate
from rfx.report.tables import contracts, stacked, write_csv

ENDINGS = {"csv": ".csv", "parquet": ".parquet", "netcdf": ".nc"}


def tidy(run: Run) -> pd.DataFrame:
    """A row for each draw: replicate, axes, quantity, value. Draws that were never computed have none."""
    frames = []
    for name, draws in run.draws.items():
        done = (
            run._sample.where_present(str(name)).broadcast_like(draws).transpose(*draws.dims).values.ravel()
        )
        frame = draws.astype(float).to_dataframe("value").reset_index()
        frames.append(frame[done].assign(quantity=name))
    return stacked(frames, ["quantity", "value"])


def export(run: Run, estimates: Sequence[Estimate], path: Path, form: str) -> list[Path]:
    """Write the draws with the contracts: inside the file where its format allows, else beside it."""
    about = plain(
        {"contracts": contracts(estimates), "manifest": dict(run.manifest), "complete": run.complete}
    )
    written = [path, *[path.with_suffix(".contracts.json")] * (form == "csv")]
    if taken := [str(one) for one in written if one.exists()]:
        raise UsageError(f"{taken[0]} exists already: remove it, or choose another --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if form == "csv":
        write_csv(tidy(run), path)
        write_json(written[1], about)
    elif form == "parquet":
        needs_extra("parquet", "pyarrow")
        frame = tidy(run)
        mixed = [column for column in frame if pd.api.types.infer_dtype(frame[column]).startswith("mixed")]
        frame = frame.astype(dict.fromkeys(mixed, "string"))
        frame.attrs = about
        with atomic(path) as temporary:
            frame.to_parquet(temporary, index=False)
    else:
        needs_extra("netcdf", "h5netcdf", "h5py")
        if slashed := [name for name in run.draws.variables if "/" in str(name)]:
            raise UsageError(f"netCDF cannot hold the name {slashed[0]!r}: export as csv or parquet.")
        dataset = run.draws.assign_attrs({name: json.dumps(value) for name, value in about.items()})
        dataset = dataset.assign_coords(
            {dim: dataset[dim].astype(str) for dim in dataset.dims if dataset[dim].dtype == object}
        )
        with atomic(path) as temporary:
            dataset.to_netcdf(temporary, engine="h5netcdf")
    return written
