"""`Index`: a shard and its holdings, behind the calls that users make."""

from collections.abc import Iterable, Mapping
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

from msgspec.structs import replace

from mirach.index.holdings import Generation, Holdings
from mirach_kernels.backend import open_backend
from mirach_node.shard import Shard
from mirach_node.towers import STORE_TIMEOUT_S, Towers, open_model
from mirach_protocol.errors import InvalidRequest, InvalidSpec
from mirach_protocol.records import require_many
from mirach_protocol.replies import ApplyReport, Explanation, Reply, Stats
from mirach_protocol.requests import parse_ad_id, parse_request
from mirach_protocol.spec import Spec, parse_spec, read_spec

if TYPE_CHECKING:
    from mirach_features import Store
    from mirach_model.bundle import Model

    ModelSource = str | PathLike[str] | Model  # a bundle's folder, or a loaded one


class Index:
    """Exact retrieval over ads held in memory. Any number of threads may search and apply at once.

    With a `model`, ads carry `features` and requests `user`, whose history is read from `store`.
    """

    def __init__(
        self,
        dim: int | None = None,
        attributes: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        backend: str = "auto",
        threads: int | None = None,
        delete_retention: str | float | None = None,
        *,
        model: "ModelSource | None" = None,
        store: "Store | None" = None,
        store_timeout_s: float = STORE_TIMEOUT_S,
    ) -> None:
        loaded = None if model is None else _loaded(model)
        if dim is None and loaded is None:
            raise InvalidSpec("dim is required, unless there is a model")
        dim = loaded.dim if loaded and dim is None else dim
        fields = {"dim": dim, "attributes": attributes, "labels": labels, "deleteRetention": delete_retention}
        self._open(parse_spec(fields), backend, threads, loaded, store, store_timeout_s)

    @classmethod
    def from_file(
        cls,
        path: str | PathLike[str],
        backend: str = "auto",
        threads: int | None = None,
        *,
        model: "ModelSource | None" = None,
        store: "Store | None" = None,
        store_timeout_s: float = STORE_TIMEOUT_S,
    ) -> Self:
        """`model` overrides the spec's. With either, `dim` is the model's."""
        index, spec, loaded = cls.__new__(cls), read_spec(path), None
        if source := model or spec.model:
            spec = replace(spec, dim=(loaded := _loaded(source)).dim)
        index._open(spec, backend, threads, loaded, store, store_timeout_s)
        return index

    def _open(
        self,
        spec: Spec,
        backend: str,
        threads: int | None,
        model: "Model | None",
        store: "Store | None",
        store_timeout_s: float,
    ) -> None:
        if store is not None and model is None:
            raise InvalidSpec("store: only an index with a model reads users' histories")
        if not (store is None or hasattr(store, "fetch")):
            raise TypeError("store: expected a MemoryStore, or RedisStore(url)")
        self.holdings = Holdings(spec, partial(open_backend, backend, threads), model)
        self._towers_of = partial(Towers, store=store, store_timeout_s=store_timeout_s)
        if model:
            self.shard.run_towers(self._towers_of(model))

    @property
    def shard(self) -> Shard:
        return self.holdings.current.shard

    @property
    def model(self) -> Any:
        return self.holdings.current.model

    def __len__(self) -> int:
        """Stored ads, serving or not."""
        return len(self.shard)

    @property
    def attributes(self) -> dict[str, str]:
        """The declared attributes and their types."""
        return {name: kind.name.lower() for name, kind in self.shard.spec.attributes.items()}

    def declare(
        self, attributes: Mapping[str, str] | None = None, labels: Mapping[str, str] | None = None
    ) -> None:
        """Adds attributes and labels to a running index."""
        self.holdings.declare(attributes, labels)

    def apply(self, records: Iterable[Mapping[str, Any]]) -> ApplyReport:
        """Applies records in order. An invalid one is rejected alone, and reported."""
        require_many(records, "apply")
        return self.holdings.apply(records)

    def apply_table(self, table: Any) -> ApplyReport:
        """Like `apply`, column-wise, for a pyarrow Table or RecordBatch with a record in each row."""
        return self.holdings.apply_table(table)

    def swap_model(self, model: "ModelSource") -> None:
        """Encodes every ad again beside the old ones, and then moves to them, while other threads go on.

        Raises InvalidInput, and changes nothing, if the bundle is bad or cannot encode some ad.
        """
        towers = self._towers_of(loaded := _loaded(model))
        loaded.prepare_ads()

        def prepare(new: Generation) -> None:
            new.shard.run_towers(towers)
            new.shard.answer([new.shard.check(parse_request({"k": 1, "user": {}}))])  # warms its device

        self.holdings.swap(loaded, prepare)

    def search(self, request: Mapping[str, Any]) -> Reply:
        """Raises InvalidRequest."""
        shard = self.holdings.current.shard
        return shard.answer([shard.check(parse_request(request))])[0]

    def search_many(self, requests: Iterable[Mapping[str, Any]]) -> list[Reply]:
        """The same replies as `search`, from passes that the requests share."""
        shard, checked = self.shard, []
        for position, request in enumerate(requests):
            try:
                checked.append(shard.check(parse_request(request)))
            except InvalidRequest as error:
                raise type(error)(f"requests[{position}]: {error}") from None
        return shard.answer(checked)

    def explain(self, ad_id: int | str, request: Mapping[str, Any]) -> Explanation:
        """The first reason that an ad does not serve for this request, or its rank if it does."""
        shard = self.shard
        return shard.explain(parse_ad_id(ad_id), shard.check(parse_request(request)))

    def stats(self) -> Stats:
        return self.shard.stats()


def _loaded(model: "ModelSource") -> "Model":
    return open_model(model) if isinstance(model, str | PathLike) else model
