"""Escapes and non-ASCII characters, dealt with before parsing. Every token keeps its byte offset."""

import re

from mirach_protocol.errors import InvalidInput
from mirach_protocol.targeting.scanner import PREPARED, RAW_QUOTE

_SPECIAL = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|['"].*|[^\x00-\x7f]""", re.DOTALL)
_ESCAPE = re.compile(rb"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}(?:\\u[dD][c-fC-F][0-9a-fA-F]{2})?|.)", re.DOTALL)
_SIMPLE = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"f": b"\f", b"b": b"\b"} | {
    c: c for c in b"\\ ' \" /".split()
}
_CLOSED = re.compile(r"""(['"])(?:[^\\]|\\.)*\1""", re.DOTALL)


def prepare(text: str) -> bytes:
    pieces, done = [], 0
    for match in _SPECIAL.finditer(text):
        try:
            pieces += [text[done : match.start()].encode(), _rewritten(match[0])]
        except ValueError as error:
            raise InvalidInput(f"column {match.start() + 1}: {error}") from None
        done = match.end()
    return b"".join([*pieces, text[done:].encode(), bytes([PREPARED])])


def _rewritten(token: str) -> bytes:
    raw = token.encode()
    if token[0] in "'\"":
        if not _CLOSED.fullmatch(token):
            raise ValueError("this quote is never closed")
        if "\\" not in token:
            return raw
        try:
            inside = _ESCAPE.sub(_unescaped, raw[1:-1]).decode().encode()
        except UnicodeError:
            raise ValueError("the escapes in this string do not spell valid UTF-8") from None
        return (bytes([RAW_QUOTE]) + inside + bytes([RAW_QUOTE])).ljust(len(raw))
    if token.isspace():
        return b" " * len(raw)
    if not token.isalnum():
        raise ValueError(f"{token!r} is not a letter or digit; quote values with straight quotes, ' or \"")
    return raw


def _unescaped(match: re.Match[bytes]) -> bytes:
    escape = match[1]
    if len(escape) > 3:
        return bytes.fromhex(escape[1:].replace(b"\\u", b"").decode()).decode("utf-16-be").encode()
    if len(escape) == 3:
        return bytes.fromhex(escape[1:].decode())
    if escape not in _SIMPLE:
        raise ValueError(f"unknown escape \\{escape.decode(errors='replace')}; write \\\\ for a backslash")
    return _SIMPLE[escape]
