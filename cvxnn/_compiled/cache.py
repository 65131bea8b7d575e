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
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.registry import cpu_target
from numba.core.serialize import dumps

from cvxnn._core.errors import InputError
from cvxnn._core.files import atomic_write

CONFIG: Any = numba.config
"""numba's settings from the environment, which a type checker cannot see."""
PROCESSOR = cpu_target.target_context.codegen().magic_tuple()
"""The system, the processor's name and its features, for which kernels are compiled."""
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
    """The files of one kernel, with the interface of numba's `IndexDataCacheFile`. They are read from all the
    folders, and written to the last."""

    def __init__(self, folders: list[Path], function: Callable[..., Any]) -> None:
        file = Path(function.__code__.co_filename)
        self._folders, self._stem = folders, f"{file.stem}.{function.__name__}"
        self._stamp = b"".join(_read(each)[0] for each in sources(file))

    def _name(self, signature: Any, processor: Any) -> str:
        """With no signature, a pattern for all."""
        machine = processor, CONFIG.BOUNDSCHECK, CONFIG.OPT, numba.__version__, sys.implementation.cache_tag
        return f"{self._stem}.{_hash(machine)}.{'*' if signature is None else _hash(signature)}.nbc"

    def _digest(self, content: bytes) -> bytes:
        return hashlib.sha256(self._stamp + content).digest()

    def contents(self, signature: Any, processor: Any) -> Iterator[bytes]:
        """Of each sound entry."""
        for folder in self._folders:
            with suppress(OSError):
                for path in folder.glob(self._name(signature, processor)):
                    entry = path.read_bytes()
                    if entry[:_DIGEST_BYTES] == self._digest(content := entry[_DIGEST_BYTES:]):
                        yield content

    def load(self, key: tuple[Any, ...]) -> Any:
        saved = map(pickle.loads, self.contents(*key[:2]))
        return next((code for saved_key, code in saved if saved_key == key), None)

    def save(self, key: tuple[Any, ...], code: Any) -> None:
        content = dumps((key, code))
        with atomic_write(self._folders[-1] / self._name(*key[:2])) as stream:
            stream.write(self._digest(content) + content)


def _hash(thing: Any) -> str:
    return hashlib.sha256(repr(thing).encode()).hexdigest()[:10]


class _Unwritable(caching.InTreeCacheLocator):
    """The last resort, since numba will not even read a cache unless it can write somewhere."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> Any:
        return cls(function, file)


_PLACES = caching.UserProvidedCacheLocator, caching.InTreeCacheLocator, caching.UserWideCacheLocator


class _Code(caching.CompileResultCacheImpl):
    _locator_classes: Any = (*_PLACES, _Unwritable)


class KernelCache(caching.FunctionCache):
    """numba's choice of a folder and its form of the code, in those entries. The folders that numba passed
    over as unwritable are read too: an image is often built by one user, and run by another."""

    _impl_class = _Code

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        places, own = _PLACES if CONFIG.CACHE_DIR else _PLACES[1:], Path(self.cache_path)
        folders = [Path(place(function, function.__code__.co_filename).get_cache_path()) for place in places]
        self.writable = not isinstance(self._impl.locator, _Unwritable)
        if self.writable:
            folders = list(takewhile(lambda folder: folder != own, folders))
        self._cache_file = self._entries = _Entries([*folders, own], function)

    def holds(self, signature: Any = None) -> bool:
        """Whether there is code for this machine: for these types of arguments, or else for any."""
        return any(self._entries.contents(signature, PROCESSOR))

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, InputError):  # a full disk, or a folder that was taken away
            super().save_overload(sig, data)
