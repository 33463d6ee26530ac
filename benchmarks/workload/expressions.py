"""Distinct targeting expressions, as arrays and as text."""

from typing import NamedTuple

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.workload.attributes import FIRST_INTEGER, NAMES, term_texts
from benchmarks.workload.clauses import MOST_VALUES, draw_ranges, draw_values
from benchmarks.workload.personas import PERSONAS, Personas
from benchmarks.workload.shapes import ROLES, SHAPES, Shape

FEWEST_CLAUSES, MOST_CLAUSES = 3, 12
_NEGATED = 0.1
_ATTRIBUTES = len(NAMES)


class Expressions(NamedTuple):
    """Each clause is `attribute [not] in [terms]`. No expression names an attribute twice."""

    shapes: np.ndarray  # [expressions]: the place in SHAPES
    clause_starts: np.ndarray  # [expressions + 1]
    attributes: np.ndarray  # [clauses]
    negated: np.ndarray  # [clauses]
    roles: np.ndarray  # [clauses]: 0, or the clause's place in the group, from 1
    term_starts: np.ndarray  # [clauses + 1]
    terms: np.ndarray


def draw_expressions(
    random: np.random.Generator, count: int, eligible: float, personas: Personas
) -> Expressions:
    """Each passes `eligible` of the users, with every operand of its AND taking an equal part."""
    shapes = random.choice(len(SHAPES), count, p=[shape.share_of_ads for shape in SHAPES])
    grouped = np.array([shape.clauses for shape in SHAPES])[shapes]
    # A group is never the whole expression.
    clauses = random.integers(np.maximum(FEWEST_CLAUSES, grouped + 1), MOST_CLAUSES + 1)
    operands = clauses - np.maximum(grouped - 1, 0)
    clause_starts = np.append(0, np.cumsum(clauses))
    owners = np.repeat(np.arange(count), clauses)
    places = np.arange(len(owners)) - (clause_starts[:-1] + random.integers(operands))[owners]
    roles = np.where((places >= 0) & (places < grouped[owners]), places + 1, 0).astype(np.int8)
    negated = random.random(len(owners)) < _NEGATED

    operand_passes = eligible ** (1 / np.arange(1, MOST_CLAUSES + 1))
    clause_passes = np.array([_clause_share(shape, operand_passes) for shape in SHAPES])
    passes = clause_passes[np.where(roles > 0, shapes[owners], 0), operands[owners] - 1]
    held = zip(personas.terms, personas.held, strict=True)
    narrowest = np.array([personas.share_holding[terms[:, :number]].min() for terms, number in held])
    attributes, term_starts, terms = _draw_clauses(
        random,
        clause_starts,
        np.where(negated, 1 - passes, passes),
        narrowest,
        personas.terms,
        personas.held,
        personas.holders,
    )
    return Expressions(shapes, clause_starts, attributes, negated, roles, term_starts, terms)


def _clause_share(shape: Shape, group_shares: np.ndarray) -> np.ndarray:
    """How often each of a group's independent clauses must pass, for the group to pass that often."""
    if not shape.clauses:
        return group_shares
    outcomes = set(range(2**shape.clauses))
    clauses = [{outcome for outcome in outcomes if outcome >> at & 1} for at in range(shape.clauses)]
    trues = [outcome.bit_count() for outcome in shape.formula(outcomes, *clauses)]
    shares = np.linspace(0, 1, 1001)
    passes = sum(shares**true * (1 - shares) ** (shape.clauses - true) for true in trues)
    order = np.argsort(passes)
    return np.interp(group_shares, passes[order], shares[order])


@numba.njit(cache=True)
def _draw_clauses(
    random: np.random.Generator,
    clause_starts: np.ndarray,
    shares: np.ndarray,
    narrowest: np.ndarray,
    persona_terms: np.ndarray,
    held: np.ndarray,
    holders: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    attributes, starts = np.empty(len(shares), np.int8), np.zeros(len(shares) + 1, np.int64)
    terms, listed = np.empty(8 * len(shares), np.int32), np.empty(PERSONAS // 64, np.uint64)
    fingerprints = {0}
    while len(fingerprints) < len(clause_starts):  # an expression that repeats another is drawn again
        expression = len(fingerprints) - 1
        used = fingerprint = 0
        for clause in range(clause_starts[expression], clause_starts[expression + 1]):
            if starts[clause] + MOST_VALUES > len(terms):
                terms = np.concatenate((terms, np.empty(len(terms) + MOST_VALUES, np.int32)))
            out, share, count = terms[starts[clause] :], shares[clause], 0
            while count == 0:
                attribute = int(random.random() * _ATTRIBUTES)
                if used >> attribute & 1:
                    continue
                if attribute >= FIRST_INTEGER:
                    count = draw_ranges(random, attribute, share, out)
                elif narrowest[attribute] <= max(share, 1 / PERSONAS):
                    theirs = persona_terms[attribute, :, : held[attribute]]
                    count = draw_values(
                        random, attribute, max(share, 1 / PERSONAS), theirs, holders, listed, out
                    )
            used |= 1 << attribute
            attributes[clause], starts[clause + 1] = attribute, starts[clause] + count
            for at in range(count):
                scrambled = (out[at] + 1) * 0x2545F4914F6CDD1D
                fingerprint += scrambled ^ (scrambled >> 29)
        fingerprints.add(fingerprint)
    return attributes, starts, terms[: starts[-1]]


def spell(expressions: Expressions) -> pa.Array:
    lists = pa.LargeListArray.from_arrays(expressions.term_starts, term_texts().take(expressions.terms))
    heads = _texts([f"{name} {test} [" for name in NAMES for test in ("in", "not in")])
    before, after = zip(*(_around(shape, role) for shape in SHAPES for role in range(ROLES)), strict=True)
    places = np.repeat(expressions.shapes, np.diff(expressions.clause_starts)) * ROLES + expressions.roles
    is_first = np.zeros(len(places), np.int8)
    is_first[expressions.clause_starts[:-1]] = 1
    nothing, comma = _texts(["", ", "])
    clauses = pc.binary_join_element_wise(
        _texts([" and ", ""]).take(is_first | (expressions.roles > 1)),
        _texts(before).take(places),
        heads.take(2 * expressions.attributes + expressions.negated),
        pc.binary_join(lists, comma),
        _texts(after).take(places),
        nothing,
    )
    return pc.binary_join(pa.LargeListArray.from_arrays(expressions.clause_starts, clauses), nothing)


def _around(shape: Shape, role: int) -> tuple[str, str]:
    """What stands before a clause, and after its last value."""
    if not 1 <= role <= shape.clauses:
        return "", "]"
    pieces = shape.template.split("{}")
    return pieces[0] if role == 1 else "", "]" + pieces[role]


def _texts(texts: list[str] | tuple[str, ...]) -> pa.Array:
    return pa.array(texts, pa.large_string())
