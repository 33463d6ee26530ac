"""Which column says what came of each event. Were it passed over, every impression would be a click."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow.compute as pc

from mirach_features import category_of
from mirach_features.offline.tables import Table
from mirach_model.data.logs import field_columns, naming
from mirach_model.settings import Recipe
from mirach_protocol.errors import InvalidInput, shown

_ANSWERS = {"yes": True, "y": True, "t": True, "no": False, "n": False, "f": False}
_USUAL_NAMES = ("clicked", "click", "is_click", "label")
_LIKE_CLICKED = re.compile(r"(is|was|has|did|user|ad)?click(ed|s)?(flag|label|ornot)?")
_MOST_ACTIONS = 64


def find_outcome(table: Table, recipe: Recipe) -> tuple[str | None, bool]:
    """The column, if there is one, and whether it holds yes or no rather than actions."""
    if given := recipe.click_column or recipe.action_column:
        return table.require(given), bool(recipe.click_column)
    columns, clicks = dict(_few_valued(table, recipe)), {name.casefold() for name in recipe.clicks}
    actions = [name for name, values in columns.items() if clicks & set(map(_folded, values))]
    for name in filter(None, map(table.find, _USUAL_NAMES)):
        return name, name not in actions
    if action := table.find("action"):
        return action, False
    answers = [
        name
        for name, values in columns.items()
        if _LIKE_CLICKED.fullmatch(re.sub(r"[\W_]", "", name.lower())) and False in map(_answer, values)
    ]
    if len(found := [*answers, *(name for name in actions if name not in answers)]) > 1:
        raise InvalidInput(
            f"{table.name}: both {found[0]!r} and {found[1]!r} seem to say which rows are clicks;"
            " name one with --click-column or --action-column"
        )
    return next(iter(found), None), bool(answers)


def yes_or_no_columns(table: Table, recipe: Recipe) -> list[str]:
    return [name for name, values in _few_valued(table, recipe) if set(map(_answer, values)) == {True, False}]


def is_yes(value: Any) -> bool:
    if (answer := _answer(value)) is None:
        raise InvalidInput(f"expected 1 or 0, true or false, or yes or no, got {shown(value)}")
    return answer


def _few_valued(table: Table, recipe: Recipe) -> Iterator[tuple[str, list]]:
    """Columns that have no other job, with their distinct values."""
    jobs = (recipe.ad_column, recipe.surface_column or "surface", recipe.teacher_column or "")
    for name in field_columns(table, *naming(recipe)[:3], *jobs, *recipe.request_fields):
        if len(values := pc.unique(table.column(name))) <= _MOST_ACTIONS:
            yield name, values.to_pylist()


def _answer(value: Any) -> bool | None:
    try:
        whole = category_of(value)
    except InvalidInput:
        return None
    return whole == 1 if whole in (-1, 0, 1) else _ANSWERS.get(_folded(value))


def _folded(value: Any) -> str:
    return str(value).strip().casefold()
