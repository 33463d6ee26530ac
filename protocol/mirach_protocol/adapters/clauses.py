"""Writes expressions. Each result can stand as an operand of `and`, and a list of no values asks nothing."""

import itertools
from collections.abc import Collection, Iterable

from mirach_protocol.targeting.quoting import quoted

TRUE, FALSE = "true", "false"
Values = Collection[str] | Collection[int]


def one_of(name: str, values: Values) -> str:
    return f"{name} in [{_listed(values)}]" if values else TRUE


def none_of(name: str, values: Values) -> str:
    return f"{name} not in [{_listed(values)}]" if values else TRUE


def known_and_none_of(name: str, values: Values) -> str:
    """For a fact that everyone has, so that to lack it is to be unknown, and perhaps among the values."""
    return f"exists({name}) and {none_of(name, values)}" if values else TRUE


def only(name: str, values: Collection[int]) -> str:
    """Every value held, if there is any, is one of these."""
    if not values:
        return f"not exists({name})"
    listed = sorted(set(values))
    gaps = [f"{low + 1}..{high - 1}" for low, high in itertools.pairwise(listed) if high > low + 1]
    return f"{name} not in [{', '.join([f'..{listed[0] - 1}', *gaps, f'{listed[-1] + 1}..'])}]"


def between(name: str, low: int | None, high: int | None) -> str:
    if low is None and high is None:
        return TRUE
    if low is not None and high is not None and low >= high:
        return one_of(name, [low]) if low == high else FALSE
    return f"{name} in [{'' if low is None else low}..{'' if high is None else high}]"


def all_of(*clauses: str) -> str:
    kept = [clause for clause in dict.fromkeys(clauses) if clause != TRUE]
    return FALSE if FALSE in kept else " and ".join(kept) or TRUE


def any_of(clauses: Iterable[str]) -> str:
    kept = [clause for clause in dict.fromkeys(clauses) if clause != FALSE]
    if TRUE in kept:
        return TRUE
    return f"({' or '.join(kept)})" if len(kept) > 1 else "".join(kept) or FALSE


def _listed(values: Values) -> str:
    return ", ".join(
        quoted(value) if isinstance(value, str) else str(value) for value in dict.fromkeys(values)
    )
