"""Which rows of a batch count, given the versions already stored."""

from typing import NamedTuple

import numpy as np

from mirach_protocol.jit import entry
from mirach_protocol.rows import DELETE, STOP, UPSERT
from mirach_protocol.scalars import ABSENT

APPLIED, STALE, REFUSED = range(3)


class Verdict(NamedTuple):
    """`upserts`, `deletes` and `stops` name rows: together, at most one for each id."""

    outcomes: np.ndarray  # by row: APPLIED, STALE or REFUSED
    upserts: np.ndarray
    deletes: np.ndarray
    stops: np.ndarray  # for ids that the batch stops and does not otherwise change
    versions: np.ndarray  # by row: the id's version after the batch, for the rows named above
    paused: np.ndarray  # by row


def judge(heads: np.ndarray, stored_versions: np.ndarray) -> Verdict:
    count = len(heads)
    outcomes, effects = np.empty((2, count), np.uint8)
    versions, paused = heads["version"].copy(), heads["paused"].copy()
    ids, actions = heads["id"].copy(), heads["action"].copy()
    _judge(np.argsort(ids, kind="stable"), ids, actions, stored_versions, versions, paused, outcomes, effects)
    upserts, deletes, stops = ((effects == action).nonzero()[0] for action in (UPSERT, DELETE, STOP))
    return Verdict(outcomes, upserts, deletes, stops, versions, paused)


@entry
def _judge(
    order: np.ndarray,
    ids: np.ndarray,
    actions: np.ndarray,
    stored: np.ndarray,
    versions: np.ndarray,
    paused: np.ndarray,
    outcomes: np.ndarray,
    effects: np.ndarray,
) -> None:
    version, winner = ABSENT, -1
    for place in range(len(order)):
        row = order[place]
        if place == 0 or ids[order[place - 1]] != ids[row]:
            version, winner = stored[row], -1
        effects[row] = 255
        if versions[row] != ABSENT and versions[row] <= version:
            outcomes[row] = STALE
            continue
        outcomes[row] = APPLIED if actions[row] <= DELETE else REFUSED
        if actions[row] <= DELETE:
            if winner >= 0:
                effects[winner] = 255
            version, winner = max(version, versions[row]), row
        elif actions[row] == STOP:
            # Older records may not undo the stop, but a corrected record of the same version still applies.
            version, winner = max(version, versions[row] - 1), (winner if winner >= 0 else row)
            paused[winner] = True
        else:
            continue
        effects[winner], versions[winner] = actions[winner], version
