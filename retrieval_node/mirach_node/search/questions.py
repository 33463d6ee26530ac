"""A request's paths, checked against the spec and put in the forms that planning needs."""

import time
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mirach_protocol.errors import InvalidInput, InvalidRequest, unknown
from mirach_protocol.facts import FactPacker
from mirach_protocol.quantise import quantise
from mirach_protocol.replies import WithoutHistory
from mirach_protocol.requests import Experts, Path, Request, path_place
from mirach_protocol.schedules import CLOCK_PREFIX
from mirach_protocol.spec import Spec
from mirach_protocol.targeting.compiler import Compiler
from mirach_protocol.vectors import not_finite


class Mixture(NamedTuple):
    rounded: np.ndarray  # int8 [values and then keys, dim]
    peaks: np.ndarray
    biases: np.ndarray


class Question(msgspec.Struct):
    """One path. The last fields turn it into one of the counts that funnels and explanations need."""

    path: Path
    facts: bytes
    withheld: tuple[str, ...]
    now_us: int
    mixture: Mixture  # unset until a path's `user` has been through the towers
    filters: tuple[bytes, ...]
    model: str | None = None  # that made the mixture
    without_history: WithoutHistory | None = None
    check_targeting: bool = True
    check_flights: bool = True
    only_slot: int | None = None
    count_above: tuple[float, float, int] | None = None  # score, relevance, id


class Asked(NamedTuple):
    """A request that the shard can answer."""

    questions: list[Question]
    names: list[str]


def mixture_of(experts: Experts) -> Mixture:
    rounded, peaks, finite = quantise(np.concatenate([experts.values, experts.keys]))
    if not finite:
        part, expert = divmod(int(np.isfinite(peaks).argmin()), len(experts.values))
        raise InvalidRequest(not_finite(f"experts.{'keys' if part else 'values'}[{expert}]"))
    if not abs(sum(experts.biases.tolist())) < np.inf:
        raise InvalidRequest(not_finite("experts.biases"))
    return Mixture(rounded, peaks, experts.biases.copy())


class Checker:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._attributes, self._filters = (
            FactPacker(spec.attributes, "attribute"),
            Compiler(spec.labels, "label"),
        )

    def check(self, request: Request) -> Asked:
        now_us, questions = time.time_ns() // 1000, []
        done: dict[Any, Any] = {}  # work on what paths inherit is shared
        for number, path in enumerate(request.paths):
            try:
                questions.append(self._question(path, now_us, done))
            except InvalidInput as error:
                raise InvalidRequest(
                    f"{path_place(request.names[number]) if request.names else ''}{error}"
                ) from None
        return Asked(questions, request.names)

    def _question(self, path: Path, now_us: int, done: dict[Any, Any]) -> Question:
        attributes = id(path.attributes), path.ignore_undeclared
        if attributes not in done:
            done[attributes] = self._attributes.pack(path.attributes, path.ignore_undeclared)
        if id(path.experts) not in done:
            done[id(path.experts)] = None if path.user else self._mixture(path.experts)
        for text in path.filters:
            if text not in done:
                done[text] = self._filter(text)
        withheld = self._withheld(path) if path.withheld or path.ignore_undeclared else ()
        filters = tuple([done[text] for text in path.filters])
        now_us = now_us if path.now_us is None else path.now_us
        model = None if path.user else path.experts.model
        return Question(path, done[attributes], withheld, now_us, done[id(path.experts)], filters, model)

    def _mixture(self, experts: Experts) -> Mixture:
        # The shard checks experts that name a model, since another model's may well have another length.
        if experts.values.shape[1] != self._spec.dim and not experts.model:
            raise InvalidInput(
                f"experts.values: expected {self._spec.dim} numbers each, got {experts.values.shape[1]}"
            )
        return mixture_of(experts)

    def _filter(self, text: str) -> bytes:
        try:
            return self._filters.compile(text)
        except InvalidInput as error:
            raise InvalidInput(f"filter, {error}") from None

    def _withheld(self, path: Path) -> tuple[str, ...]:
        declared = self._spec.attributes
        for name in path.withheld:
            if name not in declared and not path.ignore_undeclared:
                raise InvalidInput(f"withheld: {unknown('attribute', name, declared)}")
        # An ignored name may be declared, and used, before this is answered. Its `not in` would then match.
        ignored = (
            name for name in path.attributes.keys() - declared.keys() if path.attributes[name] is not None
        )
        return tuple(sorted(name for name in {*path.withheld, *ignored} if not name.startswith(CLOCK_PREFIX)))
