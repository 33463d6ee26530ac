"""What a server needs to know about the stream of changes behind its shard."""

from typing import Protocol


class Feed(Protocol):
    has_been_ready: bool

    def start(self) -> None:
        """Returns at once; the feed catches up in the background."""

    def stop(self) -> None: ...

    def problem(self) -> str | None:
        """Why the shard must not serve now, such as still catching up or too stale. Cheap to call."""

    def staleness_s(self) -> float:
        """Every change published longer ago than this is applied. Cheap to call."""
