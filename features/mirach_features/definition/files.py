"""Definitions from files: Python, which is run, and JSON configs, which are data."""

import runpy
import sys
import traceback
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import msgspec

from mirach_features.definition.config import to_config
from mirach_features.definition.feature import Definition, Feature, collected, exception_text
from mirach_protocol.errors import InvalidInput

_SUFFIXES = (".py", ".json")


class Fault(msgspec.Struct, frozen=True):
    """What is wrong with one feature, or with a file if there is no name."""

    name: str
    reason: str
    place: str = ""

    def __str__(self) -> str:
        return ": ".join(part for part in (self.place, self.name, self.reason) if part)


def read_definitions(paths: Iterable[str | PathLike[str]]) -> tuple[list[Definition], list[Fault]]:
    """A folder stands for the .py and .json files under it. A file that fails gives none of its features."""
    definitions: list[Definition] = []
    faults = []
    for path in dict.fromkeys(file for given in paths for file in _files(Path(given))):
        try:
            definitions += _read(path)
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(path)]
            line = error.lineno if isinstance(error, SyntaxError) and not lines else lines and lines[-1]
            faults.append(Fault("", exception_text(error), f"{path}:{line}" if line else str(path)))
    return definitions, faults


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError:
        raise InvalidInput("not UTF-8 text; save it as UTF-8") from None


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = [file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES]
    return sorted(file for file in found if not any(part[0] == "." for part in file.relative_to(path).parts))


def _read(path: Path) -> list[Definition]:
    if path.suffix.lower() not in _SUFFIXES:
        raise InvalidInput("expected features in a .py file, or a config in a .json file")
    return [to_config(read_text(path))] if path.suffix.lower() == ".json" else list(_run(path))


def _run(path: Path) -> list[Feature]:
    features: list[Feature] = []
    token, folder = collected.set(features), str(path.parent)
    imported = set(sys.modules)
    sys.path.insert(0, folder)  # as for a script, so that it can import its neighbours
    try:
        runpy.run_path(str(path))
    finally:
        collected.reset(token)
        for name in _neighbours(sys.modules.keys() - imported, path.parent):
            del sys.modules[name]  # another folder may have its own module of that name
        sys.path.remove(folder)
    return features


def _neighbours(modules: set[str], folder: Path) -> list[str]:
    """Those of the modules that were imported from `folder`."""
    own = set()
    for name in modules:
        if "." not in name and (spec := getattr(sys.modules[name], "__spec__", None)):
            places = spec.submodule_search_locations or [spec.origin or "/"]
            own |= {name for place in places if Path(place).parent.absolute() == folder.absolute()}
    return [name for name in modules if name.partition(".")[0] in own]
