"""The event log: who was shown or engaged with which ad, and when."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mirach_features import Condition, category_of, event
from mirach_features.kernel.words import MISSING
from mirach_features.offline import columns
from mirach_features.offline.tables import Source, Table
from mirach_model.data.logs import field_columns, naming
from mirach_model.inputs.fields import to_number
from mirach_model.settings import Recipe
from mirach_protocol.errors import InvalidInput, shown
from mirach_protocol.scalars import to_id

NO_AD = -1
_ANSWERS = {"yes": True, "y": True, "t": True, "no": False, "n": False, "f": False}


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
        clicked = self._column(
            recipe.click_column, *("clicked", "click", "is_click", "label") * (not recipe.action_column)
        )
        self.outcome_column = clicked or self._column(recipe.action_column, "action")

        self.is_impression, self.is_click = np.zeros(len(self.ads), bool), np.ones(len(self.ads), bool)
        self.engaged: Condition = event.category(self.ad_column).exists()
        self.other_actions: list[str] = []
        if clicked:
            self._read_answers(clicked)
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
        distinct, indices = columns.converted(self.table, column, lambda value: (value, _is_yes(value)))
        self.is_click = np.array([is_yes for _, is_yes in distinct], bool)[indices]
        self.is_impression[:] = not self.is_click.all()
        spellings = {value for value, is_yes in distinct if is_yes and category_of(value) != 1}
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
        whole = category_of(value)
        may_be_rounded = isinstance(value, float) and whole >= 2**53
        return whole if whole >= NO_AD and not may_be_rounded else to_id(value, "an ad's id")

    distinct, indices = columns.converted(table, column, ad_id)
    return np.array(distinct, np.int64)[indices]


def _is_yes(value: Any) -> bool:
    if (whole := category_of(value)) in (-1, 0, 1):
        return whole == 1
    if (answer := _ANSWERS.get(str(value).strip().lower())) is None:
        raise InvalidInput(f"expected 1 or 0, true or false, or yes or no, got {shown(value)}")
    return answer


def _probability(value: Any) -> float:
    number = to_number(None if value != value else value, "a ranker's score")
    if number < 0 or number > 1:
        raise InvalidInput(f"expected a ranker's probability of a click, from 0 to 1, got {shown(value)}")
    return number
