"""Questions to one kernel batch. Whatever questions have in common is planned, and so computed, once."""

from collections.abc import Hashable, Sequence

import numpy as np

from mirach_kernels import batch as ops
from mirach_kernels.batch import (
    LABELS,
    NO_PROGRAM,
    PATH,
    PATHS_PER_USER,
    PROGRAM,
    TARGETING,
    USER,
    Batch,
    step,
)
from mirach_kernels.tables import PAGE_SLOTS, bitmap_words
from mirach_node.search.clocks import with_clocks
from mirach_node.search.questions import Mixture, Question
from mirach_node.store.contents import Contents
from mirach_node.store.interner import number_keys
from mirach_protocol.blobs import Blobs
from mirach_protocol.requests import Exclusions

_NO_STEPS, _NO_ITEMS = np.empty(0, np.int64), np.empty(0, np.uint32)
_NO_BAR = (0.0, 0.0, 0)
_NO_EXCLUSIONS = (NO_PROGRAM,) * 3


def plan(contents: Contents, questions: Sequence[Question]) -> tuple[Batch, list[int]]:
    """The batch, and the question that each of its paths answers."""
    programs = _Programs(contents)
    alike: dict[tuple[int, int, bool, int], list[int]] = {}
    for number, question in enumerate(questions):
        user = programs.targeting(question), question.now_us, question.check_flights, id(question.mixture)
        alike.setdefault(user, []).append(number)

    users, order, experts = [], [], 0
    paths: list[tuple] = []
    mixtures: list[Mixture] = []
    for user, numbers in alike.items():
        mixtures.append(mixture := questions[numbers[0]].mixture)
        for first in range(0, len(numbers), PATHS_PER_USER):
            group = numbers[first : first + PATHS_PER_USER]
            users.append((*user[:3], experts, len(mixture.biases), len(paths), len(paths) + len(group)))
            paths += [_path(programs, questions[number]) for number in group]
        order += numbers
        experts += len(mixture.biases)
    joined = mixture if len(mixtures) == 1 else Mixture(*map(np.concatenate, zip(*mixtures, strict=True)))
    arrays = *programs.arrays(), np.array(users, USER), np.array(paths, PATH), *joined
    return Batch(*arrays, programs.words), order


def user_facts(contents: Contents, question: Question) -> bytes:
    clocks = contents.expressions.clocks
    return (
        with_clocks(question.facts, clocks, question.now_us, question.path.time_zone)
        if clocks
        else question.facts
    )


def _path(programs: "_Programs", question: Question) -> tuple:
    path = question.path
    excluded = programs.exclusions(path.exclusions) if path.exclusions else _NO_EXCLUSIONS
    if question.only_slot is not None:
        excluded = programs.all_slots_but(question.only_slot), *excluded[1:]
    return (
        programs.filter(question.filters) if question.filters else NO_PROGRAM,
        *excluded,
        path.k,
        path.max_per_advertiser or 0,
        path.rank_by == "relevance",
        question.count_above is not None,
        path.floor,
        *(question.count_above or _NO_BAR),
    )


class _Programs:
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._numbers: dict[Hashable, int] = {}
        self._programs: list[tuple[int, ...]] = []
        self._steps: list[np.ndarray] = []
        self._listed: list[np.ndarray] = []
        self._step_count = self._listed_count = self.words = 0

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        steps = self._steps[0] if len(self._steps) == 1 else np.concatenate(self._steps)
        listed = np.concatenate(self._listed).astype(np.uint32) if self._listed else _NO_ITEMS
        return steps, listed, np.array(self._programs, PROGRAM)

    def targeting(self, question: Question) -> int:
        key = (user_facts(self._contents, question), question.withheld) if question.check_targeting else None
        if key not in self._numbers:
            expressions = self._contents.expressions
            steps, failing = expressions.steps_for(*key) if key else (_NO_STEPS, _NO_ITEMS)
            self._numbers[key] = self._add(TARGETING, expressions.programs.handles, steps, failing)
        return self._numbers[key]

    def filter(self, filters: tuple[bytes, ...]) -> int:
        if filters not in self._numbers:
            labels = self._contents.labels
            self._numbers[filters] = self._add(
                LABELS, labels.sets.handles, labels.steps_for(Blobs.of(filters))
            )
        return self._numbers[filters]

    def exclusions(self, parts: tuple[Exclusions, ...]) -> tuple[int, ...]:
        """Programs over slots, campaigns and advertisers."""
        ads, campaigns, advertisers = (
            self._contents.ads,
            self._contents.campaigns.ids,
            self._contents.advertisers,
        )
        numbers = []
        for kind, find, items in (
            ("ads", ads.find, ads.page_count * PAGE_SLOTS),
            ("campaigns", lambda ids: campaigns.find(number_keys(ids)), campaigns.handles),
            ("advertisers", lambda ids: advertisers.find(number_keys(ids)), advertisers.handles),
        ):
            lists = [ids for part in parts if len(ids := getattr(part, kind))]
            key = (kind, *map(id, lists))
            if key not in self._numbers:
                found = np.sort(find(np.concatenate(lists))) if lists else _NO_STEPS
                found = found[found >= 0]
                self._numbers[key] = (
                    self._add(TARGETING, items, _NO_STEPS, found) if len(found) else NO_PROGRAM
                )
            numbers.append(self._numbers[key])
        return tuple(numbers)

    def all_slots_but(self, slot: int) -> int:
        steps = np.array([self._list(np.array([slot])), step(ops.NOT), step(ops.PUT)])
        return self._add(TARGETING, self._contents.ads.page_count * PAGE_SLOTS, steps)

    def _list(self, items: np.ndarray) -> int:
        listing = step(ops.LISTED, row=self._listed_count)
        self._listed += [np.array([len(items)]), items]
        self._listed_count += 1 + len(items)
        return listing

    def _add(self, source: int, items: int, steps: np.ndarray, failing: np.ndarray = _NO_ITEMS) -> int:
        if len(failing):
            steps = np.append(steps, [self._list(failing), step(ops.PUT)])
        words = bitmap_words(items)
        self._programs.append((self._step_count, self._step_count + len(steps), source, self.words, words))
        self._steps.append(steps)
        self._step_count, self.words = self._step_count + len(steps), self.words + words
        return len(self._programs) - 1
