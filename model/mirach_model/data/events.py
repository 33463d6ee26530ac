"""The event log: who was shown or engaged with which ad, and when."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mirach_features import Condition, category_of, event
from mirach_features.kernel.words import MISSING
from mirach_features.offline import columns
from mirach_features.offline.tables import Source, Table
from mirach_model.data.logs import field_columns, naming
from mirach_model.data.outcomes import find_outcome, is_yes
from mirach_model.inputs.fields import to_number
from mirach_model.settings import Recipe
from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.scalars import to_id

NO_AD = -1
ROUNDED_ID = re.compile(r"\d[.,]\d+E\+1[1-9]")  # as a spreadsheet saves one of 12 digits or more


class Events:
    """Arrays with an item for each row. A row can be both an impression and a click."""

    def __init__(self, source: Source, recipe: Recipe) -> None:
        self.table = table = Table(source, "events")
        self.users, self.owners = columns.users(table, table.require(recipe.user_column), may_be_empty=True)
        self.is_anonymous = self.owners == (self.users.index(None) if None in self.users else -1)
        self.times_us = naming(recipe).times_us(table, is_requests=True)
        self.known_us = naming(recipe).times_us(table) if recipe.time_zone else self.times_us
        self.ad_column = table.require(recipe.ad_column)
        self.ads = ad_ids(table, self.ad_column)
        self.surface_column = self._column(recipe.surface_column, "surface")
        self.teacher_column = self._column(recipe.teacher_column)
        self.outcome_column, has_answers = find_outcome(table, recipe)

        self.is_impression, self.is_click = np.zeros(len(self.ads), bool), np.ones(len(self.ads), bool)
        self.engaged: Condition = event.category(self.ad_column).exists()
        self.other_actions: list[str] = []
        if self.outcome_column and has_answers:
            self._read_answers(self.outcome_column)
        elif self.outcome_column:
            self._read_actions(self.outcome_column, recipe)
        if (lacking := (self.ads == NO_AD) & (self.is_click | self.is_impression)).any():
            raise table.error(
                int(lacking.argmax()), f"{self.ad_column}: a click or impression needs an ad's id"
            )
        self.is_engagement = (self.ads != NO_AD) & (self.is_click | ~self.is_impression)
        self.is_repeat = self._repeats(recipe)
        self.teacher = np.full(len(self.ads), np.nan, np.float32)
        if self.teacher_column:
            distinct, indices = columns.converted(table, self.teacher_column, _probability)
            self.teacher = np.array(distinct, np.float32)[indices]

    def _column(self, given: str | None, *usual: str) -> str | None:
        return self.table.require(given) if given else next(filter(None, map(self.table.find, usual)), None)

    def _repeats(self, recipe: Recipe) -> np.ndarray:
        """Rows that were logged before: with the same `id`, or else the same fields, as it is online."""
        table, count = self.table, len(self.ads)
        ids = np.full(count, MISSING)
        if id_column := table.find(recipe.id_column):
            distinct, indices = columns.converted(table, id_column, category_of)
            ids = np.array(distinct, np.int64)[indices]
        keys = [self.owners, self.times_us, self.ads, self.is_click, ids]
        for name in field_columns(table, *naming(recipe)[:3], self.ad_column):
            codes = pc.dictionary_encode(table.column(name), "encode").indices.to_numpy()
            keys.append(np.where(ids == MISSING, codes, 0))
        named = {str(at): key for at, key in enumerate(keys)}
        firsts = pa.table(named | {"row": np.arange(count)}).group_by(list(named)).aggregate([("row", "min")])
        is_repeat = ~self.is_anonymous | (ids != MISSING)  # strangers' rows may be alike by chance
        is_repeat[firsts["row_min"].to_numpy()] = False
        return is_repeat

    def _read_answers(self, column: str) -> None:
        distinct, indices = columns.converted(self.table, column, lambda value: (value, is_yes(value)))
        self.is_click = np.array([answer for _, answer in distinct], bool)[indices]
        self.is_impression[:] = not self.is_click.all()
        spellings = {value for value, answer in distinct if answer and category_of(value) != 1}
        self.engaged &= event.category(column).is_in([1, *sorted(spellings)])

    def _read_actions(self, column: str, recipe: Recipe) -> None:
        actions, indices = columns.converted(
            self.table, column, lambda value: str("" if value is None else value)
        )
        folded = np.array([action.strip().casefold() for action in actions], str)
        clicks, impressions = (
            np.isin(folded, [name.casefold() for name in names])
            for names in (recipe.clicks, recipe.impressions)
        )
        if len(actions) and not clicks.any():
            raise InvalidInput(
                f"{self.table.name}: no {column} is {' or '.join(map(repr, recipe.clicks))};"
                f" say which of {', '.join(map(shown, actions[:10]))} counts as a click, with --click"
            )
        self.is_click, self.is_impression = clicks[indices], (impressions & ~clicks)[indices]
        self.other_actions = [actions[at] for at in np.flatnonzero(~clicks & ~impressions) if folded[at]]
        spellings = {*recipe.impressions, *(actions[at] for at in np.flatnonzero(impressions))}
        self.engaged &= ~event.category(column).is_in(sorted(spellings - set(recipe.clicks)))


def ad_ids(table: Table, column: str) -> np.ndarray:
    def ad_id(value: Any) -> int:
        if isinstance(value, str) and value.strip().isdigit() and category_of(value) < 0:
            raise InvalidInput(
                f"expected an ad's id, below 2^63 and with no leading zero, got {shown(value)}"
            )
        if isinstance(value, str) and ROUNDED_ID.fullmatch(value):
            raise InvalidInput(f"a spreadsheet has rounded this id to {value}; export the column as text")
        whole = category_of(value)
        if isinstance(value, str) and whole < NO_AD:
            raise InvalidInput(
                f"an ad's id is a whole number from 0 to 2^63-1, got {shown(value)};"
                " give each ad the number that it will have in the index, in every file"
            )
        may_be_rounded = isinstance(value, float) and whole >= 2**53
        return whole if whole >= NO_AD and not may_be_rounded else to_id(value, "an ad's id")

    distinct, indices = columns.converted(table, column, ad_id)
    return np.array(distinct, np.int64)[indices]


def _probability(value: Any) -> float:
    number = to_number(None if value != value else value, "a ranker's score")
    if number < 0 or number > 1:
        raise InvalidInput(f"expected a ranker's probability of a click, from 0 to 1, got {shown(value)}")
    return number
