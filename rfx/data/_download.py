"""Fetching IDX files once into the user's cache."""

import gzip
import hashlib
import os
import sys
import tempfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from rfx._errors import UsageError
from rfx._files import atomic, cache_folder
from rfx.data import _idx


def _is_right(content: bytes, digest: str) -> bool:
    algorithm, _, expected = digest.partition(":")
    return hashlib.new(algorithm, content, usedforsecurity=False).hexdigest() == expected


def _unzipped(path: Path) -> bytes:
    content = path.read_bytes()
    try:
        return gzip.decompress(content) if content[:2] == b"\x1f\x8b" else content
    except (EOFError, zlib.error, gzip.BadGzipFile):
        return b""


def fetch(name: str, url: str, digests: Mapping[str, str]) -> Path:
    """The cache folder with these files. Digests are of the decompressed bytes, which mirrors agree on."""
    folder = cache_folder() / name
    url = os.environ.get(f"RFX_{name.upper()}_URL", url).rstrip("/")
    for file, digest in digests.items():
        if (found := _idx.find(folder, file)) is None:
            _download(f"{url}/{file}.gz", folder / file, digest, [f"{file}.gz" for file in digests])
        elif not _is_right(_unzipped(found), digest):
            raise UsageError(
                f"{found} is damaged, or is not the {name} file of that name: delete it to fetch it again."
            )
    return folder


def _download(url: str, path: Path, digest: str, all_files: list[str]) -> None:
    import pooch

    print(f"Downloading {url}", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            pooch.HTTPDownloader(timeout=30)(url, Path(scratch) / "download", None)
        except OSError as error:
            raise UsageError(
                f"Could not download {url} ({type(error).__name__}). Put {', '.join(all_files)} in "
                f"{path.parent}, or in any folder that you then give as data.path."
            ) from None
        content = _unzipped(Path(scratch) / "download")
    if not _is_right(content, digest):
        raise UsageError(
            f"{url} does not have the expected digest, and was not kept: try again, or give data.path."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as temporary:
        temporary.write_bytes(content)
