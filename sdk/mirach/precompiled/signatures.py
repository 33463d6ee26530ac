"""Running the compiled functions shows their signatures. Compiling those needs no run, so any machine can."""

import importlib
import sys
from typing import Any

import numba
from numba.core.dispatcher import Dispatcher

from mirach.index import Index
from mirach.index.warming import warm
from mirach_features import MemoryStore, Reader, events, feature
from mirach_features.stores.cells import category_of
from mirach_kernels.cpu.scratch import Scratch, new_scratch

Signatures = dict[tuple[str, str], list[tuple[Any, ...]]]


def learn() -> Signatures:
    """By module and name, of every cached function that a server calls."""
    warm(Index(4, backend="cpu"))
    store = MemoryStore()
    store.write([{"user": "u", "time": 1, "fields": {"action": "click"}}])
    with Reader(store, features=[feature("recent", events.within("1d").count())]) as reader:
        reader.read("u")
    category_of(0.5)
    return {
        (module, name): function.signatures
        for module in list(sys.modules)
        if module.startswith("mirach")
        for name, function in vars(sys.modules[module]).items()
        if isinstance(function, Dispatcher) and function.__module__ == module and function.stats.cache_path
    }


def compile_all(signatures: Signatures) -> None:
    scratch = numba.typeof(new_scratch(1, 1, 1))  # the one type that differs between levels
    for (module, name), known in signatures.items():
        for types in known:
            own = [scratch if getattr(kind, "instance_class", None) is Scratch else kind for kind in types]
            getattr(importlib.import_module(module), name).compile(tuple(own))
