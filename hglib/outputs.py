"""Writing the files that users may open and edit, without ever losing theirs.

A directory's index holds the digest of each file that hglib wrote there. A file that is not in the
index is never replaced. One that differs from its digest is copied to `edited/` first.
"""

import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import filelock

from hglib import store
from hglib.errors import CorruptFileError, InputError

INDEX_FILE = ".outputs.json"
BACKUP_DIRECTORY = "edited"
ANY_FILE = "*"  # in an index that was corrupt: an unlisted file may be hglib's, so it is copied

Index = dict[str, str | None]  # digests by relative path; None where the content is not known


def write_outputs(
    directory: Path, files: Mapping[str, str | bytes | None], legacy_names: Collection[str] = ()
) -> None:
    """Write `files`, by their paths relative to `directory`. A content of None deletes one.

    `legacy_names` are files known to come from a version of hglib that kept no index.
    """
    with replace_outputs(directory, files, legacy_names):
        for name, content in files.items():
            if content is None:
                (directory / name).unlink(missing_ok=True)
            else:
                store.write_atomically(directory / name, content)


@contextmanager
def replace_outputs(
    directory: Path, names: Collection[str], legacy_names: Collection[str] = ()
) -> Iterator[None]:
    """Like `write_outputs`, for files that the body of the `with` statement writes."""
    back_up_edits(directory, names, legacy_names)
    with _update_index(directory) as index:
        index |= dict.fromkeys(names)  # so that they are still hglib's if the process is killed
    try:
        yield
    finally:
        with _update_index(directory) as index:
            for name in names:
                index.pop(name, None)
            index |= compute_digests(directory, names)


def check_outputs(
    directory: Path, names: Collection[str], legacy_names: Collection[str] = ()
) -> None:
    """Raise if one of `names` exists and hglib did not write it. Call it before long work."""
    known_names = {*_read_index(directory), *legacy_names}
    for name in names:
        if known_names.isdisjoint((name, ANY_FILE)) and (directory / name).exists():
            raise InputError(
                f"{directory / name} was not written by hglib; move it, or choose another directory"
            )


def back_up_edits(
    directory: Path, names: Collection[str], legacy_names: Collection[str] = ()
) -> None:
    """Copy those of `names` that may have been edited, once, and say so."""
    check_outputs(directory, names, legacy_names)
    backup_directory = directory / BACKUP_DIRECTORY / f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"
    with _update_index(directory) as index:
        digests = compute_digests(directory, names)
        edited_names = sorted(name for name in digests if index.get(name) != digests[name])
        for name in edited_names:
            store.write_atomically(backup_directory / name, (directory / name).read_bytes())
        index |= digests
    if edited_names:
        listing = ", ".join(edited_names[:5]) + (", …" if len(edited_names) > 5 else "")
        print(f"Kept a copy of {listing} in {backup_directory}", file=sys.stderr)


def list_outputs(directory: Path) -> list[str]:
    return [name for name in _read_index(directory) if name != ANY_FILE]


def compute_digests(directory: Path, names: Collection[str]) -> Index:
    """Return the digests of those of `names` that exist in `directory`."""
    paths = {name: directory / name for name in names}
    return {name: store.compute_file_digest(path) for name, path in paths.items() if path.exists()}


def _read_index(directory: Path) -> Index:
    if not (path := directory / INDEX_FILE).exists():
        return {}
    try:
        return dict(store.read_json(path)["files"])
    except CorruptFileError, InputError, KeyError:
        return {ANY_FILE: None}


@contextmanager
def _update_index(directory: Path) -> Iterator[Index]:
    directory.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(directory / ".outputs.lock"):
        index = _read_index(directory)
        yield index
        store.write_json(directory / INDEX_FILE, {"files": index})
