"""From a user's file to its bytes and its text, within limits that a small file cannot get round."""

import bz2
import gzip
import io
import lzma
import math
import zipfile
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import IO, TypeVar

from rfx._errors import UsageError, check_choice
from rfx._machine import cores

MOST_BYTES = 2**32
MOST_CELLS, MOST_COLUMNS = 2**30, 2**20
ZIP = b"PK\x03\x04"
# Real data seldom compresses fiftyfold. Below the second figure, any ratio is harmless.
_MOST_EXPANSION, _HARMLESS_BYTES = 200, 2**29
_PIECE_BYTES, _ASCII_SAMPLE_BYTES = 2**24, 2**16
_DAMAGE = (EOFError, OSError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

Parsed = TypeVar("Parsed")


def check_expansion(path: Path, size: int) -> None:
    """Refuse a compressed file whose content would take this many bytes."""
    if size > max(_HARMLESS_BYTES, _MOST_EXPANSION * path.stat().st_size):
        raise UsageError(
            f"{path} expands to over {_HARMLESS_BYTES >> 20} MiB and over {_MOST_EXPANSION} times its size, "
            "which is the limit. If it is real data, store it uncompressed."
        )


def check_cells(name: str, rows: int, columns: int) -> None:
    """Refuse a table that is small only because it leaves out zeros or repeats."""
    if rows * columns > MOST_CELLS or columns > MOST_COLUMNS:
        raise UsageError(
            f"{name} has {rows:,} rows of {columns:,} columns. The limits are {MOST_CELLS:,} cells and "
            f"{MOST_COLUMNS:,} columns: use a part of it."
        )


def read_bytes(path: Path, most: int = MOST_BYTES, member: str | None = None) -> bytes:
    """The content of a file, or what it expands to: gzip, bzip2, xz, or one member of a zip archive."""
    try:
        with open(path, "rb") as file:
            # A pipe or a device has no size, and can be read only once.
            stream: IO[bytes] = file if path.is_file() else io.BytesIO(file.read(min(most, 2**30) + 1))
            _check_size(path, stream.seek(0, io.SEEK_END), most if path.is_file() else min(most, 2**30))
            return _expanded(path, stream, most, member)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def _check_size(path: Path, size: int, most: int) -> None:
    if size > most:
        raise UsageError(f"{path} holds over {most >> 20:,} MiB, which is the limit: use a part of it.")


def _expanded(path: Path, stream: IO[bytes], most: int, member: str | None) -> bytes:
    try:
        if unpacked := _unpacked(path, stream, member):
            size, pieces = 0, []
            with unpacked:
                while piece := unpacked.read(_PIECE_BYTES):
                    size += len(piece)
                    _check_size(path, size, most)
                    check_expansion(path, size)
                    # The rest is only measured, so that a refusal takes no memory.
                    if size <= _HARMLESS_BYTES:
                        pieces.append(piece)
                unpacked.seek(sum(map(len, pieces)))
                return b"".join([*pieces, unpacked.read()])
    except _DAMAGE as error:
        raise UsageError(f"{path} is truncated, damaged or encrypted ({error}): copy it again.") from None
    size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    return stream.read(size)  # with no size, a buffered file is copied twice


def _unpacked(path: Path, stream: IO[bytes], member: str | None) -> IO[bytes] | io.BufferedIOBase | None:
    """None for a file that is not compressed, and for a workbook, which is read as a whole."""
    stream.seek(0)
    start = stream.read(10)
    stream.seek(0)
    if start.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=stream)
    if start.startswith(b"BZh") and start.endswith(b"1AY&SY"):
        return bz2.BZ2File(stream)
    if start.startswith(b"\xfd7zXZ\x00"):
        return lzma.LZMAFile(stream)
    if not start.startswith(ZIP):
        return None
    archive = zipfile.ZipFile(stream)
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        check_expansion(path, sum(entry.file_size for entry in archive.infolist()))
        return None
    # Folders, and the hidden files that macOS adds, are not what was meant.
    names = [name for name in archive.namelist() if name[-1] != "/" and PurePosixPath(name).name[0] != "."]
    if member is None and len(names) != 1:
        raise UsageError(f"{path.name} holds the files {names[:30]}: choose one with the option sheet.")
    check_choice(f"file in {path.name}:", chosen := str(member or names[0]), names)
    return archive.open(chosen)


def in_pieces(
    parse: Callable[[IO[bytes]], Parsed], content: bytes, offset: int, may_cut: bool
) -> list[Parsed]:
    """Parse the text from `offset` on. If it may be cut at any line's end, the pieces share the cores."""
    places = range(offset + _PIECE_BYTES, len(content) - _PIECE_BYTES, _PIECE_BYTES) if may_cut else ()
    edges = sorted({offset, len(content), *(content.find(b"\n", place) + 1 or offset for place in places)})
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(lambda start, end: parse(io.BytesIO(content[start:end])), edges, edges[1:]))


def as_utf8(content: bytes, name: str, encoding: str | None = None) -> tuple[bytes, str]:
    """The text in UTF-8 with plain line ends, and the encoding that it was in."""
    problem = f"{name} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}"
    refusal = UsageError(f"{problem}: set the option encoding, or save it as UTF-8.")
    try:
        is_ascii = content.isascii()  # then a large file is not searched or copied for nothing
        encoding = encoding or _encoding_of(content[:_ASCII_SAMPLE_BYTES] if is_ascii else content)
        if not is_ascii or encoding != "utf_8":
            content = content.decode(encoding).lstrip("\ufeff").encode()
    except LookupError:
        raise UsageError(f"{encoding!r} is not an encoding: try utf-8, utf-16 or cp1252.") from None
    except UnicodeError:
        raise refusal from None
    if b"\0" in content:
        raise refusal
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.rstrip(b"\x1a"), encoding


def _encoding_of(content: bytes) -> str:
    import charset_normalizer

    # Its ranking favours what looks like prose, and would turn a table's units and signs into other letters.
    # So UTF-8 wins wherever it fits, and the wide encodings are offered only where they are possible.
    offered = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"] if b"\0" in content else ["utf_8", "cp1252"]
    fitting = charset_normalizer.from_bytes(content, cp_isolation=offered, threshold=math.inf)
    names = [name for match in fitting for name in match.could_be_from_charset]
    return "utf_8" if "utf_8" in names or not names else names[0]
