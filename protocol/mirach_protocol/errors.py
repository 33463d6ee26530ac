"""Errors that name what was wrong with a user's input."""

import difflib
import reprlib
from collections.abc import Iterable


class InvalidInput(ValueError):
    """The message gives the place and the cause."""


class InvalidRequest(InvalidInput):
    """A search or explain request that cannot be answered."""


class WrongModel(InvalidRequest):
    """A request's experts come from another model than the ads do."""


class InvalidSpec(InvalidInput):
    """An index spec, or a routes file, that cannot be used."""


def shown(value: object) -> str:
    """A value as an error quotes it: cut short, since input may be huge."""
    try:
        text = repr(value[:80]) if isinstance(value, str) else reprlib.repr(value)
    except ValueError:
        return "a number with thousands of digits"
    return text if len(text) <= 60 else text[:57] + "..."


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(str(name)[:200].casefold(), by_folded, n=1)
    hint = f"; did you mean {by_folded[nearest[0]]!r}?" if nearest else ""
    return f"unknown {what} {shown(name)}{hint}"
