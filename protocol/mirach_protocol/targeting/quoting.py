"""Spells a name or a value so that an expression reads it back as the same text."""

import re

_BARE = re.compile(r"[A-Za-z0-9_]+")
_ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), 0x7F)} | str.maketrans(
    {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\t": "\\t", "\r": "\\r"}
)


def quoted(value: str) -> str:
    return value if _BARE.fullmatch(value) else f"'{value.translate(_ESCAPES)}'"
