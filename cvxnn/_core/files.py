"""Atomic writes, and the versioned archive that every saved object uses (docs/file-formats.md)."""

import json
import os
import secrets
import shutil
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cvxnn._core.errors import InputError

FilePath: TypeAlias = str | os.PathLike[str]

MAX_ARCHIVE_BYTES = 2**31
_ARRAY_HEADER_BYTES = 256  # at most
_HEADER = "header.json"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ArithmeticError,
    AttributeError,
    EOFError,
    LookupError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def same_file(first: FilePath, second: FilePath) -> bool:
    """Whether two names lead to one file, or will once it is written. Only the file system knows: it may
    ignore letter case, accents' encoding or a final dot, and has links."""
    one, other = Path(os.path.realpath(first)), Path(os.path.realpath(second))
    with suppress(OSError):
        if one.exists() or other.exists() or _folded(one.name) != _folded(other.name):
            return one.samefile(other)
        one.touch(exist_ok=False)
        try:
            return one.samefile(other)
        finally:
            one.unlink()
    return one == other


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().rstrip(". ")


def check_writable(path: FilePath) -> None:
    """Refuse a name that cannot be written. Call it before long work; it changes no file."""
    target = os.path.realpath(path)
    folder, exists = os.path.dirname(target), os.path.exists(target)
    if (exists and not os.path.isfile(target)) or not os.path.isdir(folder):
        raise InputError(f"Cannot write {path}. Give the name of a file in a folder that exists.")
    if not os.access(folder, os.W_OK) or (exists and not os.access(target, os.W_OK)):
        raise InputError(f"Cannot write {path}: it or its folder is read-only. Choose another place.")
    if exists:
        with suppress(OSError), _unless_locked(path, "write"):  # the write itself reports any other fault
            open(target, "r+b").close()


@contextmanager
def _unless_locked(path: FilePath, verb: str) -> Iterator[None]:
    """Windows reports a file that another program holds as a lack of permission."""
    try:
        yield
    except PermissionError as error:
        raise InputError(
            f"Cannot {verb} {path}: another program, such as a spreadsheet, has it open, or you lack "
            "permission. Close it there and run again, or use another file."
        ) from error


@contextmanager
def atomic_write(path: FilePath) -> Iterator[IO[bytes]]:
    """Open a binary file that takes the place of `path` only once it is whole."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".cvxnn-{secrets.token_hex(6)}.part")
    try:
        check_writable(path)
        with open(draft, "xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        with _unless_locked(path, "write"):
            os.replace(draft, target)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Choose a folder that exists, is writable and has room."
        ) from error
    finally:
        if os.path.exists(draft):
            draft.unlink()


def write_archive(
    path: FilePath, kind: str, version: int, header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> None:
    """Save a JSON header and named arrays as one zip file. Equal content gives equal bytes."""
    text = json.dumps({"format": f"cvxnn {kind}", "version": version, **header}, indent=1, allow_nan=False)
    if len(text) + sum(array.nbytes + _ARRAY_HEADER_BYTES for array in arrays.values()) > MAX_ARCHIVE_BYTES:
        raise InputError(
            f"{path} would hold more than 2 GiB, the limit for cvxnn's files. Save a smaller {kind}."
        )
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextmanager
def _open_archive(path: FilePath) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    if not os.path.isfile(path):
        raise InputError(f"There is no file {path}. Check the name and the folder.")
    try:
        with _unless_locked(path, "read"), zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_ARCHIVE_BYTES:
                raise InputError(f"{path} unpacks to more than 2 GiB, the limit for cvxnn's files.")
            yield archive, json.loads(archive.read(_HEADER), parse_constant=_refuse_constant)
    except InputError:
        raise
    except _DAMAGE as error:
        raise _damaged(path, error) from error


def _refuse_constant(word: str) -> NoReturn:
    raise ValueError(f"its header holds {word}")


def _damaged(path: FilePath, error: Exception) -> InputError:
    return InputError(
        f"{path} is damaged, or is not a file that cvxnn saved ({error}). "
        "Restore it from a copy, or save it again."
    )


def archive_kind(path: FilePath) -> str:
    """What a saved file holds, such as "model"."""
    with _open_archive(path) as (_, header):
        return header["format"].removeprefix("cvxnn ")


@contextmanager
def read_archive(
    path: FilePath, kind: str, version: int
) -> Iterator[tuple[dict[str, Any], dict[str, NDArray[Any]]]]:
    """Give the header and arrays of a `kind` of file, saved in format `version` or an earlier one.

    Build the object inside the `with` block: a missing key or a wrong shape there is reported as damage.
    """
    with _open_archive(path) as (archive, header):
        if header["format"] != f"cvxnn {kind}":
            raise InputError(f"{path} holds a {header['format']}, but a cvxnn {kind} is needed here.")
        if header["version"] > version:
            raise InputError(
                f"{path} was saved by a newer cvxnn (format version {header['version']}; this one reads "
                f"up to {version}). Upgrade cvxnn to open it."
            )
        arrays = {}
        for name in archive.namelist():
            if name != _HEADER:
                with archive.open(name) as member:
                    array = np.lib.format.read_array(member, allow_pickle=False)
                    member.read()  # the checksum is compared only at a member's end
                if array.dtype.kind not in "biuf":
                    raise ValueError(f"{name} does not hold real numbers")
                arrays[name.removesuffix(".npy")] = array
    try:
        yield header, arrays
    except _DAMAGE as error:
        raise _damaged(path, error) from error
