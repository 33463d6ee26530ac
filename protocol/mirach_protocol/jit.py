"""How the parser and the shard's tables are compiled.

Callers own all memory, so Numba's reference counting is off: it would cost more than the work itself.
"""

import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
_compiled_files: dict[str, set[str]] = {}


def inner(function: Function) -> Function:
    """For a function that only compiled code calls."""
    _note(function)
    dispatcher = numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)
    # Left alone, Numba compiles the function again for each constant that it is called with.
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(numba.types.unliteral, args)), kws)
    return dispatcher


def entry(function: Function, nogil: bool = False) -> Function:
    """For a short function that Python calls. It keeps the GIL, which can take 5 ms to get back."""
    _note(function)
    dispatcher = numba.njit(nogil=nogil, **_OPTIONS)(function)
    dispatcher._cache = _Cache(function)
    return dispatcher


def long_entry(function: Function) -> Function:
    """For a function that Python calls on a whole batch, while other threads go on."""
    return entry(function, nogil=True)


class _Cache(FunctionCache):
    """Numba notices changes to the defining file alone. This covers the compiled code it imports."""

    def _index_key(self, signature: Any, codegen: Any) -> tuple:
        return (*super()._index_key(signature, codegen), _checksum(self._py_func.__module__))


def _note(function: Any) -> None:
    files = _compiled_files.setdefault(function.__module__, {function.__code__.co_filename})
    for used in function.__globals__.values():
        module = used.__name__ if isinstance(used, type(numba)) else getattr(used, "__module__", None)
        files |= _compiled_files.get(module or "", set())


@functools.cache
def _checksum(module: str) -> int:
    return zlib.crc32(b"".join(Path(file).read_bytes() for file in sorted(_compiled_files[module])))
