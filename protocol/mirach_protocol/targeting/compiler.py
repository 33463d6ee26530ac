"""Expressions to programs, a batch at a time."""

import re
from collections.abc import Mapping

import numpy as np

from mirach_protocol.blobs import Blobs
from mirach_protocol.errors import InvalidInput, shown, unknown
from mirach_protocol.jit import entry
from mirach_protocol.limits import MAX_EXPRESSION_BYTES
from mirach_protocol.spec import ValueType
from mirach_protocol.targeting import faults
from mirach_protocol.targeting.emitter import emit
from mirach_protocol.targeting.escapes import prepare
from mirach_protocol.targeting.faults import fault
from mirach_protocol.targeting.names import Names
from mirach_protocol.targeting.parser import NODE, parse
from mirach_protocol.targeting.scanner import PREPARED

_GROWTH = 7  # at worst, `..,` packs to 19 bytes
_TOKEN = re.compile(r"""'([^']*)'|"([^"]*)"|[\w.+-]+|.""", re.DOTALL)
_NAME = re.compile(r"""'([^']*)'|"([^"]*)"|\w+""")


class Compiler:
    def __init__(self, types: Mapping[str, ValueType], noun: str) -> None:
        self._types, self._noun, self._names = types, noun, Names.of(types)

    def compile(self, text: str) -> bytes:
        """Raises InvalidInput, as `column N: cause`."""
        programs, errors = self.compile_many(Blobs.one(to_utf8(text)))
        if errors:
            raise InvalidInput(errors[0])
        return programs.at(0)

    def compile_many(self, texts: Blobs) -> tuple[Blobs, dict[int, str]]:
        """Takes valid UTF-8. Returns a program for each text, and why those that have none failed."""
        programs, failed = self._run(texts)
        errors, repaired = {}, {}
        for index in np.flatnonzero(programs.lengths < 0).tolist() if failed else ():
            result, programs.lengths[index] = int(programs.lengths[index]), 0
            try:
                repaired[index] = self._compile_prepared(texts.at(index), result)
            except InvalidInput as error:
                errors[index] = str(error)
        return programs.replacing(repaired), errors

    def _run(self, texts: Blobs) -> tuple[Blobs, int]:
        count, longest, total = len(texts.lengths), *_measure(texts.lengths)
        out = Blobs(np.empty(_GROWTH * total, np.uint8), np.empty(count, np.int64), np.empty(count, np.int64))
        scratch = np.empty(longest + 136, NODE), np.empty(_GROWTH * longest, np.uint8)
        used, failed = _compile(texts, self._names, *scratch, out)
        return Blobs(out.data[:used], out.starts, out.lengths), failed

    def _compile_prepared(self, text: bytes, result: int) -> bytes:
        """A second try, for a text that failed on the fast path."""
        if faults.code_and_offset(result)[0] != faults.TOO_LONG and (b"\\" in text or not text.isascii()):
            programs, failed = self._run(Blobs.one(prepare(text.decode())))
            if not failed:
                return programs.at(0)
            result = int(programs.lengths[0])
        raise InvalidInput(self._message(text, *faults.code_and_offset(result)))

    def _message(self, text: bytes, code: int, offset: int) -> str:
        column = len(text[:offset].decode(errors="ignore")) + 1
        rest = text[offset : offset + 300].decode(errors="ignore")
        token = (_NAME if code == faults.UNKNOWN_NAME else _TOKEN).match(rest)
        word = token[token.lastindex or 0] if token else rest
        hint = unknown(self._noun, word, self._types) if code == faults.UNKNOWN_NAME else ""
        cause = faults.MESSAGES[code].format(
            found=shown(word) if rest else "the end", noun=self._noun, unknown=hint
        )
        return f"column {column}: {cause}"


def to_utf8(text: str) -> bytes:
    try:
        return text[: MAX_EXPRESSION_BYTES + 1].encode()
    except UnicodeEncodeError as error:
        raise InvalidInput(f"column {error.start + 1}: not valid Unicode") from None


@entry
def _measure(lengths: np.ndarray) -> tuple[int, int]:
    longest = total = 1
    for length in lengths:
        parsed = length if length <= MAX_EXPRESSION_BYTES + 1 else 0
        longest, total = (parsed if parsed > longest else longest), total + parsed
    return longest, total


@entry
def _compile(
    texts: Blobs, names: Names, nodes: np.ndarray, values: np.ndarray, out: Blobs
) -> tuple[int, int]:
    """A failed text has its fault in place of a length."""
    used = failed = 0
    for index in range(len(texts.starts)):
        text = texts.data[texts.starts[index] : texts.starts[index] + texts.lengths[index]]
        if len(text) > MAX_EXPRESSION_BYTES and len(text) - (text[-1] == PREPARED) > MAX_EXPRESSION_BYTES:
            result = fault(faults.TOO_LONG, MAX_EXPRESSION_BYTES)
        else:
            result = parse(text, names, nodes, values)
        out.starts[index] = used
        if result < 0:
            out.lengths[index], failed = result, failed + 1
        else:
            used = emit(text, nodes, result, values, out.data, used)
            out.lengths[index] = used - out.starts[index]
    return used, failed
