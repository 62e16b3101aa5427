"""Size-limited reading of files, archives and JSON."""

import gzip
import json
import re
import zipfile
import zlib
from compression.zstd import ZstdError
from pathlib import Path
from typing import IO, Any

from hglib.data.cells import replace_surrogates
from hglib.errors import InputError

MAX_BYTES = 2 << 30  # of an uncompressed file
MAX_DECOMPRESSED_BYTES = 512 << 20  # of the contents of a .zip or .gz
ARCHIVE_ERRORS = (zipfile.BadZipFile, gzip.BadGzipFile, EOFError, zlib.error, ZstdError)


def read_bytes(path: Path) -> bytes:
    """Return a file's contents, decompressed if it is a .gz or a single-member .zip."""
    if not path.is_file():
        raise InputError(f"no such file: {path}")
    try:
        if path.suffix.lower() == ".gz":
            with gzip.open(path) as compressed:
                return _read_decompressed(compressed, path)
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                names = [n for n in archive.namelist() if not re.search(r"/$|^__MACOSX/", n)]
                if len(names) != 1:
                    raise InputError(f"{path} holds {len(names)} files; it must hold one")
                with archive.open(names[0]) as member:
                    return _read_decompressed(member, path)
    except ARCHIVE_ERRORS as error:
        raise InputError(f"{path} is not a valid archive: {error}") from None
    check_size(path.stat().st_size, MAX_BYTES, path)
    return path.read_bytes()


def _read_decompressed(file: IO[bytes] | gzip.GzipFile, path: Path) -> bytes:
    # Seeking decompresses in small chunks, so an oversized archive allocates no memory.
    check_size(file.seek(MAX_DECOMPRESSED_BYTES + 1), MAX_DECOMPRESSED_BYTES, path)
    file.seek(0)
    return file.read()


def check_size(size: int, limit: int, path: Path) -> None:
    if size > limit:
        raise InputError(f"{path} exceeds the size limit of {limit >> 20:,} MB")


def parse_json(text: str | bytes, location: str | Path) -> Any:
    try:
        value = json.loads(text)
        if isinstance(text, str) and re.search(r"\\u[dD][89a-fA-F]", text):
            value = json.loads(replace_surrogates(json.dumps(value, ensure_ascii=False)))
        return value
    except RecursionError:
        raise InputError(f"{location} is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{location} is not valid JSON: {error}") from None
