"""Compiled kernels on disk. Whatever happens to these files, the most that it costs is a recompile.

numba's own store does not serve. It watches only a kernel's own file, and not its callees'. It raises on a
damaged entry at every later load, and it numbers entries through an index with no lock, so that two
processes can file one signature's code under another's. Here an entry is one file, named by its key and
written atomically. It begins with a digest of the source and of itself: a stale or damaged one is absent.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps

from cvxnn._core.errors import InputError
from cvxnn._core.files import atomic_write

CONFIG: Any = numba.config
"""numba's settings from the environment, which a type checker cannot see."""
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(rb"^(?:from|import) (cvxnn[\w.]*)(?: import (\([^)]*\)|.*))?", re.MULTILINE)
_DIGEST_BYTES = hashlib.sha256().digest_size


@cache
def _read(file: Path) -> tuple[bytes, list[Path]]:
    """A source file's digest, and the package's files that it imports at its top level."""
    source, modules = file.read_bytes(), []
    for module, names in _IMPORT.findall(source):
        modules += [module, *(module + b"." + name for name in re.findall(rb"\b[a-z_]\w*", names))]
    stems = [_ROOT.joinpath(*module.decode().split(".")) for module in modules]
    files = (each for stem in stems for each in (stem.with_suffix(".py"), stem / "__init__.py"))
    return hashlib.sha256(source).digest(), [each for each in files if each.is_file()]


@cache
def sources(file: Path) -> list[Path]:
    """All that a kernel in this file can call or read: the file, what it imports, and so on."""
    found = [file]
    for each in found:
        found += sorted(set(_read(each)[1]) - set(found))
    return found


class _Entries:
    """The files of one kernel, with the interface of numba's `IndexDataCacheFile`."""

    def __init__(self, folder: str, function: Callable[..., Any]) -> None:
        file = Path(function.__code__.co_filename)
        self._stem = Path(folder, f"{file.stem}.{function.__name__}")
        self._stamp = b"".join(_read(each)[0] for each in sources(file))

    def _path(self, key: tuple[Any, ...]) -> Path:
        signature, processor, _ = key
        options = CONFIG.BOUNDSCHECK, CONFIG.OPT, numba.__version__, sys.implementation.cache_tag
        name = hashlib.sha256(repr((signature, processor, options)).encode()).hexdigest()[:16]
        return Path(f"{self._stem}.{name}.nbc")

    def _digest(self, content: bytes) -> bytes:
        return hashlib.sha256(self._stamp + content).digest()

    def load(self, key: tuple[Any, ...]) -> Any:
        with suppress(OSError):
            entry = self._path(key).read_bytes()
            if entry[:_DIGEST_BYTES] == self._digest(content := entry[_DIGEST_BYTES:]):
                saved_key, code = pickle.loads(content)
                return code if saved_key == key else None

    def save(self, key: tuple[Any, ...], code: Any) -> None:
        content = dumps((key, code))
        with atomic_write(self._path(key)) as stream:
            stream.write(self._digest(content) + content)


class KernelCache(FunctionCache):
    """numba's choice of a folder and its form of the code, in those entries."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = _Entries(self.cache_path, function)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, InputError):  # a full disk, or a folder that was taken away
            super().save_overload(sig, data)
