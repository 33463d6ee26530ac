"""The logs, read and split. Training and evaluation both start from them."""

import numpy as np

from mirach_model.data.delivery import CountedDelivery, Delivery, LoggedDelivery
from mirach_model.data.events import NO_AD, Events
from mirach_model.data.examples import find_examples
from mirach_model.data.logs import Logs, side_table
from mirach_model.inputs.fields import Features, check_shape
from mirach_model.inputs.scales import Vocabulary
from mirach_model.settings import Recipe
from mirach_protocol.errors import InvalidInput
from mirach_protocol.scalars import to_id


class History:
    def __init__(self, logs: Logs, recipe: Recipe, cuts_us: list[int] | None = None) -> None:
        self.recipe, self.events = recipe, Events(logs.events, recipe)
        usual = {recipe.user_column: ["user"], recipe.time_column: ["time"]}
        self.profiles = None if logs.profiles is None else side_table(logs.profiles, "profiles", usual)
        self.examples, self.cuts_us = find_examples(self.events, recipe, cuts_us)
        self.has_impressions = bool(self.events.is_impression.any())
        self.delivery: Delivery = (
            CountedDelivery(self.events) if logs.delivery is None else LoggedDelivery(logs.delivery, recipe)
        )
        ads = {_ad_id(ad): features for ad, features in logs.ads.items()}
        for ad, features in ads.items():
            try:
                check_shape(features)
            except InvalidInput as error:
                raise InvalidInput(f"ad {ad}: {error}") from None
        logged = self.events.ads[self.events.ads != NO_AD]
        self.catalogue = Vocabulary(np.union1d(logged, np.array(list(ads), np.int64)))
        self.ad_features: list[Features] = [None, *map(ads.get, self.catalogue.keys.tolist())]

    def counts(self, chosen: np.ndarray) -> np.ndarray:
        """For each row of the catalogue, the weight of its examples among the chosen ones."""
        rows = self.catalogue.rows(self.events.ads[self.examples.rows[chosen]])
        return np.bincount(rows, self.examples.weights[chosen], len(self.catalogue))


def _ad_id(key: object) -> int:
    return to_id(int(key) if isinstance(key, np.integer) else "" if key is None else key, "an ad's id")
