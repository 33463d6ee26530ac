"""The engine in this process: an encoder and a shard."""

from collections.abc import Iterable, Mapping
from functools import partial
from os import PathLike
from typing import Any, Self

from mirach.holdings import Holdings
from mirach_kernels.backend import open_backend
from mirach_node.shard import Shard
from mirach_protocol.errors import InvalidRequest
from mirach_protocol.replies import ApplyReport, Explanation, Reply, Stats
from mirach_protocol.requests import parse_ad_id, parse_request
from mirach_protocol.spec import Spec, parse_spec, read_spec


class Index:
    """Exact retrieval over ads held in memory. Any number of threads may search and apply at once."""

    def __init__(
        self,
        dim: int,
        attributes: Mapping[str, str] | None = None,
        labels: Mapping[str, str] | None = None,
        backend: str = "auto",
        threads: int | None = None,
        delete_retention: str | float | None = None,
    ) -> None:
        fields = {"dim": dim, "attributes": attributes, "labels": labels, "deleteRetention": delete_retention}
        self._open(parse_spec(fields), backend, threads)

    @classmethod
    def from_file(cls, path: str | PathLike[str], backend: str = "auto", threads: int | None = None) -> Self:
        index = cls.__new__(cls)
        index._open(read_spec(path), backend, threads)
        return index

    def _open(self, spec: Spec, backend: str, threads: int | None) -> None:
        self.holdings = Holdings(spec, partial(open_backend, backend, threads))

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
        if isinstance(records, Mapping | str | bytes):
            raise TypeError("apply takes an iterable of records; put a single record in a list")
        return self.holdings.apply(records)

    def apply_table(self, table: Any) -> ApplyReport:
        """Like `apply`, column-wise, for a pyarrow Table or RecordBatch with a record in each row."""
        return self.holdings.apply_table(table)

    def search(self, request: Mapping[str, Any]) -> Reply:
        """Raises InvalidRequest."""
        return self.shard.answer([self.shard.check(parse_request(request))])[0]

    def search_many(self, requests: Iterable[Mapping[str, Any]]) -> list[Reply]:
        """The same replies as `search`, from passes that the requests share."""
        checked = []
        for position, request in enumerate(requests):
            try:
                checked.append(self.shard.check(parse_request(request)))
            except InvalidRequest as error:
                raise InvalidRequest(f"requests[{position}]: {error}") from None
        return self.shard.answer(checked)

    def explain(self, ad_id: int | str, request: Mapping[str, Any]) -> Explanation:
        """The first reason that an ad does not serve for this request, or its rank if it does."""
        return self.shard.explain(parse_ad_id(ad_id), self.shard.check(parse_request(request)))

    def stats(self) -> Stats:
        return self.shard.stats()
