"""A shard's arrays and their bookmark in one file, which is replaced whole or not at all.

"MIRACHSN", then as little-endian uint32: the format, the header's length, the header's CRC-32
the header, as JSON
each array in pieces of up to 4 MiB, each followed by its CRC-32, seeded with the header's and its offset
"""

import fcntl
import logging
import os
import struct
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from zlib import crc32

import msgspec
import numpy as np

from mirach_kernels.tables import allocate
from mirach_node.following.bookmark import Bookmark
from mirach_node.shard import Shard
from mirach_node.store.state import STATE_VERSION

FORMAT = 1
_MAGIC = b"MIRACHSN"
_LEAD = struct.Struct("<8sIII")
_PIECE_BYTES = 4 << 20
_THREADS = 4
_log = logging.getLogger("mirach.node")


class _Header(msgspec.Struct):
    state_version: int
    dim: int
    bookmark: Bookmark
    sizes: dict[str, int]


class Snapshots:
    def __init__(self, path: Path, shard: Shard) -> None:
        self.path, self._shard = path, shard
        self._syncing: threading.Thread | None = None

    def load(self, objection: Callable[[Bookmark], str | None]) -> Bookmark | None:
        """Fills the shard, unless there is no snapshot, or one that cannot be trusted."""
        try:
            with open(self.path, "rb") as file:
                lead = file.read(_LEAD.size).ljust(_LEAD.size)
                magic, version, length, checksum = _LEAD.unpack(lead)
                _require(magic == _MAGIC, "it is not a snapshot")
                _require(version == FORMAT, f"it has format {version}")
                _require(length < os.fstat(file.fileno()).st_size, "it is damaged")
                _require(crc32(text := file.read(length)) == checksum, "it is damaged")
                header = msgspec.json.decode(text, type=_Header)
                _require(header.state_version == STATE_VERSION, "another version of Mirach wrote it")
                _require(header.dim == self._shard.spec.dim, f"it has dim {header.dim}")
                _require(not (reason := objection(header.bookmark)), reason)
                arrays = {name: allocate(size, np.uint8) for name, size in header.sizes.items()}
                _each_piece(_read_piece, file.fileno(), arrays, text)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, msgspec.DecodeError) as error:
            _log.warning("replaying the log in place of the snapshot %s: %s", self.path, error)
            return None
        self._shard.restore(arrays)
        _log.info("restored %s ads from %s", f"{len(self._shard):,}", self.path)
        return header.bookmark

    def save(self, bookmark: Bookmark) -> None:
        """Returns once the arrays are copied; the disk catches up aside. A failure keeps the old snapshot."""
        self.wait()
        began_s, partial = time.monotonic(), self.path.with_suffix(".partial")
        try:
            with ExitStack() as stack:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context(open(self.path.with_suffix(".lock"), "wb"))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                stack.callback(partial.unlink, missing_ok=True)
                file = stack.enter_context(open(partial, "wb", buffering=0))
                with self._shard.snapshot() as arrays:
                    sizes = {name: array.nbytes for name, array in arrays.items()}
                    text = msgspec.json.encode(_Header(STATE_VERSION, self._shard.spec.dim, bookmark, sizes))
                    _write(file.fileno(), _LEAD.pack(_MAGIC, FORMAT, len(text), crc32(text)) + text, 0)
                    _each_piece(_write_piece, file.fileno(), arrays, text)
                arguments = stack.pop_all(), file.fileno(), partial, time.monotonic() - began_s
        except BlockingIOError:
            _log.info("another replica is saving %s", self.path)
        except OSError as error:
            _log.error("the snapshot %s was not saved: %s", self.path, error)
        else:
            self._syncing = threading.Thread(target=self._install, args=arguments, name="snapshot")
            self._syncing.start()

    def wait(self) -> None:
        if self._syncing:
            self._syncing.join()

    def _install(self, stack: ExitStack, descriptor: int, partial: Path, held_s: float) -> None:
        try:
            with stack:
                os.fsync(descriptor)
                partial.replace(self.path)
            _log.info("saved %s, holding changes back for %.2f s", self.path, held_s)
        except OSError as error:
            _log.error("the snapshot %s was not saved: %s", self.path, error)


def _each_piece(
    move: Callable[[int, memoryview, int, int], None],
    descriptor: int,
    arrays: dict[str, np.ndarray],
    header: bytes,
) -> None:
    def pieces() -> Iterator[tuple[memoryview, int]]:
        offset = _LEAD.size + len(header)
        for array in arrays.values():
            for start in range(0, array.nbytes, _PIECE_BYTES):
                yield (piece := array[start : start + _PIECE_BYTES].data), offset
                offset += len(piece) + 4

    seed = crc32(header)
    with ThreadPoolExecutor(_THREADS, "snapshot") as pool:
        list(
            pool.map(lambda each: move(descriptor, each[0], each[1], (seed ^ each[1]) & 0xFFFFFFFF), pieces())
        )


def _read_piece(descriptor: int, piece: memoryview, offset: int, seed: int) -> None:
    checksum = bytearray(4)
    _require(os.preadv(descriptor, [piece, checksum], offset) == len(piece) + 4, "it is cut short")
    _require(crc32(piece, seed) == int.from_bytes(checksum, "little"), "it is damaged")


def _write_piece(descriptor: int, piece: memoryview, offset: int, seed: int) -> None:
    _write(descriptor, piece, offset)
    _write(descriptor, crc32(piece, seed).to_bytes(4, "little"), offset + len(piece))


def _write(descriptor: int, data: bytes | memoryview, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], offset + done)


def _require(condition: bool, otherwise: str | None) -> None:
    if not condition:
        raise ValueError(otherwise)
