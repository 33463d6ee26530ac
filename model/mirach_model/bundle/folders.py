"""Folders that appear whole or not at all, with a manifest of checksums. Bundles and checkpoints are such."""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import msgspec
import safetensors.torch
import torch
from torch import Tensor

from mirach_protocol.errors import InvalidInput, shown

FORMAT = 1
MANIFEST = "manifest.json"
MAX_BYTES = 32 << 30
MAX_JSON_BYTES = 64 << 20
_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,45}[a-z0-9])?")
_SUFFIXES = (".json", ".safetensors", ".txt", ".model", ".jinja")  # the last three are tokenizers'
Shape = TypeVar("Shape")


class InvalidBundle(InvalidInput):
    """A bundle or checkpoint that cannot be used."""


class _File(msgspec.Struct, forbid_unknown_fields=True):
    bytes: int
    sha256: str


class _Manifest(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    kind: str
    name: str
    files: dict[str, _File]
    checksum: str = ""

    def digest(self) -> str:
        return hashlib.sha256(
            msgspec.json.encode([self.kind, self.name, self.files], order="sorted")
        ).hexdigest()


class Sealed:
    """A folder whose manifest is sound. Each file is checked as it is read."""

    def __init__(self, path: Path, kind: str) -> None:
        self.path = path
        if not (path / MANIFEST).is_file():
            cause = f"it has no {MANIFEST}" if path.is_dir() else "there is no such folder"
            raise self.error(f"not a {kind}: {cause}")
        text = self._bytes(MANIFEST, MAX_JSON_BYTES)
        if (version := self._decoded(MANIFEST, text, dict).get("format")) != FORMAT:
            raise self.error(f"its format is {shown(version)}, and this release reads format {FORMAT}")
        self._manifest = manifest = self._decoded(MANIFEST, text, _Manifest)
        if manifest.kind != kind:
            raise self.error(f"not a {kind}, but a {shown(manifest.kind)}")
        if manifest.checksum != manifest.digest() or not _NAME.fullmatch(manifest.name):
            raise self.error(f"{MANIFEST} was changed: its checksum does not match")
        if (total := sum(abs(file.bytes) for file in manifest.files.values())) > MAX_BYTES:
            raise self.error(f"it holds {total:,} bytes; the limit is {MAX_BYTES:,}")
        for name in manifest.files:
            place = PurePosixPath(name)
            if place.is_absolute() or ".." in place.parts or place.suffix not in _SUFFIXES:
                raise self.error(f"{shown(name)} is not a file that a {kind} may hold")
        self.name = f"{manifest.name}-{manifest.checksum[:12]}"

    def error(self, cause: object) -> InvalidBundle:
        return InvalidBundle(f"{self.path}: {cause}")

    def json(self, name: str, shape: type[Shape]) -> Shape:
        return self._decoded(name, self._checked(name, MAX_JSON_BYTES), shape)

    def tensors(self, name: str) -> dict[str, Tensor]:
        """Copies, so that a later change to the file cannot reach them."""
        try:
            tensors = safetensors.torch.load(self._checked(name, MAX_BYTES))
        except (safetensors.SafetensorError, KeyError) as error:  # the second for a type that torch lacks
            raise self.error(f"{name}: {error}") from None
        for key, tensor in tensors.items():
            if tensor.dtype not in (torch.float32, torch.float64, torch.int64):
                raise self.error(f"{name}: {shown(key)} has the type {tensor.dtype}")
            if not tensor.isfinite().all():
                raise self.error(f"{name}: {shown(key)} holds NaN or infinity")
        return tensors

    def subfolder(self, name: str) -> Path:
        """For a library to read, once it is known to hold the manifest's files and no others."""
        listed = {each for each in self._manifest.files if each.startswith(f"{name}/")}
        for each in sorted(listed | {f"{name}/{each}" for each in _names(self.path / name)}):
            self._checked(each, MAX_BYTES)
        return self.path / name

    def strays(self) -> list[str]:
        return [name for name in _names(self.path) if name != MANIFEST and name not in self._manifest.files]

    def _checked(self, name: str, most: int) -> bytes:
        if (file := self._manifest.files.get(name)) is None:
            raise self.error(f"{name} is not in {MANIFEST}")
        data = self._bytes(name, most, file.bytes)
        if hashlib.sha256(data).hexdigest() != file.sha256:
            raise self.error(f"{name} is damaged: its checksum does not match")
        return data

    def _bytes(self, name: str, most: int, expected: int | None = None) -> bytes:
        if not (file := self.path / name).is_file():
            raise self.error(f"{name} is missing")
        try:
            if (size := file.stat().st_size) > most:
                raise self.error(f"{name} has {size:,} bytes; the limit is {most:,}")
            if expected is not None and size != expected:
                fault = "cut short" if size < expected else "too long"
                raise self.error(f"{name} is {fault}: it has {size:,} bytes, not {expected:,}")
            return file.read_bytes()
        except OSError as error:
            raise self.error(f"{name}: {error.strerror}") from None

    def _decoded(self, name: str, text: bytes, shape: type[Shape]) -> Shape:
        try:
            return msgspec.json.decode(text, type=shape)
        except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
            raise self.error(f"{name} is damaged: {error}") from None


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidInput(f"{shown(name)} cannot name a model; use up to 47 of a-z, 0-9 and inner '-'")


def check_free(path: Path, kind: str, overwrite: bool) -> None:
    """Even `overwrite` replaces only a folder that holds one bundle and nothing else."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    try:
        strays = Sealed(path, kind).strays()
    except InvalidBundle:
        raise InvalidInput(f"{path} exists and is not a {kind}; choose another folder") from None
    if strays:
        raise InvalidInput(f"{path} also holds {shown(strays[0])}; move that, or choose another folder")
    if not overwrite:
        raise InvalidInput(f"{path} already holds a {kind}; choose another folder, or give --overwrite")


@contextmanager
def sealing(path: Path, kind: str, name: str, overwrite: bool) -> Iterator[Path]:
    """Gives a folder to fill, which then takes the place of `path`."""
    check_name(name)
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        (new := Path(scratch) / "new").mkdir()
        yield new
        manifest = _Manifest(FORMAT, kind, name, {each: _described(new / each) for each in _names(new)})
        manifest.checksum = manifest.digest()
        write_json(new / MANIFEST, manifest)
        for each in _names(new):
            shutil.copymode(new / MANIFEST, new / each)  # safetensors writes for its owner alone
            with open(new / each, "rb+") as file:
                os.fsync(file.fileno())
        Sealed(new, kind)
        check_free(path, kind, overwrite)
        if path.exists():
            path.rename(Path(scratch) / "old")
        new.rename(path)


def write_json(path: Path, value: Any) -> None:
    path.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    safetensors.torch.save_file(
        {key: each.detach().cpu().contiguous() for key, each in tensors.items()}, path
    )


def _names(folder: Path) -> list[str]:
    """A link to a folder counts as a file, since what it holds is not searched."""
    files = (each for each in folder.rglob("*") if each.is_symlink() or not each.is_dir())
    return sorted(file.relative_to(folder).as_posix() for file in files)


def _described(path: Path) -> _File:
    with open(path, "rb") as file:
        return _File(path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())
