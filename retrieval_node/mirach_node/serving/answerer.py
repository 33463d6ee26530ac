"""What stands behind the service. Requests come serialised, and deadlines are `time.monotonic()`."""

from collections.abc import Sequence
from typing import Any, Protocol

from mirach_protocol.replies import ApplyReport, Explanation, KnownAd, ServerStats
from mirach_protocol.wire.replies import Outcome


class Answerer(Protocol):
    def problem(self) -> str | None:
        """Why it is not ready. Cheap to call."""

    def search(self, requests: Sequence[bytes], deadline: float) -> list[Outcome]:
        """Raises what befalls all of the requests, and returns what befalls one."""

    def explain(self, data: bytes, deadline: float) -> Explanation: ...

    def count_ahead(self, data: bytes, deadline: float) -> int: ...

    def locate(self, ad_ids: list[int], deadline: float) -> list[KnownAd]: ...

    def stats(self, deadline: float) -> ServerStats: ...

    def apply(self, records: list[Any], deadline: float) -> ApplyReport:
        """An InvalidInput stands for a record that could not be read."""

    def close(self) -> None:
        """Called once the server has stopped."""
