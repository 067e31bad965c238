"""Decorators that compile kernels with Numba, and the kernels' disk cache."""

import fcntl
import hashlib
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])

_KERNEL_IMPORT_PATTERN = re.compile(
    rb"^(?:from|import) (?:numba|%b)\b" % re.escape(__name__).encode(), re.MULTILINE
)
_COMMON_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_HELPER_OPTIONS = _COMMON_OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}


def kernel(*, allocates: bool = True, **options: Any) -> Callable[[Function], Function]:
    """Compile a serial, cached function that releases the GIL.

    `allocates=False` disables reference counting, which is slow in short loops. Such a kernel
    cannot allocate arrays. Other `options` are passed to `numba.njit`.
    """

    def decorate(function: Function) -> Function:
        compiled = numba.njit(nogil=True, _nrt=allocates, **_COMMON_OPTIONS, **options)(function)
        # Numba tries NUMBA_CACHE_DIR, the installation directory and the user's cache directory.
        # If none is writable it raises RuntimeError, and the kernel is compiled without a cache.
        with suppress(RuntimeError):
            compiled._cache = _KernelCache(function)
            compiled.compile = compiled._cache.lock_compilation()(compiled.compile)
        return cast(Function, compiled)

    return decorate


def inlined(function: Function) -> Function:
    """Compile a helper that is inlined into kernels. It cannot allocate or be called by Python."""
    return cast(Function, numba.njit(forceinline=True, **_HELPER_OPTIONS)(function))


def subroutine(function: Function) -> Function:
    """Compile a helper like `inlined`, but only once: for one that is long or has many callers."""
    return cast(Function, numba.njit(**_HELPER_OPTIONS)(function))


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """A cache that a change to any kernel source invalidates.

    Numba checks only the file that defines a kernel, although it compiles imported helpers and
    constants into that kernel.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _hash_kernel_sources()

    @contextmanager
    def lock_compilation(self) -> Iterator[None]:
        """Hold a file lock, so that one process compiles the kernel and concurrent ones load it."""
        with global_compiler_lock, ExitStack() as stack:
            with suppress(OSError):
                lock_path = Path(self._cache_file._index_path).with_suffix(".lock")
                fcntl.lockf(stack.enter_context(lock_path.open("w")), fcntl.LOCK_EX)
            yield

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # the entry is corrupt, or refers to types of an earlier release
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # a full disk or an unreadable index must not fail a fit
            super().save_overload(signature, compiled)


def find_kernel_sources() -> list[Path]:
    """Return every module in a directory where some module imports Numba or this module.

    Compiled code may use functions and constants from these modules only.
    """
    package_directory = Path(sys.modules[__name__.partition(".")[0]].__path__[0])
    paths = sorted(package_directory.rglob("*.py"))
    directories = {
        path.parent for path in paths if _KERNEL_IMPORT_PATTERN.search(path.read_bytes())
    }
    return [path for path in paths if path.parent in directories]


@cache
def _hash_kernel_sources() -> bytes:
    digest = hashlib.sha256()
    for path in find_kernel_sources():
        digest.update(path.read_bytes())
    return digest.digest()
